//! Shapes, strides and offsets: where a tensor's elements lie in its storage. It is pure arithmetic that knows no
//! device. Tensors call it to make views and to check overlap, and the IR and the planner read its layouts.

mod overlap;
mod picture;
mod product;
mod reshape;
#[cfg(test)]
mod tests;
mod views;

use std::{fmt, ops::Range};

use smallvec::SmallVec;

pub(crate) use self::{overlap::gcd, product::Product};
use crate::base::{
    error::{Result, bail, shortened},
    few::sort_few,
};

/// The most dimensions that a tensor can have.
pub const MAX_RANK: usize = 8;

/// One item per dimension. Up to four are inline, which keeps a tensor's handle small and cheap to move.
pub(crate) type PerDim<T> = SmallVec<[T; 4]>;

/// Where a tensor's elements lie: element `index` is at `offset + Σ index[d] · strides[d]`, counted in elements.
// The rank is at most `MAX_RANK`, and the product of the non-zero sizes and every element's position fit an
// `isize`. A view reaches no element that its source's storage lacks.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: PerDim<usize>,
    strides: PerDim<isize>,
    offset: usize,
}

/// Copies the lists whole. A derived `clone` would push their items one by one, and every op clones a few layouts.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

#[inline]
pub(crate) fn copied<T: Copy + Default>(items: &[T]) -> PerDim<T> {
    match items.len() {
        len @ ..=4 => {
            PerDim::from_buf_and_len(std::array::from_fn(|at| items.get(at).copied().unwrap_or_default()), len)
        }
        _ => PerDim::from_slice(items),
    }
}

impl Layout {
    /// The row-major layout of a shape that a user gave.
    pub(crate) fn row_major(shape: &[i128]) -> Result<Self> {
        Ok(Self::packed(sizes(shape)?, (0..shape.len()).rev()))
    }

    /// A layout with no gaps whose dimensions run fastest to slowest in `order`.
    fn packed(shape: PerDim<usize>, order: impl Iterator<Item = usize>) -> Self {
        let mut strides = PerDim::from_elem(0, shape.len());
        let mut stride = 1;
        for dim in order {
            strides[dim] = stride;
            stride *= shape[dim].max(1) as isize;
        }
        Self { shape, strides, offset: 0 }
    }

    /// The row-major layout of this shape.
    pub(crate) fn to_row_major(&self) -> Self {
        Self::packed(self.shape.clone(), (0..self.rank()).rev())
    }

    /// A layout with no gaps that keeps this one's order of dimensions, as PyTorch's `clone` does.
    pub(crate) fn to_dense(&self) -> Self {
        if self.numel() == 0 || self.has_row_major_strides() {
            return Self { offset: 0, ..self.clone() };
        }
        let mut order: PerDim<usize> = (0..self.rank()).rev().collect();
        let key = |dim: usize| (self.strides[dim].unsigned_abs(), self.shape[dim]);
        // A broadcast dimension says nothing about order, so it stays where it is.
        let places: PerDim<usize> = (0..order.len()).filter(|&at| self.strides[order[at]] != 0).collect();
        let mut sorted: PerDim<usize> = places.iter().map(|&at| order[at]).collect();
        sort_few(&mut sorted, |&dim| key(dim));
        for (at, dim) in places.into_iter().zip(sorted) {
            order[at] = dim;
        }
        Self::packed(self.shape.clone(), order.into_iter())
    }

    /// Whether the layout is contiguous, with the usual strides for its dimensions of size 1 too.
    fn has_row_major_strides(&self) -> bool {
        let next = |expected: isize, (&size, &stride)| (stride == expected).then(|| expected * size as isize);
        self.shape.iter().zip(&self.strides).rev().try_fold(1, next).is_some()
    }

    /// Whether this is the layout's shape. For so few sizes a loop is faster than `==`, which calls `memcmp`.
    #[inline]
    pub(crate) fn has_shape(&self, shape: &[usize]) -> bool {
        self.shape.iter().eq(shape)
    }

    /// The row-major layout of a shape whose sizes came from other tensors.
    pub(crate) fn of(shape: &[usize]) -> Result<Self> {
        Self::row_major(&widened(shape))
    }

    /// Repeats the elements over `shape`.
    pub(crate) fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        if self.has_shape(shape) { Ok(self.clone()) } else { self.expand(&widened(shape)) }
    }

    /// Whether some dimension repeats its elements.
    pub(crate) fn is_expanded(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(&size, &stride)| size > 1 && stride == 0)
    }

    /// The layout with each broadcast (stride 0) dimension cut to size 1.
    pub(crate) fn unexpanded(&self) -> Self {
        let shape =
            self.shape.iter().zip(&self.strides).map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size });
        Self { shape: shape.collect(), ..self.clone() }
    }

    /// The same layout, shifted so that its lowest element is at position 0.
    pub(crate) fn rebased(&self) -> Self {
        Self { offset: if self.numel() == 0 { 0 } else { self.offset - self.span().start }, ..self.clone() }
    }

    /// Each element's position, in row-major order.
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        let (mut index, mut next) = (PerDim::from_elem(0, self.rank()), self.offset as isize);
        (0..self.numel()).map(move |_| {
            let position = next as usize;
            for ((index, &size), &stride) in index.iter_mut().zip(&self.shape).zip(&self.strides).rev() {
                if *index + 1 < size {
                    (*index, next) = (*index + 1, next + stride);
                    break;
                }
                (*index, next) = (0, next - *index as isize * stride);
            }
            position
        })
    }

    /// Builds a view from `(size, stride)` pairs.
    pub(crate) fn from_dims(dims: &[(i128, i128)], offset: i128) -> Result<Self> {
        let shape: PerDim<i128> = dims.iter().map(|dim| dim.0).collect();
        // Every element lies in the storage, so a stride or offset that does not fit is never used.
        Ok(Self {
            shape: sizes(&shape)?,
            strides: dims.iter().map(|dim| dim.1.try_into().unwrap_or(0)).collect(),
            offset: isize::try_from(offset).map_or(0, |offset| offset.max(0) as usize),
        })
    }

    pub(crate) fn dims(&self) -> PerDim<(i128, i128)> {
        self.shape.iter().zip(&self.strides).map(|(&size, &stride)| (size as i128, stride as i128)).collect()
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How many elements apart the neighbours along each dimension lie.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// Where the first element lies.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements are adjacent and in row-major order.
    pub(crate) fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.numel() == 0
            || self.shape.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
                let fits = size == 1 || stride == expected;
                expected *= size as isize;
                fits
            })
    }

    /// From the lowest position of an element to one past the highest.
    pub(crate) fn span(&self) -> Range<usize> {
        if self.numel() == 0 {
            return 0..0;
        }
        span(self.offset as isize, self.shape.iter().copied().zip(self.strides.iter().copied()))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shape {:?} with strides {:?}", self.shape, self.strides)
    }
}

/// The positions that non-empty `(size, stride)` dimensions reach from `offset`.
pub(crate) fn span(offset: isize, dims: impl Iterator<Item = (usize, isize)>) -> Range<usize> {
    let (low, high) = dims.fold((offset, offset), |(low, high), (size, stride)| {
        let reach = (size as isize - 1) * stride;
        (low + reach.min(0), high + reach.max(0))
    });
    low as usize..high as usize + 1
}

fn widened(shape: &[usize]) -> PerDim<i128> {
    shape.iter().map(|&size| size as i128).collect()
}

/// The shape that both broadcast to.
pub(crate) fn broadcast(a: &[usize], b: &[usize]) -> Result<PerDim<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = copied(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            bail!(
                Shape,
                "shapes {a:?} and {b:?} do not broadcast: from the last dimension on, sizes must be equal or 1, \
                 but {size} meets {other}. `unsqueeze` lines dimensions up"
            );
        }
    }
    Ok(shape)
}

/// Checks the rank and each size of a shape, but not their product. That is all that a sparse tensor's shape needs.
pub(crate) fn extents(shape: &[i128]) -> Result<PerDim<usize>> {
    if shape.len() > MAX_RANK {
        bail!(
            Limit,
            "shape {} has {} dimensions, and the limit is {MAX_RANK}",
            shortened(format_args!("{shape:?}"), 200),
            shape.len()
        );
    }
    let mut extents = PerDim::new();
    for &size in shape {
        match isize::try_from(size) {
            Ok(size @ 0..) => extents.push(size as usize),
            _ if size < 0 => bail!(Shape, "shape {shape:?} has the negative size {size}"),
            _ => bail!(Limit, "shape {shape:?} has a size above the limit of {}", isize::MAX),
        }
    }
    Ok(extents)
}

/// Checks the shape of a dense tensor.
fn sizes(shape: &[i128]) -> Result<PerDim<usize>> {
    let sizes = extents(shape)?;
    if sizes.iter().try_fold(1isize, |count, &size| count.checked_mul(size.max(1) as isize)).is_none() {
        bail!(Limit, "the sizes of shape {shape:?} multiply to more than the limit of {}", isize::MAX);
    }
    Ok(sizes)
}

/// Resolves a dimension that may count from the end. As in PyTorch, a scalar accepts 0 and -1.
pub(crate) fn wrap_dim(dim: i128, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i128;
    if !(-count..count).contains(&dim) {
        bail!(Dim, "dimension {dim} is outside the range {} to {}", -count, count - 1);
    }
    Ok(dim.rem_euclid(count) as usize)
}

/// Resolves dimensions of a `shape`, none of which may be named twice.
pub(crate) fn distinct_dims(dims: &[i128], shape: &[usize]) -> Result<PerDim<usize>> {
    let mut found = PerDim::new();
    for &dim in dims {
        let dim = dim_of(dim, shape)?;
        if found.contains(&dim) {
            bail!(Dim, "{dims:?} names dimension {dim} twice");
        }
        found.push(dim);
    }
    Ok(found)
}

/// As [`wrap_dim`], with an error that gives the shape.
pub(crate) fn dim_of(dim: i128, shape: &[usize]) -> Result<usize> {
    wrap_dim(dim, shape.len()).map_err(|error| error.at(format_args!("shape {shape:?}")))
}
