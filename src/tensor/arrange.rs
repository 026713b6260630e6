//! The array API's ways to rearrange a tensor that are composed of views and copies: `tile`, `roll`, `unbind`, `meshgrid` and the like.

use std::borrow::Borrow;

use super::Tensor;
use crate::{
    base::{
        args::{Int, Ints},
        dtype::DType,
        error::{Result, bail},
        host,
        layout::{self, Layout, PerDim},
    },
    observe::call::named,
};

/// Rearranging.
///
/// ```
/// # use lockstride::{Backend, DType, Device, Tensor};
/// # let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::arange(6, DType::I32, &device)?.view([2, 3])?;
/// assert_eq!(x.roll(1, 1)?.to_vec::<i32>()?, [2, 0, 1, 5, 3, 4]);
/// assert_eq!(x.unbind(0)?[1].tile(2)?.diff(1, 0)?.to_vec::<i32>()?, [1, 1, -2, 1, 1]);
/// # Ok::<(), lockstride::Error>(())
/// ```
impl Tensor {
    /// [`repeat`](Self::repeat), where missing leading counts are 1.
    #[track_caller]
    pub fn tile(&self, repeats: impl Ints) -> Result<Self> {
        named("tile", || {
            let counts = repeats.list().into_iter().map(|count| count.min(i64::MAX.into()) as i64);
            self.repeat(Vec::from_iter(std::iter::repeat_n(1, self.rank().saturating_sub(counts.len())).chain(counts)))
        })
    }

    /// A contiguous copy in which each of `dims` is rotated by its shift, towards the end if that is positive. With `()` or an empty list,
    /// one shift rotates the elements in row-major order.
    #[track_caller]
    pub fn roll(&self, shifts: impl Ints, dims: impl Ints) -> Result<Self> {
        self.device().call("roll", || {
            let (shifts, dims) = (shifts.list(), dims.list());
            let (source, dims) =
                if dims.is_empty() { (self.reshape(-1)?, [0][..].into()) } else { (self.alias(), dims) };
            if shifts.len() != dims.len() {
                bail!(
                    Argument,
                    "the shifts {shifts:?} must be one for each dimension that is rolled, which are {}",
                    dims.len()
                );
            }
            let mut totals = PerDim::from_elem(0, source.rank().max(1));
            for (shift, dim) in shifts.into_iter().zip(dims) {
                totals[layout::dim_of(dim, source.shape())?] += shift;
            }
            // Each rolled dimension cuts every block in two, which change places.
            let result = Self::unwritten(Layout::of(source.shape())?, self.dtype(), self.device())?;
            let mut blocks = vec![[result.alias(), source]];
            for (dim, (&size, total)) in result.shape().iter().zip(totals).enumerate() {
                let shift @ 1.. = total.rem_euclid(size.max(1) as i128) as usize else { continue };
                for [to, from] in std::mem::take(&mut blocks) {
                    blocks.push([to.narrow(dim, 0, shift)?, from.narrow(dim, size - shift, shift)?]);
                    blocks.push([to.narrow(dim, shift, size - shift)?, from.narrow(dim, 0, size - shift)?]);
                }
            }
            blocks.iter().try_for_each(|[to, from]| to.copy_(from))?;
            result.view(self.shape())
        })
    }

    /// A view of each slice of `dim`, without that dimension.
    #[doc(alias = "unstack")]
    pub fn unbind(&self, dim: impl Int) -> Result<Vec<Self>> {
        named("unbind", || {
            let mut slices = host::with_capacity(self.size(dim)?)?;
            for at in 0..self.size(dim)? {
                slices.push(self.select(dim, at)?);
            }
            Ok(slices)
        })
    }

    /// Views of the tensors that all have the shape that they broadcast to.
    #[doc(alias = "broadcast_arrays")]
    pub fn broadcast_tensors(tensors: &[impl Borrow<Self>]) -> Result<Vec<Self>> {
        named("broadcast_tensors", || {
            let shape = tensors
                .iter()
                .try_fold(PerDim::new(), |shape, tensor| layout::broadcast(&shape, tensor.borrow().shape()))?;
            tensors.iter().map(|tensor| tensor.borrow().expand(&shape[..])).collect()
        })
    }

    /// Views of the vectors over their grid, in which vector `i` runs along dimension `i`. That is PyTorch's `indexing="ij"`.
    pub fn meshgrid(vectors: &[impl Borrow<Self>]) -> Result<Vec<Self>> {
        named("meshgrid", || {
            let along = |(at, vector): (usize, &Self)| match vector.rank() {
                0 | 1 => (at + 1..vectors.len()).try_fold(vector.view(vector.numel())?, |view, _| view.unsqueeze(-1)),
                _ => bail!(Shape, "tensor {at} has shape {:?}, and must be a vector", vector.shape()),
            };
            Self::broadcast_tensors(
                &vectors.iter().map(Borrow::borrow).enumerate().map(along).collect::<Result<Vec<_>>>()?,
            )
        })
    }

    /// The differences of neighbours along `dim`, taken `n` times over. For bool, they tell whether the neighbours differ.
    #[track_caller]
    pub fn diff(&self, n: impl Int, dim: impl Int) -> Result<Self> {
        self.device().call("diff", || match (n.wide(), self.size(dim)?) {
            (n @ ..0, _) => bail!(Argument, "the order is {n}, and must be 0 or more"),
            (0, _) => self.copy(),
            (n, size) if self.numel() == 0 => self.narrow(dim, 0, size - n.min(size as i128) as usize)?.copy(),
            (n, size) => (0..n.min(size as i128)).try_fold(self.alias(), |this, _| {
                let (later, earlier) = (this.slice(dim, 1, None, 1)?, this.slice(dim, None, -1, 1)?);
                if self.dtype() == DType::Bool { later.ne(earlier) } else { later.sub(earlier) }
            }),
        })
    }
}
