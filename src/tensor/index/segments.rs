//! Sums over consecutive runs of any lengths, in the sparse order. Long runs are cut into pieces on the device.

use super::{Marks, check_count, count_below, linear, list};
use crate::{
    base::{
        dtype::DType::I32,
        error::Result,
        layout::{Layout, PerDim},
        numerics::PIECE,
    },
    ir::{Buffer, Entries, Mirrored, Op, Pieces, SparseProduct},
    tensor::{Tensor, expr::widen_and_finish},
};

pub(crate) struct Segments {
    rounds: Vec<Pieces>,
    count: usize,
}

impl Segments {
    /// Row `i` has the terms from `starts[i]` to `starts[i + 1]`, and none has more than `longest`.
    ///
    /// It waits for the device unless that bound shows that no row needs cutting.
    pub(crate) fn new(mut starts: Tensor, mut terms: usize, longest: usize) -> Result<Self> {
        let (device, count) = (starts.device().clone(), starts.numel() - 1);
        let lengths_of = |starts: &Tensor| {
            let [starts, ends] = starts.neighbours()?;
            linear(&[(&ends, 1), (&starts, -1)], 0, starts.numel(), I32, &device)
        };
        if longest.min(terms) <= PIECE || lengths_of(&starts)?.amax((), false)?.item::<i32>()? as usize <= PIECE {
            let whole = Pieces { starts: mirror(&starts), targets: Mirrored::new(Buffer::EMPTY), terms, slots: 0 };
            return Ok(Self { rounds: vec![whole], count });
        }

        // Each round's runs are the rows that the round before left unfinished.
        let (mut rounds, mut rows) = (Vec::new(), Tensor::arange(count, I32, &device)?);
        while rows.numel() > 0 {
            let pieces = ((lengths_of(&starts)?.expr() - 1).maximum(0).shift_right(PIECE.ilog2()) + 1).packed()?;
            let firsts = offsets(&pieces)?;
            let total = firsts.last_count()?;
            check_count(total, "pieces of rows")?;
            // One more, which belongs to the end of the last run.
            let owners = count_below(&firsts.neighbours()?[1], 1, total + 1)?;
            let origins = linear(&[(&starts, 1), (&firsts, -(PIECE as i64))], 0, starts.numel(), I32, &device)?;
            let terms_before =
                [(&origins.taken(0, &owners)?, 1), (&Tensor::arange(total + 1, I32, &device)?, PIECE as i64)];
            let piece_starts = linear(&terms_before, 0, total + 1, I32, &device)?;

            let owners = owners.narrow(0, 0, total)?;
            let is_partial = pieces.taken(0, &owners)?.expr().gt(1).to_dtype(I32).packed()?;
            let targets = Tensor::unwritten(Layout::of(&[total, 2])?, I32, &device)?;
            targets.select(1, 0)?.assign(rows.taken(0, &owners)?)?;
            targets.select(1, 1)?.assign(is_partial.running_count(false)? * is_partial - 1)?;

            let unfinished = Marks::of(pieces.expr().gt(1))?.places()?;
            (rows, starts) = (rows.taken(0, &unfinished)?, offsets(&pieces.taken(0, &unfinished)?)?);
            let slots = starts.last_count()?;
            rounds.push(Pieces { starts: mirror(&piece_starts), targets: mirror(&targets), terms, slots });
            terms = slots;
        }
        Ok(Self { rounds, count })
    }

    /// The sum of each run of rows of `terms`, which are row-major and in a working dtype.
    pub(crate) fn sum(&self, terms: &Tensor) -> Result<Tensor> {
        let shape: PerDim<_> = [self.count].iter().chain(&terms.shape()[1..]).copied().collect();
        let sums = Tensor::unwritten(Layout::of(&shape)?, terms.dtype(), terms.device())?;
        self.multiply(&sums, terms, 0, None).map(|()| sums)
    }

    /// Runs a [`SparseProduct`] over these rows.
    pub(crate) fn multiply(
        &self,
        dst: &Tensor,
        dense: &Tensor,
        dim: usize,
        entries: Option<Entries<'_>>,
    ) -> Result<()> {
        if dst.numel() == 0 {
            return Ok(());
        }
        let (device, dtype, columns) = (dst.device(), dst.dtype(), dst.numel() / self.count);
        let [widen, finish] = widen_and_finish(dtype)?;
        let allocate = |round: &Pieces| device.allocate(round.slots.saturating_mul(columns), dtype.working().size());
        let (rounds, partials) = (&self.rounds[..], &self.rounds.iter().map(allocate).collect::<Result<Vec<_>>>()?);
        let (dst, dense) = (dst.operand(), dense.operand());
        device.run(&Op::sparse_product(SparseProduct { dst, dense, dim, entries, rounds, partials, widen, finish }))
    }
}

/// Where each of some consecutive runs starts, and then where the last one ends.
fn offsets(lengths: &Tensor) -> Result<Tensor> {
    let padded = list(lengths.numel() + 1, I32, lengths.device())?;
    padded.narrow(0, 0, lengths.numel())?.assign(lengths)?;
    padded.select(0, -1)?.fill_(0)?;
    padded.running_count(true)
}

/// The whole storage of a list that nothing writes to again.
fn mirror<T: bytemuck::Pod>(list: &Tensor) -> Mirrored<T> {
    let buffer = list.operand().buffer();
    Mirrored::new(buffer.part(0..buffer.bytes()).keeping(list.alias()))
}
