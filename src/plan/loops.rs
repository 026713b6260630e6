//! The fewest nested loops that visit a copy's elements.

use crate::{ir::StridedCopy, layout::PerDim};

/// One loop, with the strides of the destination and the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub size: usize,
    pub dst: isize,
    pub src: isize,
}

impl Axis {
    pub(crate) const ONCE: Self = Self { size: 1, dst: 0, src: 0 };
}

/// At least one loop, innermost first, and the positions of the first elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Loops {
    pub axes: PerDim<Axis>,
    pub dst: isize,
    pub src: isize,
}

impl Loops {
    /// Follows the destination's order in memory, and merges dimensions that step as one.
    pub(crate) fn new(copy: &StridedCopy<'_>) -> Self {
        let (dst, src) = (copy.dst.layout(), copy.src.layout());
        let mut dims: PerDim<_> = (0..dst.rank())
            .map(|dim| Axis { size: dst.shape()[dim], dst: dst.strides()[dim], src: src.strides()[dim] })
            .filter(|axis| axis.size > 1)
            .collect();
        dims.sort_by_key(|axis| axis.dst.unsigned_abs());

        let mut axes = PerDim::<Axis>::new();
        for outer in dims {
            match axes.last_mut() {
                Some(inner)
                    if (inner.dst * inner.size as isize, inner.src * inner.size as isize) == (outer.dst, outer.src) =>
                {
                    inner.size *= outer.size;
                }
                _ => axes.push(outer),
            }
        }
        if axes.is_empty() {
            axes.push(Axis::ONCE);
        }
        Self { axes, dst: dst.offset() as isize, src: src.offset() as isize }
    }

    pub(crate) fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The outer loop along which the source is closest together, if that is closer than along the
    /// innermost. The copy is then a transpose of those two.
    pub(crate) fn transposed_axis(&self) -> Option<usize> {
        let distance = |axis: usize| self.axes[axis].src.unsigned_abs();
        (1..self.axes.len())
            .filter(|&axis| (1..distance(0)).contains(&distance(axis)))
            .min_by_key(|&axis| distance(axis))
    }
}
