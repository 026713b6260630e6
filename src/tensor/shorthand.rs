//! Public convenience calls that are composed of a few other calls, and so give the same bits as those.

use super::Tensor;
use crate::{
    base::{
        args::{Int, usize_or_max},
        dtype::DType,
        error::{Result, bail},
        host,
        layout::{self, Layout},
    },
    ir::Func,
    observe::call::named,
    runtime::Device,
    tensor::expr::Expr,
};

/// Shorthands for other calls. They fail in the same ways as those calls.
///
/// ```
/// use lockstride::{DType, Device, Tensor};
///
/// let x = Tensor::arange(6, DType::F32, &Device::best()?)?.view([2, 3])?;
/// assert_eq!(x.triu(1)?.to_vec::<f32>()?, [0., 1., 2., 0., 0., 5.]);
///
/// let parts = x.chunk(2, -1)?; // views
/// assert_eq!((parts[0].size(-1)?, parts[1].size(-1)?), (2, 1));
/// assert_eq!(parts[0].t()?.clamp(1, 3)?.to_vec::<f32>()?, [1., 3., 1., 3.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    /// The identity matrix with `n` rows.
    pub fn eye(n: impl Int, dtype: DType, device: &Device) -> Result<Self> {
        named("eye", || {
            let matrix = Self::zeros([n, n], dtype, device)?;
            matrix.diagonal(0, 0, 1)?.fill_(1).map(|()| matrix)
        })
    }

    /// A contiguous tensor of zeros with this one's shape, dtype and device.
    pub fn zeros_like(&self) -> Result<Self> {
        named("zeros_like", || Self::zeros(self.shape(), self.dtype(), self.device()))
    }

    /// As [`zeros_like`](Self::zeros_like), with ones.
    pub fn ones_like(&self) -> Result<Self> {
        named("ones_like", || self.full_like(1))
    }

    /// As [`zeros_like`](Self::zeros_like), with a Rust number or a [`Scalar`](crate::Scalar).
    pub fn full_like(&self, value: impl Into<Expr>) -> Result<Self> {
        named("full_like", || {
            let result = Self::unwritten(self.layout().to_row_major(), self.dtype(), self.device())?;
            result.fill_(value).map(|()| result)
        })
    }

    /// The size of a dimension, which may be negative.
    pub fn size(&self, dim: impl Int) -> Result<usize> {
        named("size", || match self.shape().get(layout::dim_of(dim.wide(), self.shape())?) {
            Some(&size) => Ok(size),
            None => bail!(Dim, "a scalar has no dimension {}", dim.wide()),
        })
    }

    /// A matrix's transpose, as a view. A vector or a scalar stays as it is, and a higher rank is an error.
    pub fn t(&self) -> Result<Self> {
        named("t", || match self.rank() {
            0..=2 => self.transpose(0, -1),
            _ => bail!(Shape, "shape {:?} is not that of a matrix; `transpose(-2, -1)` takes a batch", self.shape()),
        })
    }

    /// Splits `dim` into views of `size` indices each. The last may have fewer.
    pub fn split(&self, size: impl Int, dim: impl Int) -> Result<Vec<Self>> {
        named("split", || {
            let (size, whole) = (size.wide(), self.size(dim)?);
            if size < 0 || (size == 0 && whole > 0) {
                bail!(Argument, "parts of size {size} cannot make up {whole}");
            }
            let size = usize_or_max(size);
            self.parts(dim, size, whole.div_ceil(size.max(1)).max(1))
        })
    }

    /// As [`split`](Self::split), into at most `chunks` views that are as small as that allows.
    pub fn chunk(&self, chunks: impl Int, dim: impl Int) -> Result<Vec<Self>> {
        named("chunk", || match (chunks.wide(), self.size(dim)?) {
            (chunks @ ..=0, _) => bail!(Argument, "the number of chunks is {chunks}, and must be positive"),
            (chunks, 0) => self.parts(dim, 0, usize_or_max(chunks)),
            (chunks, whole) => self.split(whole.div_ceil(usize_or_max(chunks)), dim),
        })
    }

    fn parts(&self, dim: impl Int, size: usize, count: usize) -> Result<Vec<Self>> {
        let mut parts = host::with_capacity(count)?;
        for start in (0..count).map(|part| part * size) {
            parts.push(self.slice(dim, start, start.saturating_add(size), 1)?);
        }
        Ok(parts)
    }

    /// The inner product of two vectors, with the bits of their [`matmul`](Self::matmul).
    #[track_caller]
    pub fn dot(&self, other: &Self) -> Result<Self> {
        named("dot", || match (self.shape(), other.shape()) {
            ([_], [_]) => self.matmul(other),
            (left, right) => bail!(Shape, "shapes {left:?} and {right:?} are not both those of vectors"),
        })
    }

    /// Each matrix with zeros below a diagonal: the main one for 0, and one above it for a positive number.
    pub fn triu(&self, diagonal: impl Int) -> Result<Self> {
        named("triu", || self.diagonals()?.ge(saturated(diagonal)).where_cond(self, 0).eval())
    }

    /// As [`triu`](Self::triu), with zeros above that diagonal.
    pub fn tril(&self, diagonal: impl Int) -> Result<Self> {
        named("tril", || self.diagonals()?.le(saturated(diagonal)).where_cond(self, 0).eval())
    }

    /// Which diagonal each element of a matrix lies on.
    fn diagonals(&self) -> Result<Expr> {
        let &[.., rows, columns] = self.shape() else {
            bail!(Shape, "shape {:?} is not that of a matrix", self.shape())
        };
        // A position cannot be negative, so it counts the rows from the last.
        let last = rows.saturating_sub(1);
        Ok(Expr::position(Layout::from_dims(&[(rows as i128, -1), (columns as i128, 1)], last as i128)?) - last)
    }

    /// A new tensor with `value` where the bool `mask` is true.
    pub fn masked_fill(&self, mask: impl Into<Expr>, value: impl Into<Expr>) -> Result<Self> {
        named("masked_fill", || mask.into().where_cond(value, self).eval())
    }

    /// The [`maximum`](Self::maximum) with `min`, and then the [`minimum`](Self::minimum) with `max`.
    #[doc(alias = "clip")]
    pub fn clamp(&self, min: impl Into<Expr>, max: impl Into<Expr>) -> Result<Self> {
        named("clamp", || self.expr().clamp(min, max).eval())
    }

    /// Whether it is either infinity, as bool.
    pub fn isinf(&self) -> Result<Self> {
        named("isinf", || self.expr().isinf().eval())
    }
}

/// The lazy forms of two shorthands.
impl Expr {
    /// The lazy form of [`Tensor::clamp`].
    pub fn clamp(self, min: impl Into<Self>, max: impl Into<Self>) -> Self {
        self.apply(Func::AtLeast, [min.into()]).apply(Func::AtMost, [max.into()])
    }

    /// The lazy form of [`Tensor::isinf`].
    pub fn isinf(self) -> Self {
        // `x * 0` is NaN only for an infinity or a NaN. A comparison with infinity would fail for integer dtypes.
        self.clone().apply(Func::Mul, [0.into()]).isnan().logical_and(self.isnan().logical_not())
    }
}

fn saturated(int: impl Int) -> i64 {
    int.wide().min(i64::MAX.into()) as i64
}
