//! Whether elements share a position, within one layout or between two.

use super::{Layout, PerDim};
use crate::base::{error::Result, few::sort_few, host};

impl Layout {
    /// The `(size, stride)` of each dimension larger than 1, sorted by absolute stride.
    fn rising(&self) -> PerDim<(usize, usize)> {
        let dims = self.shape.iter().zip(&self.strides).map(|(&size, stride)| (size, stride.unsigned_abs()));
        let mut dims: PerDim<_> = dims.filter(|&(size, _)| size > 1).collect();
        sort_few(&mut dims, |&(_, stride)| stride);
        dims
    }

    /// Whether two indices share an element. The answer is exact.
    pub(crate) fn overlaps_itself(&self) -> Result<bool> {
        if self.numel() == 0 {
            return Ok(false);
        }
        let dims = self.rising();
        let tangled = &dims[..tangled(&dims)];
        let count: usize = tangled.iter().map(|&(size, _)| size).product();
        let span = reach(tangled) + 1;
        if count == 1 || count > span {
            return Ok(count > span);
        }
        // Only unusual strides get here, and there are no more elements to visit than the storage has.
        let mut seen = host::zeroed::<u8>(span.div_ceil(8))?;
        Ok((0..count).any(|number| {
            let (_, at) = tangled
                .iter()
                .fold((number, 0), |(rest, at), &(size, stride)| (rest / size, at + rest % size * stride));
            let before = seen[at / 8];
            seen[at / 8] |= 1 << (at % 8);
            seen[at / 8] == before
        }))
    }

    /// A layout that covers this one's elements without overlapping itself. This layout must not be empty. If the
    /// result covers other positions too, a mask along its last dimension marks the real elements.
    pub(crate) fn untangled(&self) -> Result<(Self, Option<Vec<bool>>)> {
        let mut dims = PerDim::<(usize, usize)>::new();
        for (size, stride) in self.rising().into_iter().filter(|&(_, stride)| stride > 0) {
            // Windows that slide along a dimension and leave no gap, as after `unfold`, are one run.
            match dims.iter_mut().find(|(len, step)| stride.is_multiple_of(*step) && stride / step <= *len) {
                Some((len, step)) => *len += (size - 1) * (stride / *step),
                None => dims.push((size, stride)),
            }
        }
        let tangled: PerDim<_> = dims.drain(..tangled(&dims)).collect();
        let mut mask = None;
        if !tangled.is_empty() {
            let mut covered = host::zeroed(reach(&tangled) + 1)?;
            covered[0] = true;
            for (size, stride) in tangled {
                // Each pass doubles the number of steps along this dimension that are covered.
                for done in (0..).map(|pass| 1 << pass).take_while(|&done| done < size) {
                    let shift = done.min(size - done) * stride;
                    (shift..covered.len()).rev().for_each(|at| covered[at] |= covered[at - shift]);
                }
            }
            dims.push((covered.len(), 1));
            mask = Some(covered);
        }
        let strides = dims.iter().map(|&(_, stride)| stride as isize).collect();
        Ok((Self { shape: dims.iter().map(|&(size, _)| size).collect(), strides, offset: self.span().start }, mask))
    }

    /// Whether each index has the same position in both layouts, which have one shape.
    pub(crate) fn coincides_with(&self, other: &Self) -> bool {
        self.offset == other.offset
            && (0..self.rank()).all(|dim| self.shape[dim] == 1 || self.strides[dim] == other.strides[dim])
    }

    /// A conservative overlap test, which is `false` only if the two have no element in common. It recognises disjoint
    /// ranges, and interleaved views such as two columns or two blocks of a matrix.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        let (a, b) = (self.span(), other.span());
        if a.start.max(b.start) >= a.end.min(b.end) {
            return false;
        }
        let (ours, theirs) = (self.rising(), other.rising());
        let strides = || ours.iter().chain(&theirs).map(|&(_, stride)| stride);
        // Modulo a period, a layout lies within the reach of the dimensions that the period does not divide.
        let are_apart = |period: usize| {
            let width = |dims: &[(usize, usize)]| {
                reach(&dims.iter().copied().filter(|(_, stride)| !stride.is_multiple_of(period)).collect::<PerDim<_>>())
            };
            let gap = (b.start % period + period - a.start % period) % period;
            width(&ours) < gap && width(&theirs) < period - gap
        };
        !strides().chain([strides().fold(0, gcd)]).filter(|&period| period > 0).any(are_apart)
    }
}

fn reach(dims: &[(usize, usize)]) -> usize {
    dims.iter().map(|(size, stride)| (size - 1) * stride).sum()
}

/// How many of the first dimensions, sorted by stride, may collide. Each later one has a stride beyond the reach of all
/// before it.
fn tangled(dims: &[(usize, usize)]) -> usize {
    (0..dims.len()).rfind(|&dim| dims[dim].1 <= reach(&dims[..dim])).map_or(0, |dim| dim + 1)
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
