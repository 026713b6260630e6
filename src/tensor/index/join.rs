//! Joining, repeating and flipping: ops that build a new tensor from copies of others.

use std::borrow::Borrow;

use super::{MAX_COUNT, Outlier, check_count, check_dtype, count_below};
use crate::{
    base::{
        args::{Int, Ints, dims_or_all},
        dtype::DType,
        error::{Result, bail, error},
        few::sort_few,
        future::complete,
        layout::{self, Layout, MAX_RANK, PerDim},
        literal::Literal,
    },
    observe::{
        call::named,
        copies::{self, Reason},
    },
    runtime::Device,
    runtime::named_async,
    tensor::{Tensor, expr::Expr},
};

/// Joining and repeating. Each call is a [requested copy](crate::copies) that takes any layouts and keeps every bit.
///
/// Operands must have one dtype and one device.
impl Tensor {
    /// Joins tensors along `dim`. Their shapes may differ only in that dimension. The result is contiguous.
    ///
    /// ```
    /// # use lockstride::{Backend, DType, Device, Tensor};
    /// # let device = Device::new(Backend::Cpu)?;
    /// let x = Tensor::arange(4, DType::I32, &device)?.view([2, 2])?;
    /// assert_eq!(Tensor::cat(&[&x, &x.flip(1)?], 1)?.to_vec::<i32>()?, [0, 1, 1, 0, 2, 3, 3, 2]);
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    #[doc(alias = "concat", alias = "concatenate")]
    #[track_caller]
    pub fn cat(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        let tensors: Vec<&Self> = tensors.iter().map(Borrow::borrow).collect();
        named("cat", || {
            let (dtype, device) = check_alike(tensors.iter().map(|tensor| (tensor.dtype(), tensor.device())))?;
            let (first, dim) = (tensors[0].shape(), layout::dim_of(dim.wide(), tensors[0].shape())?);
            let fits = |shape: &[usize]| {
                shape.len() == first.len() && (0..shape.len()).all(|at| at == dim || shape[at] == first[at])
            };
            if let Some(at) = tensors.iter().position(|tensor| tensor.rank() == 0 || !fits(tensor.shape())) {
                bail!(
                    Shape,
                    "tensor {at} has shape {:?} and the first {first:?}; both need dimension {dim}, and may differ only there",
                    tensors[at].shape()
                );
            }
            let mut shape: PerDim<_> = first.iter().map(|&size| size as i128).collect();
            shape[dim] = tensors.iter().map(|tensor| tensor.shape()[dim] as i128).sum();
            let (result, mut start) = (Self::unwritten(Layout::row_major(&shape)?, dtype, device)?, 0);
            device.atomically(|| {
                tensors.iter().try_for_each(|tensor| {
                    let part = result.narrow(dim, start, tensor.shape()[dim])?;
                    start += tensor.shape()[dim];
                    part.copy_(tensor)
                })
            })?;
            Ok(result)
        })
    }

    /// Joins tensors of one shape along a new dimension `dim`. The result is contiguous.
    #[track_caller]
    pub fn stack(tensors: &[impl Borrow<Self>], dim: impl Int) -> Result<Self> {
        let tensors: Vec<&Self> = tensors.iter().map(Borrow::borrow).collect();
        named("stack", || {
            check_shapes(tensors.iter().map(|tensor| tensor.shape()))?;
            Self::cat(&tensors.iter().map(|tensor| tensor.unsqueeze(dim)).collect::<Result<Vec<_>>>()?, dim)
        })
    }

    /// Repeats the whole tensor `repeats[i]` times along dimension `i`. Extra leading counts add dimensions.
    ///
    /// [`expand`](Self::expand) repeats a dimension of size 1 without copying.
    #[track_caller]
    pub fn repeat(&self, repeats: impl Ints) -> Result<Self> {
        self.device().call("repeat", || {
            let repeats = repeats.list();
            let Some(added) =
                repeats.len().checked_sub(self.rank()).filter(|_| repeats.iter().all(|&count| count >= 0))
            else {
                bail!(
                    Argument,
                    "{repeats:?} must have a count of 0 or more for each dimension of shape {:?}",
                    self.shape()
                );
            };
            let dims = std::iter::repeat_n((1, 0), added).chain(self.layout().dims());
            self.spread(&repeats.iter().zip(dims).map(|(&count, dim)| [(count, 0), dim]).collect::<Vec<_>>())
        })
    }

    /// Repeats each slice of `dim` consecutively. `repeats` is a Rust number, or a vector of i32 or i64 with a
    /// count for each slice. A vector makes the call wait for the device, to learn the total.
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl Into<Expr>, dim: impl Int) -> Result<Self> {
        complete(self.repeat_interleave_async(repeats, dim))
    }

    /// The `async` form of [`repeat_interleave`](Self::repeat_interleave).
    #[track_caller]
    pub fn repeat_interleave_async(
        &self,
        repeats: impl Into<Expr>,
        dim: impl Int,
    ) -> impl Future<Output = Result<Self>> {
        let repeats = repeats.into();
        named_async("repeat_interleave", async move {
            let (dim, this) = (layout::dim_of(dim.wide(), self.shape())?, self.at_least_1d()?);
            let count = match repeats.as_literal() {
                Some(Literal::Integer(count @ 0..)) => count,
                Some(other) => bail!(Argument, "{other} is no count: it must be an integer from 0"),
                // The counts are evaluated outside this device's lock, since they may lie on another device.
                None => {
                    let counts = repeats.into_tensor()?;
                    return self.device().call_async("repeat_interleave", this.repeat_each(&counts, dim)).await;
                }
            };
            let dims = this.layout().dims().into_iter().enumerate();
            this.spread(&dims.map(|(at, own)| [own, (if at == dim { count } else { 1 }, 0)]).collect::<Vec<_>>())
        })
    }

    /// A copy that is reversed along `dims`, or along every dimension for `()`. A [`slice`](Self::slice) with step -1
    /// gives the same elements as a view.
    #[track_caller]
    pub fn flip(&self, dims: impl Ints) -> Result<Self> {
        named("flip", || {
            let mut dims = layout::distinct_dims(&dims_or_all(dims, self.rank()), self.shape())?
                .into_iter()
                .filter(|_| self.rank() > 0);
            dims.try_fold(self.alias(), |view, dim| view.slice(dim, None, None, -1))?.copy()
        })
    }

    async fn repeat_each(&self, repeats: &Self, dim: usize) -> Result<Self> {
        self.device().check_same(repeats.device())?;
        check_dtype(repeats, "the counts")?;
        let size = self.shape()[dim];
        if repeats.rank() > 1 || ![1, size].contains(&repeats.numel()) {
            bail!(Shape, "counts of shape {:?} do not fit the {size} slices of dimension {dim}", repeats.shape());
        }
        check_count(size, "slices")?;
        if let Some(Outlier { place, value }) = Outlier::first(repeats, MAX_COUNT + 1).await? {
            bail!(Argument, "the count {value}, at {place:?}, is not from 0 to {MAX_COUNT}");
        }
        let repeats = repeats.expand(size)?;
        let total = repeats.total_count("slices").await?;
        let slices = count_below(&repeats.to_dtype(DType::I32)?.running_count(0, false)?, 1, total)?;
        let mut shape = PerDim::from_slice(self.shape());
        shape[dim] = total;
        copies::make(Reason::Requested, self.dtype(), [self.layout(), &Layout::of(&shape)?], || {
            self.taken(dim, &slices)
        })
    }

    /// Copies into a contiguous tensor, each of whose dimensions is a slow and a fast `(size, stride)` loop over this
    /// storage.
    fn spread(&self, dims: &[[(i128, i128); 2]]) -> Result<Self> {
        let layout =
            Layout::row_major(&dims.iter().map(|[slow, fast]| slow.0.saturating_mul(fast.0)).collect::<Vec<_>>())?;
        copies::make(Reason::Requested, self.dtype(), [self.layout(), &layout], || {
            let result = Self::unwritten(layout.clone(), self.dtype(), self.device())?;
            if result.numel() == 0 {
                return Ok(result);
            }
            let mut loops = Vec::new();
            for (&[slow, fast], &stride) in dims.iter().zip(layout.strides()) {
                loops.extend(
                    [(slow, stride as i128 * fast.0), (fast, stride as i128)].into_iter().filter(|(own, _)| own.0 > 1),
                );
            }
            // A view has at most `MAX_RANK` dimensions, so the shortest loops beyond that run on the host.
            sort_few(&mut loops, |(own, _)| std::cmp::Reverse(own.0));
            let (inside, outside) = loops.split_at(loops.len().min(MAX_RANK));
            let sides = |loops: &[((i128, i128), i128)], [from, to]: [usize; 2]| -> Result<[Layout; 2]> {
                let (source, dst): (Vec<_>, Vec<_>) = loops.iter().map(|&(own, stride)| (own, (own.0, stride))).unzip();
                Ok([Layout::from_dims(&source, from as i128)?, Layout::from_dims(&dst, to as i128)?])
            };
            let [sources, dsts] = sides(outside, [self.offset(), 0])?;
            for (from, to) in sources.positions().zip(dsts.positions()) {
                let [source, dst] = sides(inside, [from, to])?;
                result.with_layout(dst).assign(self.with_layout(source))?;
            }
            Ok(result)
        })
    }
}

/// Checks that there is at least one operand and that all have one dtype and one device, and returns those.
pub(crate) fn check_alike<'a>(operands: impl IntoIterator<Item = (DType, &'a Device)>) -> Result<(DType, &'a Device)> {
    let mut operands = operands.into_iter();
    let (dtype, device) = operands.next().ok_or_else(|| error!(Argument, "the list of tensors is empty"))?;
    for (at, (other, elsewhere)) in (1..).zip(operands) {
        device.check_same(elsewhere)?;
        if other != dtype {
            bail!(
                DType,
                "the operands are {dtype} and {other}{}, and nothing is promoted silently; cast one with `to_dtype`",
                if at > 1 { format!(" (at index {at})") } else { String::new() }
            );
        }
    }
    Ok((dtype, device))
}

/// Checks that all operands have the shape of the first.
pub(crate) fn check_shapes<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<()> {
    let mut shapes = shapes.into_iter().enumerate();
    let first = shapes.next().map(|(_, shape)| shape).unwrap_or_default();
    match shapes.find(|(_, shape)| *shape != first) {
        Some((at, shape)) => bail!(Shape, "operand {at} has shape {shape:?} and the first {first:?}; they must match"),
        None => Ok(()),
    }
}
