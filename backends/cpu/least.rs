//! Finds the least keys of each row in one pass, which passes over every key that is no less than the worst of those kept.

use super::{
    Cpu,
    memory::{self, Shared},
    strided::Reader,
};
use crate::{base::numerics::Number, ir::Least, plan::Nest};

/// How many keys are computed at a time, and how many of them are compared with the bound together.
const RUN: usize = 2048;
const GROUP: usize = 32;

pub(super) fn run<T: Number + Ord>(op: &Least<'_>, cpu: &Cpu) {
    let (nest, [len, wanted], dst) =
        (Nest::in_row_major_order(op.keys), op.sizes(), memory::start::<i64>(op.dst.buffer()));
    cpu.pool.share(op.dst.layout().numel() / wanted, len, &|rows| {
        let (mut reader, Shared(dst)) = (Reader::new(op.keys, RUN.min(len), cpu.simd), { dst });
        let mut kept = Vec::<(T, u32)>::with_capacity(2 * wanted + GROUP);
        for row in rows {
            let mut bound = None;
            for first in (0..len).step_by(RUN) {
                // SAFETY: the run lies inside the sources, which nothing writes, and the keys are `T`s.
                let keys: &[T] = unsafe {
                    reader.read(&nest.outer, nest.start, row * len + first..row * len + len.min(first + RUN))
                };
                for (first, group) in (first as u32..).step_by(GROUP).zip(keys.chunks(GROUP)) {
                    if bound.is_some_and(|bound| !group.iter().fold(false, |any, &key| any | (key < bound))) {
                        continue;
                    }
                    kept.extend(
                        group.iter().copied().zip(first..).filter(|&(key, _)| bound.is_none_or(|bound| key < bound)),
                    );
                    if kept.len() >= 2 * wanted {
                        bound = Some(kept.select_nth_unstable(wanted - 1).1.0);
                        kept.truncate(wanted);
                    }
                }
            }
            kept.sort_unstable();
            for (at, (_, index)) in (row * wanted..).zip(kept.drain(..).take(wanted)) {
                // SAFETY: this row of the destination is this task's alone.
                unsafe { dst.add(at).write(index.into()) };
            }
        }
    });
}
