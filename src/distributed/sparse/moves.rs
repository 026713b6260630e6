//! Sends the entries of a sparse tensor to the members that own them, at cuts that balance the entries.

use std::{ops::Range, sync::Arc};

use super::matrix::Matrix;
use crate::{
    base::{dtype::DType, error::Result, numerics::MATMUL_BLOCK},
    distributed::{
        Group,
        route::{by_owner, count_below},
        split::Split,
    },
    sparse::SparseTensor,
    tensor::{Tensor, index},
};

/// A cut moves to a block of the dense orders if that changes a member's entries by less than one part in this many.
const TOLERANCE: usize = 32;

/// Cuts that give each member about as many entries, given each member's `sorted` indices along the split dimension.
///
/// Each member finds its own start by bisection, in which all members count their entries below all the guesses.
fn balanced(even: &Split, sorted: &Tensor) -> Result<Split> {
    let group = &even.group;
    let total: usize = group.trade(&|_| sorted.numel())?.iter().sum();
    if total == 0 {
        return Ok(even.clone());
    }
    let entries_below = |guess: usize| {
        let own = count_below(sorted, group.trade(&|_| guess)?.into_iter())?;
        Result::<usize>::Ok(group.trade(&|rank| own[rank])?.iter().sum())
    };
    let (target, mut cut) = ((total as u128 * group.rank() as u128 / group.size() as u128) as usize, 0);
    // This finds the last cut that has no more than the target below it, one bit at a time.
    for bit in (0..=even.len().ilog2()).rev() {
        let guess = (cut | 1 << bit).min(even.len());
        cut = if entries_below(guess)? <= target && group.rank() > 0 { guess } else { cut };
    }
    let rounded = ((cut + MATMUL_BLOCK / 2) / MATMUL_BLOCK * MATMUL_BLOCK).min(even.len());
    let is_near = entries_below(rounded)?.abs_diff(target) < total / group.size() / TOLERANCE;
    let starts = group.trade(&|_| if is_near { rounded } else { cut })?;
    let start = |rank: usize| {
        if rank == group.size() { even.len() } else { starts[..=rank].iter().copied().fold(0, usize::max) }
    };
    Ok(even.with_ranges(|rank| start(rank)..start(rank + 1)))
}

/// Which entries each member sends to each. Those with equal indices arrive in the order of the ranks, and then in their own.
pub(super) struct Deal {
    group: Group,
    /// The places of this member's entries in the order in which they are sent.
    order: Tensor,
    sent: Vec<Range<usize>>,
    received: Vec<Range<usize>>,
}

impl Deal {
    /// Sends entries to the cuts of `target`, or if `balances`, to balanced ones along its dimension. It gives the deal, those cuts, and
    /// the indices of the entries that arrived, as `from_coo` takes them.
    pub(super) fn new(coordinates: &[Tensor], target: &Split, balances: bool) -> Result<(Self, Split, Tensor)> {
        let (group, (sorted, order)) = (&target.group, coordinates[target.dim].sort(0, false)?);
        let split = if balances { balanced(target, &sorted)? } else { target.clone() };
        let sent = by_owner(&sorted, &split)?;
        drop(sorted);
        let received = group.trade_counts(&|rank| sent[rank].len())?;
        let count = received[group.size() - 1].end;
        index::check_count(count, "entries in one member")?;
        let deal = Self { group: group.clone(), order: order.to_dtype(DType::I32)?, sent, received };
        drop(order);
        let dtype = index::dtype_for(split.shape.iter().copied().fold(0, usize::max));
        let indices = Tensor::zeros([coordinates.len(), count], dtype, group.device())?;
        for (dim, list) in coordinates.iter().enumerate() {
            let start = if dim == split.dim { split.own().start } else { 0 };
            indices.select(0, dim)?.assign(deal.send(list)?.expr().to_dtype(dtype) - start)?;
        }
        Ok((deal, split, indices))
    }

    /// Sends a list with an item for each entry.
    pub(super) fn send(&self, list: &Tensor) -> Result<Tensor> {
        let part = |rank: usize| list.taken(0, &self.order.narrow(0, self.sent[rank].start, self.sent[rank].len())?);
        self.group.exchange_along(list, 0, &part, &self.received)
    }

    fn send_back(&self, list: &Tensor) -> Result<Tensor> {
        unpermuted(&self.group.exchange_slices(list, 0, [&self.received, &self.sent])?, &self.order)
    }
}

/// The list of which `list` is the items at `places`.
fn unpermuted(list: &Tensor, places: &Tensor) -> Result<Tensor> {
    let original = index::list(list.numel(), list.dtype(), list.device())?;
    original.put_(0, places, list).map(|()| original)
}

/// How a pattern is transposed, or split in another way.
pub(super) struct Move {
    /// It is absent if no entry changes its member.
    deal: Option<Deal>,
    /// The new pattern. After a deal, its values are the places of its entries among those that arrive.
    pattern: Matrix,
}

impl Move {
    fn forward(&self, stored: &Tensor) -> Result<Tensor> {
        self.deal.as_ref().map_or(Ok(stored.alias()), |deal| deal.send(stored)?.taken(0, self.pattern.local.stored()))
    }

    /// Takes a list in the order of the new stored values back to that of the old ones.
    pub(super) fn backward(&self, list: &Tensor) -> Result<Tensor> {
        self.deal
            .as_ref()
            .map_or(Ok(list.alias()), |deal| deal.send_back(&unpermuted(list, self.pattern.local.stored())?))
    }
}

/// Where a moved tensor is to be cut.
#[derive(Debug)]
pub(super) enum Cuts {
    /// Where it is cut now.
    Same,
    /// Along this dimension, where that balances the entries.
    Balanced(usize),
    Given(Split),
}

impl Matrix {
    /// The tensor with two dimensions swapped, which may be the same one, and then split at `cuts`. Both results are cached.
    pub(super) fn moved(&self, swapped: [usize; 2], cuts: &Cuts) -> Result<(Arc<Move>, Arc<Self>)> {
        let (group, key) = (&self.split.group, format!("swap {swapped:?} and cut {cuts:?}"));
        let plan = self.plans.moves.get(&key, group, || self.plan_move(swapped, cuts))?;
        let values = || Ok(plan.pattern.holding(plan.pattern.local.holding(plan.forward(self.local.stored())?)));
        self.arranged.moves.get(&key, group, values).map(|moved| (plan, moved))
    }

    fn plan_move(&self, swapped: [usize; 2], cuts: &Cuts) -> Result<Move> {
        let turned = Self::new(self.split.transposed(swapped), self.local.transpose(swapped[0], swapped[1])?);
        let (target, balances) = match cuts {
            Cuts::Same => return Ok(Move { deal: None, pattern: turned }),
            &Cuts::Balanced(dim) => (Split::even(&self.split.group, &turned.split.shape, dim), true),
            Cuts::Given(split) => (split.clone(), false),
        };
        let (deal, split, indices) = Deal::new(&turned.coordinates()?, &target, balances)?;
        let places = Tensor::arange(indices.shape()[1], DType::I32, indices.device())?;
        let local = SparseTensor::from_coo(&indices, &places, &split.local_shape()[..])?;
        Ok(Move { deal: Some(deal), pattern: Self::new(split, local) })
    }

    /// The coordinates that this member's entries have in the whole tensor, in the order of its stored values.
    pub(super) fn coordinates(&self) -> Result<Vec<Tensor>> {
        let mut lists = self.local.all_coordinates();
        let own = lists[self.split.dim].expr().to_dtype(index::dtype_for(self.split.len()));
        lists[self.split.dim] = (own + self.split.own().start).eval()?;
        Ok(lists)
    }
}
