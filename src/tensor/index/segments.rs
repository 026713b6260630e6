//! Segmented sums: sums over consecutive runs of any length, in the sparse summation order. Long runs are cut into
//! pieces on the device.

use super::{Marks, check_count, count_below, linear, list, marks::run_flags};
use crate::{
    base::{
        dtype::DType::{I32, I64},
        error::Result,
        layout::{Layout, PerDim},
        numerics::PIECE,
    },
    ir::{Buffer, Entries, Mirrored, Op, Pieces, Primitive, SparseProduct},
    runtime::{Device, capture},
    tensor::{
        Tensor,
        expr::{Expr, widen_and_finish},
    },
};

/// With this many terms in the average row, a partial sum for every row costs little.
const LONG_ROW: usize = 64;

pub(crate) struct Segments {
    rounds: Vec<Pieces>,
    count: usize,
    /// Whether the runs are the same in every replay of a recording.
    is_constant: bool,
}

impl Segments {
    /// Prepares to sum rows, where row `i` has the terms from `starts[i]` to `starts[i + 1]` and none has more than
    /// `longest`.
    ///
    /// It waits for the device unless that bound shows that no row needs cutting.
    pub(crate) async fn new(mut starts: Tensor, mut terms: usize, longest: usize) -> Result<Self> {
        let (device, count) = (starts.device().clone(), starts.numel() - 1);
        let lengths_of = |starts: &Tensor| {
            let [starts, ends] = starts.neighbours()?;
            linear(&[(&ends, 1), (&starts, -1)], 0, starts.numel(), I32, &device)
        };
        let longest = if longest.min(terms) <= PIECE { 0 } else { longest_run(&starts).await? };
        if longest <= PIECE || count <= terms / LONG_ROW {
            return Self::cut_evenly(starts, terms, longest);
        }

        // Each round's runs are the rows that the round before left unfinished.
        let (mut rounds, mut rows) = (Vec::new(), Tensor::arange(count, I32, &device)?);
        while rows.numel() > 0 {
            let pieces = ((lengths_of(&starts)?.expr() - 1).maximum(0).shift_right(PIECE.ilog2()) + 1).packed()?;
            let firsts = offsets(&pieces)?;
            let total = firsts.last_count().await?;
            check_count(total, "pieces of rows")?;
            // The run that each piece belongs to. One extra item stands for the end of the last run.
            let owners = count_below(&firsts.neighbours()?[1], 1, total + 1)?;
            let origins = linear(&[(&starts, 1), (&firsts, -(PIECE as i64))], 0, starts.numel(), I32, &device)?;
            let terms_before =
                [(&origins.taken(0, &owners)?, 1), (&Tensor::arange(total + 1, I32, &device)?, PIECE as i64)];
            let piece_starts = linear(&terms_before, 0, total + 1, I32, &device)?;

            let owners = owners.narrow(0, 0, total)?;
            let is_partial = pieces.taken(0, &owners)?.expr().gt(1).to_dtype(I32).packed()?;
            let targets = Tensor::unwritten(Layout::of(&[total, 2])?, I32, &device)?;
            targets.select(1, 0)?.assign(rows.taken(0, &owners)?)?;
            targets.select(1, 1)?.assign(is_partial.running_count(0, false)? * is_partial - 1)?;

            let unfinished = Marks::of(pieces.expr().gt(1)).await?.places()?;
            (rows, starts) = (rows.taken(0, &unfinished)?, offsets(&pieces.taken(0, &unfinished)?)?);
            let slots = starts.last_count().await?;
            rounds.push(Pieces {
                starts: mirror(&piece_starts),
                targets: mirror(&targets),
                guides: Buffer::empty(),
                terms,
                slots,
            });
            terms = slots;
        }
        Ok(Self { rounds, count, is_constant: true })
    }

    /// Segments in which each run is one piece, so none may have more than [`PIECE`] terms.
    fn uncut(starts: &Tensor, terms: usize) -> Self {
        let (targets, guides) = (Mirrored::new(Buffer::empty()), Buffer::empty());
        let whole = Pieces { starts: mirror(starts), targets, guides, terms, slots: 0 };
        Self { rounds: vec![whole], count: starts.numel() - 1, is_constant: false }
    }

    /// Adds the [guides](Pieces::guides) that balance a product with entries, if the device is a GPU.
    pub(crate) fn guided(mut self, device: &Device) -> Result<Self> {
        let first = &mut self.rounds[0];
        if device.target().is_gpu_that_binds(0) {
            let layout = Layout::of(&[first.count()])?;
            let starts = Tensor::from_buffer(first.starts.buffer.clone(), layout.clone(), I32, device);
            let weights = starts.expr().to_dtype(I64) + Expr::position(layout) * Pieces::PIECE_WEIGHT;
            let own_guides = weights.shift_right(Pieces::GUIDE_STEP.ilog2()).to_dtype(I32).packed()?;
            first.guides =
                count_below(&own_guides, 0, Pieces::guide_of(first.count(), first.terms) + 2)?.buffer().clone();
        }
        Ok(self)
    }

    /// Prepares the same sums as [`new`](Self::new) for rows that are summed only a few times. It waits at most once.
    pub(super) async fn in_few_steps(starts: Tensor, terms: usize) -> Result<Self> {
        let longest = if terms > PIECE { longest_run(&starts).await? } else { terms };
        Self::cut_evenly(starts, terms, longest)
    }

    /// Segments in which every row goes through every round. They take far fewer kernels to build, and keep a partial sum
    /// for each row.
    ///
    /// Row `i` gets the pieces from number `i + starts[i] / PIECE` on, which needs no prefix sum. Its last piece may then be
    /// empty, and that +0 changes no sum.
    fn cut_evenly(mut starts: Tensor, mut terms: usize, mut longest: usize) -> Result<Self> {
        let (mut rounds, rows) = (Vec::new(), starts.numel() - 1);
        while longest > PIECE {
            let (total, number) = (rows + terms / PIECE, |len| Layout::of(&[len]).map(Expr::position));
            check_count(total, "pieces of rows")?;
            let firsts = (starts.expr().shift_right(PIECE.ilog2()) + number(rows + 1)?.to_dtype(I32)).packed()?;
            let owners = count_below(&firsts.neighbours()?[1], 1, total)?;
            let bounds = starts.unfold(0, 2, 1)?.taken(0, &owners)?;
            let wide = |list: &Tensor| list.expr().to_dtype(I64);
            let start = wide(&bounds.select(1, 0)?).bit_and(PIECE - 1) + (number(total)? - wide(&owners)) * PIECE;
            let pieces = list(total + 1, I32, starts.device())?;
            pieces.narrow(0, 0, total)?.assign(start.minimum(wide(&bounds.select(1, 1)?)).to_dtype(I32))?;
            pieces.select(0, -1)?.fill_(terms)?;
            // Each piece's target is its row, and then its own number as the slot.
            let place = Expr::position(Layout::of(&[total, 2])?).to_dtype(I32);
            let targets =
                place.clone().bit_and(1).eq(0).where_cond(owners.unsqueeze(1)?, place.shift_right(1)).packed()?;
            let (pieces, targets) = (mirror(&pieces), mirror(&targets));
            rounds.push(Pieces { starts: pieces, targets, guides: Buffer::empty(), terms, slots: total });
            (starts, terms, longest) = (firsts, total, longest / PIECE + 2);
        }
        rounds.extend(Self::uncut(&starts, terms).rounds);
        Ok(Self { rounds, count: rows, is_constant: true })
    }

    /// Returns the distinct values of the sorted `keys`, which are below `bound`, and for each the sum of its rows of `terms`.
    /// It does not wait, so the results are padded with the key -1.
    ///
    /// Each round cuts every run into pieces and sums them, in lists that are long enough for any keys. A sum that is
    /// complete goes through the later rounds alone, which changes no bit: it is added to +0, and is never -0.
    pub(super) async fn sum_by_key_padded(keys: &Tensor, terms: &Tensor, bound: usize) -> Result<(Tensor, Tensor)> {
        let (mut keys, mut terms, mut longest) = (keys.alias(), terms.alias(), keys.numel());
        loop {
            let ([earlier, later], len) = (keys.neighbours()?, keys.numel());
            let runs = Marks::at_most(len.min(bound + 1), &run_flags(&keys, later.expr().ne(earlier))?)?;
            let run_starts = runs.bounds.taken(0, &(runs.ordinals - 1).packed()?)?;
            let places_in_run = Expr::position(Layout::of(&[len])?).to_dtype(I32) - run_starts;
            let starts_a_piece = places_in_run.bit_and(PIECE - 1).eq(0).to_dtype(I32).packed()?;
            let pieces = Marks::at_most(len.min(runs.count + len / PIECE), &starts_a_piece)?;
            terms = Self::uncut(&pieces.bounds, len).sum(&terms).await?;

            let piece_keys = list(pieces.count, keys.dtype(), keys.device())?;
            piece_keys.fill_(-1)?;
            keys.exchange(0, &pieces.places()?, &piece_keys, false)?;
            if longest <= PIECE {
                return Ok((piece_keys, terms));
            }
            (keys, longest) = (piece_keys, longest.div_ceil(PIECE));
        }
    }

    /// The sum of each run of rows of `terms`, which are row-major and in a working dtype.
    pub(crate) async fn sum(&self, terms: &Tensor) -> Result<Tensor> {
        self.fold(Primitive::Add, terms, None).await
    }

    /// The same with any `combine`, where term `i` is row `rows[i]` of `terms` if `rows` is given. Those may then have any layout.
    pub(crate) async fn fold(&self, combine: Primitive, terms: &Tensor, rows: Option<&Tensor>) -> Result<Tensor> {
        let shape: PerDim<_> = [self.count].iter().chain(&terms.shape()[1..]).copied().collect();
        let sums = Tensor::unwritten(Layout::of(&shape)?, terms.dtype(), terms.device())?;
        let entries = rows.map(|rows| Entries { columns: rows.buffer(), values: Buffer::none() });
        self.multiply(combine, &sums, terms, 0, entries).await.map(|()| sums)
    }

    /// Runs a [`SparseProduct`] over these rows.
    pub(crate) async fn multiply(
        &self,
        combine: Primitive,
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
        let product = || SparseProduct { dst, dense, dim, entries, rounds, partials, widen, finish, combine };
        while !device.try_run(&Op::sparse_product(product()))? {
            // The product must be split to fit a binding, and for that the planner needs the pieces on the host.
            let fetch = async {
                for Pieces { starts, targets, .. } in rounds {
                    let read = device.reader(&starts.buffer, 0..starts.buffer.bytes()).await?;
                    starts.fetch(|_, data| read(data))?;
                    let read = device.reader(&targets.buffer, 0..targets.buffer.bytes()).await?;
                    targets.fetch(|_, data| read(data))?;
                }
                Result::<()>::Ok(())
            };
            if self.is_constant { capture::making_constants_async(fetch).await? } else { fetch.await? }
        }
        Ok(())
    }
}

/// Waits for the device.
async fn longest_run(starts: &Tensor) -> Result<usize> {
    let [starts, ends] = starts.neighbours()?;
    Ok((ends - starts).amax((), false)?.item_async::<i32>().await? as usize)
}

/// The exclusive prefix sum of `lengths`, followed by their total.
pub(crate) fn offsets(lengths: &Tensor) -> Result<Tensor> {
    let padded = list(lengths.numel() + 1, I32, lengths.device())?;
    padded.narrow(0, 0, lengths.numel())?.assign(lengths)?;
    padded.select(0, -1)?.fill_(0)?;
    padded.running_count(0, true)
}

/// Wraps a list's buffer. The list must fill that buffer, and nothing may write to it again.
fn mirror<T: bytemuck::Pod>(list: &Tensor) -> Mirrored<T> {
    Mirrored::new(list.buffer().clone())
}
