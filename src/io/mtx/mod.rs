//! The Matrix Market format: its symmetries, which the reader and the writer share.

mod header;
mod lines;
mod read;
mod write;

pub(super) use self::read::{read, read_portion};
pub use self::write::{MtxOptions, save_mtx, save_sparse_mtx};
use crate::base::literal::Literal;

/// Which entries of a matrix a Matrix Market file leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Symmetry {
    /// No entry is left out.
    #[default]
    General,
    /// The entries above the diagonal, since the matrix equals its transpose.
    Symmetric,
    /// The entries on and above the diagonal, since the matrix is the negative of its transpose.
    SkewSymmetric,
}

impl Symmetry {
    fn name(self) -> &'static str {
        match self {
            Self::General => "general",
            Self::Symmetric => "symmetric",
            Self::SkewSymmetric => "skew-symmetric",
        }
    }

    /// The first row that a file stores of this column.
    fn top(self, column: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric => column,
            Self::SkewSymmetric => column + 1,
        }
    }

    /// The row and the column of each value of a file in array format.
    fn places(self, rows: usize, columns: usize) -> impl Iterator<Item = (usize, usize)> {
        // A matrix with no rows can claim a huge number of columns, so do not loop over them.
        let columns = if rows == 0 { 0 } else { columns };
        (0..columns).flat_map(move |column| (self.top(column)..rows).map(move |row| (row, column)))
    }

    /// The value at the transposed position, or `None` if there is no symmetry.
    fn mirror(self, value: Literal) -> Option<Literal> {
        match (self, value) {
            (Self::General, _) => None,
            (Self::Symmetric, _) => Some(value),
            (Self::SkewSymmetric, Literal::Integer(value)) => Some(Literal::Integer(-value)),
            // The array format lists zeros too. Mirror them as +0, since the original matrix had no -0 there.
            (Self::SkewSymmetric, Literal::Float(0.0)) => Some(Literal::Float(0.0)),
            (Self::SkewSymmetric, Literal::Float(value)) => Some(Literal::Float(-value)),
        }
    }
}
