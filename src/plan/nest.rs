//! Builds an op's loop nest: orders and merges its dimensions into the fewest loops that visit its elements. The GPU
//! planner and the CPU backend both use it.

use crate::{
    base::{
        few::sort_few,
        layout::{Layout, PerDim},
        numerics::MATMUL_CHUNK,
    },
    ir::{
        DigitHistogram, Elementwise, Fold, Indexed, MAX_SOURCES, Map, Matmul, Reduce, Scan, Search, Source,
        SparseProduct, Sums,
    },
};

/// The destination's place in a [`Cursor`]. Source `i` has place `1 + i`.
pub(crate) const DST: usize = 0;

/// The place of what a gather or a scatter reads.
pub(crate) const DATA: usize = 3;

/// The last place in a [`Cursor`]: a scan's carries, or a counter for a kernel's own use.
pub(crate) const EXTRA: usize = 1 + MAX_SOURCES;

/// A position, or a stride, for each operand of an op. An operand's index in the array is called its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor(pub [isize; EXTRA + 1]);

impl Cursor {
    /// Advances by `times` steps of `strides`. The arithmetic wraps, since a step past a loop's end may be formed and
    /// never used.
    #[inline]
    pub(crate) fn step(self, strides: Self, times: usize) -> Self {
        Self(std::array::from_fn(|at| self.0[at].wrapping_add(strides.0[at].wrapping_mul(times as isize))))
    }

    pub(crate) fn times(self, times: usize) -> Self {
        Self::default().step(self, times)
    }

    pub(crate) fn with(mut self, place: usize, value: isize) -> Self {
        self.0[place] = value;
        self
    }

    fn of_sources<'a>(layouts: impl IntoIterator<Item = &'a Layout>, value: impl Fn(&Layout) -> isize) -> Self {
        (1..).zip(layouts).fold(Self::default(), |cursor, (place, layout)| cursor.with(place, value(layout)))
    }

    /// The absolute stride of the first source whose stride is not 0.
    fn distance(&self) -> usize {
        self.0[1..EXTRA].iter().find(|&&stride| stride != 0).map_or(usize::MAX, |stride| stride.unsigned_abs())
    }
}

/// One loop of a nest: its trip count, and each operand's stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub size: usize,
    pub strides: Cursor,
}

impl Axis {
    pub(crate) const ONCE: Self = Self { size: 1, strides: Cursor([0; EXTRA + 1]) };
}

pub(crate) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// The cursor at iteration `number` of the loops `axes`, starting from `at`.
#[inline]
pub(crate) fn locate(axes: &[Axis], mut at: Cursor, mut number: usize) -> Cursor {
    for axis in axes {
        // Division is slow, and the last loop that matters needs none.
        if number < axis.size {
            return at.step(axis.strides, number);
        }
        at = at.step(axis.strides, number % axis.size);
        number /= axis.size;
    }
    at
}

/// An op's loop nest. Each list of loops starts with the fastest, and has at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Nest {
    pub start: Cursor,
    /// The loops over the outputs.
    pub outer: PerDim<Axis>,
    /// The loops over the terms of one output, in their logical order.
    pub inner: PerDim<Axis>,
    /// The number of terms in one chunk. `per_chunk` is how far each operand moves from one chunk to the next, in
    /// addition to stepping over the terms.
    pub chunk: usize,
    pub per_chunk: Cursor,
}

impl Nest {
    pub(crate) fn of_map(map: &Map<'_>) -> Self {
        Self::of_elementwise(map.dst.layout(), map.values)
    }

    /// The nest whose outer loops take the values in row-major order.
    pub(crate) fn in_row_major_order(values: Elementwise<'_>) -> Self {
        Self::of_elementwise(&Layout::of(values.shape).expect("an op's shape is valid"), values)
    }

    fn of_elementwise(dst: &Layout, Elementwise { sources, .. }: Elementwise<'_>) -> Self {
        let axes = (0..dst.rank()).map(|dim| axis(sources, dim, dst.shape()[dim], dst.strides()[dim]));
        Self::of_axes(starts(sources).with(DST, dst.offset() as isize), axes.collect())
    }

    /// An elementwise nest, which follows the destination's order in memory.
    pub(crate) fn of_axes(mut start: Cursor, mut outer: PerDim<Axis>) -> Self {
        for axis in outer.iter_mut().filter(|axis| axis.strides.0[DST] < 0) {
            start = start.step(axis.strides, axis.size - 1);
            axis.strides = Cursor(axis.strides.0.map(isize::wrapping_neg));
        }
        sort_few(&mut outer, |axis| axis.strides.0[DST]);
        Self::unchunked(start, merged(outer), merged([]))
    }

    pub(crate) fn of_reduce(reduce: &Reduce<'_>) -> Self {
        Self::of_fold(&reduce.fold, reduce.chunk, DST, |_| 0)
    }

    pub(crate) fn of_scan(scan: &Scan<'_>) -> Self {
        Self::of_rows(&scan.fold, scan.span, scan.gives != Sums::Totals)
    }

    /// The nest of an op along rows, which writes a result for each term if `is_elementwise`, and otherwise for each chunk.
    pub(crate) fn of_rows(fold: &Fold<'_>, chunk: usize, is_elementwise: bool) -> Self {
        match is_elementwise {
            true => Self::of_fold(fold, chunk, EXTRA, |dim| fold.dst.layout().strides()[dim]),
            false => Self::of_fold(fold, chunk, DST, |_| 0),
        }
    }

    /// The nest of a reduction or a scan. The operand at place `chunked` is row-major `[chunks, outputs]`. Outputs
    /// follow the sources' order in memory.
    fn of_fold(fold: &Fold<'_>, chunk: usize, chunked: usize, dst_stride: impl Fn(usize) -> isize) -> Self {
        let (mut outer, mut inner) = (PerDim::new(), PerDim::new());
        for (dim, &size) in fold.terms.shape.iter().enumerate().rev() {
            let axis = axis(fold.terms.sources, dim, size, dst_stride(dim));
            if fold.dims.contains(&dim) {
                inner.push(axis);
            } else {
                outer.push(Axis { strides: axis.strides.with(chunked, count(&outer) as isize), ..axis });
            }
        }
        let per_chunk = Cursor::default().with(chunked, count(&outer) as isize);
        sort_few(&mut outer, |axis| axis.strides.distance());
        Self { start: starts(fold.terms.sources), outer: merged(outer), inner: merged(inner), chunk, per_chunk }
    }

    /// The nest of a dense product. The outer loops are the result's columns, its rows, and then its batches.
    ///
    /// Batches that share one factor become more rows or columns of one product, which then reads that factor once.
    pub(crate) fn of_matmul(matmul: &Matmul<'_>) -> Self {
        let (dst, layouts @ [a, b]) = (matmul.dst.layout(), matmul.operands.map(|operand| operand.layout()));
        let (rows, columns) = (dst.rank() - 2, dst.rank() - 1);
        // Builds a loop from the dimension that it runs along in the result and in each operand, if any.
        let axis = |size, dims: [Option<usize>; 3]| {
            let mut strides = Cursor::default();
            for (place, (layout, dim)) in [dst, a, b].into_iter().zip(dims).enumerate() {
                strides.0[place] = dim.filter(|_| size > 1).map_or(0, |dim| layout.strides()[dim]);
            }
            Axis { size, strides }
        };
        let mut outer = PerDim::from_slice(&[
            axis(dst.shape()[columns], [Some(columns), None, Some(columns)]),
            axis(dst.shape()[rows], [Some(rows), Some(rows), None]),
        ]);
        let mut batches = PerDim::new();
        for mut batch in merged((0..rows).rev().map(|dim| axis(dst.shape()[dim], [Some(dim); 3]))) {
            // A batch with stride 0 in the right factor joins the rows, and one with stride 0 in the left the columns.
            if let Some(own) = [1, 0].into_iter().find(|&own| batch.strides.0[1 + own] == 0) {
                match merged([outer[own], batch])[..] {
                    [both] => (outer[own], batch) = (both, Axis::ONCE),
                    // If the two cannot be merged, the longer one becomes the product's rows or columns.
                    _ if batch.size > outer[own].size => std::mem::swap(&mut outer[own], &mut batch),
                    _ => {}
                }
            }
            batches.push(batch);
        }
        outer.extend(merged(batches));
        Self {
            start: Cursor::of_sources(layouts, |layout| layout.offset() as isize).with(DST, dst.offset() as isize),
            inner: merged([axis(a.shape()[columns], [None, Some(columns), Some(rows)])]),
            chunk: MATMUL_CHUNK,
            per_chunk: Cursor::default().with(DST, count(&outer) as isize),
            outer,
        }
    }

    /// The nest of a gather or a scatter. The inner loop is the table's indexed dimension. The sources are the index, a
    /// position that counts along that loop, and the data.
    pub(crate) fn of_indexed(op: &Indexed<'_>) -> Self {
        let (table, other) = if op.scatters { (DST, DATA) } else { (DATA, DST) };
        let layouts = [(table, op.table.layout()), (other, op.other.layout()), (1, op.index.layout())];
        let cursor = |value: &dyn Fn(&Layout) -> isize| {
            layouts.iter().fold(Cursor::default(), |cursor, &(place, layout)| cursor.with(place, value(layout)))
        };
        let axis = |(dim, &size): (usize, &usize)| {
            let strides = cursor(&|layout| layout.strides()[dim]);
            Axis { size, strides: if dim == op.dim { strides.with(table, 0) } else { strides } }
        };
        let mut outer: PerDim<_> = op.index.layout().shape().iter().enumerate().rev().map(axis).collect();
        sort_few(&mut outer, |axis| axis.strides.0[other].unsigned_abs().max(axis.strides.0[1].unsigned_abs()));
        let (size, stride) = (op.table.layout().shape()[op.dim], op.table.layout().strides()[op.dim]);
        let indexed = Axis { size, strides: Cursor::default().with(table, stride).with(2, 1) };
        Self::unchunked(cursor(&|layout| layout.offset() as isize), merged(outer), merged([indexed]))
    }

    /// The nest of a search. [`EXTRA`] counts the numbers to look for, and place 2 counts positions in the sorted list.
    pub(crate) fn of_search(op: &Search<'_>) -> Self {
        let none = Cursor::default();
        let outer = Axis { size: op.dst.layout().numel(), strides: none.with(DST, 1).with(EXTRA, 1) };
        let inner = Axis { size: op.rising.layout().numel(), strides: none.with(1, 1).with(2, 1) };
        let start = none.with(1, op.rising.layout().offset() as isize).with(EXTRA, op.first as isize);
        Self::unchunked(start, merged([outer]), merged([inner]))
    }

    /// The nest of a histogram. The cursor points at bin 0 of the counts, or of the starts at [`EXTRA`] when ranking.
    pub(crate) fn of_histogram(op: &DigitHistogram<'_>) -> Self {
        let (sources, [rows, len]) = (op.digits.sources, [0, 1].map(|dim| op.digits.shape[dim]));
        let (binned, [per_row, per_digit]) = if op.ranks() { (EXTRA, [len as isize, 1]) } else { (DST, [0, 0]) };
        let mut outer = axis(sources, 0, rows, per_row);
        outer.strides.0[binned] = (op.bins * op.chunks()) as isize;
        Self {
            start: starts(sources),
            outer: merged([outer]),
            inner: merged([axis(sources, 1, len, per_digit)]),
            chunk: op.chunk,
            per_chunk: Cursor::default().with(binned, 1),
        }
    }

    /// The nest of one round of a sparse product. The outer loops are the rows and then the batches. The inner loops
    /// are the columns, which [`EXTRA`] numbers. The source is what `round` sums, and `per_chunk` is its row stride.
    pub(crate) fn of_sparse(op: &SparseProduct<'_>, round: usize) -> Self {
        let (dst, dense) = (op.dst.layout(), op.dense.layout());
        let stride = |dim: usize| if dense.numel() > 0 && dense.shape()[dim] > 1 { dense.strides()[dim] } else { 0 };
        let axis = |dim: usize| Axis {
            size: dst.shape()[dim],
            strides: Cursor::default()
                .with(DST, if dst.shape()[dim] > 1 { dst.strides()[dim] } else { 0 })
                .with(1, if dim == op.dim { 0 } else { stride(dim) }),
        };
        let mut outer = merged((0..op.dim).rev().map(axis));
        outer.retain(|batches| batches.size > 1);
        outer.insert(0, axis(op.dim));
        let mut inner: PerDim<_> = (op.dim + 1..dst.rank()).rev().map(axis).collect();
        sort_few(&mut inner, |axis| axis.strides.distance());
        let mut inner = merged(inner);
        for at in 0..inner.len() {
            inner[at].strides.0[EXTRA] = count(&inner[..at]) as isize;
        }
        let (mut offset, mut per_row) = (dense.offset() as isize, stride(op.dim));
        if round > 0 {
            outer.iter_mut().chain(&mut inner).for_each(|axis| axis.strides.0[1] = axis.strides.0[EXTRA]);
            (offset, per_row) = (0, count(&inner) as isize);
        }
        let start = Cursor::default().with(DST, dst.offset() as isize).with(1, offset);
        Self { per_chunk: Cursor::default().with(1, per_row), ..Self::unchunked(start, outer, inner) }
    }

    fn unchunked(start: Cursor, outer: PerDim<Axis>, inner: PerDim<Axis>) -> Self {
        Self { start, outer, inner, chunk: 1, per_chunk: Cursor::default() }
    }

    /// How many results it has: one for each output, or for each of its chunks if those have a place of their own.
    pub(crate) fn results(&self) -> usize {
        count(&self.outer) * if self.per_chunk == Cursor::default() { 1 } else { self.chunks() }
    }

    /// The number of iterations of all the loops.
    pub(crate) fn terms(&self) -> u64 {
        (count(&self.outer) as u64).saturating_mul(count(&self.inner) as u64)
    }

    pub(crate) fn chunks(&self) -> usize {
        count(&self.inner).div_ceil(self.chunk)
    }

    /// Whether neighbouring outputs lie closer together in the sources than neighbouring terms do.
    pub(crate) fn outputs_are_closer(&self) -> bool {
        self.outer[0].strides.distance() < self.inner[0].strides.distance()
    }

    /// The [`transposed_axis`](Self::transposed_axis) of the first source that has one.
    pub(crate) fn first_transposed_axis(&self) -> Option<usize> {
        (1..EXTRA).find_map(|place| self.transposed_axis(place))
    }

    /// The outer loop in which an operand has its smallest non-zero stride, if that is smaller than in the fastest
    /// loop.
    pub(crate) fn transposed_axis(&self, place: usize) -> Option<usize> {
        let distance = |axis: usize| self.outer[axis].strides.0[place].unsigned_abs();
        (1..self.outer.len())
            .filter(|&axis| (1..distance(0)).contains(&distance(axis)))
            .min_by_key(|&axis| distance(axis))
    }
}

fn starts(sources: &[Source<'_>]) -> Cursor {
    Cursor::of_sources(sources.iter().map(Source::layout), |layout| layout.offset() as isize)
}

fn axis(sources: &[Source<'_>], dim: usize, size: usize, dst: isize) -> Axis {
    Axis {
        size,
        strides: Cursor::of_sources(sources.iter().map(Source::layout), |layout| layout.strides()[dim]).with(DST, dst),
    }
}

/// Drops loops that run once, and joins neighbours that step as one.
fn merged(axes: impl IntoIterator<Item = Axis>) -> PerDim<Axis> {
    let mut merged = PerDim::<Axis>::new();
    for axis in axes.into_iter().filter(|axis| axis.size > 1) {
        match merged.last_mut() {
            Some(faster) if faster.strides.times(faster.size) == axis.strides => faster.size *= axis.size,
            _ => merged.push(axis),
        }
    }
    if merged.is_empty() {
        merged.push(Axis::ONCE);
    }
    merged
}
