//! The Matrix Market format.

mod lines;
mod read;
mod write;

pub(super) use self::read::read;
pub use self::write::{MtxOptions, save_mtx, save_sparse_mtx};
use crate::base::literal::Literal;

/// Which entries of a matrix a Matrix Market file leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Symmetry {
    /// None.
    #[default]
    General,
    /// Those above the diagonal, since the matrix equals its transpose.
    Symmetric,
    /// The diagonal and those above it, since the matrix is the negative of its transpose.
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

    /// The first row of a column that a file holds.
    fn top(self, column: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric => column,
            Self::SkewSymmetric => column + 1,
        }
    }

    /// The row and the column of each value of a file in array format.
    fn places(self, rows: usize, columns: usize) -> impl Iterator<Item = (usize, usize)> {
        // An empty matrix can have more columns than there is time to count.
        let columns = if rows == 0 { 0 } else { columns };
        (0..columns).flat_map(move |column| (self.top(column)..rows).map(move |row| (row, column)))
    }

    /// The value across the diagonal from `value`.
    fn mirror(self, value: Literal) -> Option<Literal> {
        match (self, value) {
            (Self::General, _) => None,
            (Self::Symmetric, _) => Some(value),
            (Self::SkewSymmetric, Literal::Integer(value)) => Some(Literal::Integer(-value)),
            // An array lists its zeros too, and the matrix that it came from had no -0 across from them.
            (Self::SkewSymmetric, Literal::Float(0.0)) => Some(Literal::Float(0.0)),
            (Self::SkewSymmetric, Literal::Float(value)) => Some(Literal::Float(-value)),
        }
    }
}
