//! A text picture of where a layout's elements lie in its storage.

use std::{fmt::Write, ops::Range};

use super::Layout;

/// The most positions that are drawn one by one, and the most in a line.
const CELLS: usize = 128;
const LINE: usize = 16;

/// The width of the bar that stands for a larger storage.
const BAR: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Gap,
    /// The element's row-major number.
    One(usize),
    Several,
}

impl Layout {
    /// Describes and draws the elements in a storage that holds `capacity`.
    pub(crate) fn picture(&self, capacity: usize) -> String {
        let (span, numel) = (self.span(), self.numel());
        let not = if self.is_contiguous() { "" } else { "not " };
        let mut text = format!("{self} and offset {}: {not}contiguous\n", self.offset);
        if numel == 0 {
            return text + &format!("no elements, in a storage of {capacity}");
        }
        let _ = write!(text, "{numel} in all, at positions {} to {} of {capacity}", span.start, span.end - 1);
        if !self.is_contiguous() {
            let _ = write!(text, "; row-major order visits runs of {}", self.run());
        }
        let mut drawn = 0..capacity;
        if capacity > CELLS {
            let part = |position: usize| (position as u128 * BAR as u128 / capacity as u128) as usize;
            let reached = part(span.start)..=part(span.end - 1);
            let bar: String = (0..BAR).map(|at| if reached.contains(&at) { '=' } else { '.' }).collect();
            let _ = write!(text, "\n[{bar}]");
            drawn = span.start..span.end.min(span.start + CELLS);
        }
        text + &self.grid(drawn)
    }

    /// The length of the contiguous runs that row-major order visits.
    fn run(&self) -> usize {
        let dims = self.shape.iter().zip(&self.strides).rev().filter(|&(&size, _)| size > 1);
        dims.scan(1, |run, (&size, &stride)| (stride == *run as isize).then(|| *run *= size).map(|()| *run))
            .last()
            .unwrap_or(1)
    }

    fn grid(&self, drawn: Range<usize>) -> String {
        let (cells, span) = (self.cells(), self.span());
        let cell =
            |position: usize| position.checked_sub(span.start).and_then(|at| cells.get(at)).unwrap_or(&Cell::Gap);
        let labels: Vec<_> = (drawn.clone().map(cell))
            .map(|cell| match cell {
                Cell::Gap => ".".into(),
                Cell::One(number) => number.to_string(),
                Cell::Several => "*".into(),
            })
            .collect();
        // Lines as long as a stride show that dimension as a column.
        let strides = self.shape.iter().zip(&self.strides).filter(|&(&size, _)| size > 1);
        let line = strides.map(|(_, stride)| stride.unsigned_abs()).filter(|stride| (3..=LINE).contains(stride)).max();
        let line = line.filter(|line| labels.len().div_ceil(*line) <= CELLS / LINE).unwrap_or(LINE);
        let (width, margin) = (labels.iter().map(String::len).max().unwrap_or(1), drawn.end.to_string().len());

        let mut text = String::new();
        for (start, labels) in drawn.clone().step_by(line).zip(labels.chunks(line)) {
            let _ = write!(text, "\n{start:margin$} |");
            text.extend(labels.iter().map(|label| format!(" {label:>width$}")));
        }
        if drawn.end < span.end {
            let _ = write!(text, "\n{:margin$} | and so on", drawn.end);
        }
        text + "\n(each position has its element's row-major number, . for none, or * for several)"
    }

    /// What lies at each of the span's first positions. It adds one dimension at a time, so it is quick for any size.
    fn cells(&self) -> [Cell; CELLS] {
        let mut cells = [Cell::Gap; CELLS];
        cells[0] = Cell::One(0);
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            let mut next = [Cell::Gap; CELLS];
            for (at, cell) in cells.into_iter().enumerate().filter(|&(_, cell)| cell != Cell::Gap) {
                let targets = (0..size.min(CELLS)).map(|step| (step, at + step.saturating_mul(stride.unsigned_abs())));
                for (step, target) in targets.take_while(|&(_, target)| target < CELLS) {
                    let index = if stride < 0 { size - 1 - step } else { step };
                    next[target] = match (next[target], cell) {
                        (Cell::Gap, Cell::One(number)) => Cell::One(number * size + index),
                        _ => Cell::Several,
                    };
                }
            }
            cells = next;
        }
        cells
    }
}
