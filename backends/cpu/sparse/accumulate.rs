//! Combines rows by their keys, in one pass in the order of memory. Each thread takes a range of the keys.

use std::{ops::Range, slice};

use super::levels::Levels;
use crate::{
    backends::cpu::{
        Cpu,
        cache::prefetch,
        memory::{self, Shared},
        simd::{Isa, with_isa},
        totals::{self, Combine, Greatest, Least, Product, Sum},
        vector::Lane,
    },
    base::{error::Result, numerics::BLOCK, seam::seam, sync::Mutex},
    ir::{Accumulate, Primitive},
};

/// Every thread reads every key, so one more pays only for this many bytes of a row, and for this many of all rows.
const ROW_BYTES_PER_THREAD: usize = 32;
const BYTES_PER_THREAD: usize = 1 << 17;

/// A thread lists its own rows among this many at a time, and prefetches this far along that list.
const RUN: usize = 512;
const AHEAD: usize = 6;

pub(in crate::backends::cpu) fn run<T: Lane>(op: &Accumulate<'_>, cpu: &Cpu) -> Result<()> {
    let (&[size, width], count) = (op.dst.layout().shape(), op.terms.layout().shape()[0]) else {
        unreachable!("it is a matrix")
    };
    seam!(path(format_args!("accumulate, single numbers: {}", width == 1)));
    let row_bytes = width * size_of::<T>();
    let tasks = (row_bytes / ROW_BYTES_PER_THREAD)
        .min(count.saturating_mul(row_bytes) / BYTES_PER_THREAD)
        .clamp(1, cpu.pool.threads());
    let (each, neutral, mut levels) = (size.div_ceil(tasks), totals::neutral(op.combine), Vec::new());
    // Only a sum or a product of floats depends on its order.
    let is_ordered = T::IS_FLOAT && matches!(op.combine, Primitive::Add | Primitive::Mul);
    for _ in 0..size.div_ceil(each) {
        levels.push(Mutex::new(is_ordered.then(|| Levels::new(each, width, count, neutral)).transpose()?));
    }
    let own_keys = with_isa!(cpu.simd, I => match op.combine {
        Primitive::Add => own_keys::<I, T, Sum>,
        Primitive::Mul => own_keys::<I, T, Product>,
        Primitive::Min => own_keys::<I, T, Least>,
        _ => own_keys::<I, T, Greatest>,
    } as unsafe fn(_, _, Option<&mut _>));
    // SAFETY: the tasks' ranges lie apart, and within the destination.
    cpu.pool.run(levels.len(), &|task| unsafe {
        own_keys(op, task * each..size.min((task + 1) * each), levels[task].lock().as_mut())
    });
    Ok(())
}

/// # Safety
/// The keys of `own` are the destination's, and no other thread has them.
unsafe fn own_keys<I: Isa, T: Lane, C: Combine>(
    op: &Accumulate<'_>,
    own: Range<usize>,
    mut levels: Option<&mut Levels<T>>,
) {
    let (layout, Shared(dst), Shared(counts)) =
        (op.terms.layout(), memory::start::<T>(op.dst.buffer()), memory::start::<u32>(op.counts));
    let (width, pitch, neutral) = (layout.shape()[1], layout.strides()[0], totals::neutral::<T>(op.combine));
    // SAFETY: the caller's promise. Each element is given a value before it is in a slice, and an earlier op wrote the keys.
    let (totals, counts, keys) = unsafe {
        let (totals, counts) = (dst.add(own.start * width), counts.add(own.start));
        (0..own.len() * width).for_each(|at| totals.add(at).write(neutral));
        counts.write_bytes(0, own.len());
        (
            slice::from_raw_parts_mut(totals, own.len() * width),
            slice::from_raw_parts_mut(counts, own.len()),
            memory::items::<u32>(op.keys),
        )
    };
    let first_row = memory::start::<T>(op.terms.buffer()).0.wrapping_add(layout.offset());
    let row = move |at: usize| first_row.wrapping_offset(at as isize * pitch);
    I::run(
        #[inline(always)]
        move || {
            let mut counted = |key: usize, block: &mut [T]| {
                counts[key] += 1;
                if let Some(levels) = &mut levels
                    && (counts[key] as usize).is_multiple_of(BLOCK)
                {
                    levels.carry::<C>(key, counts[key] as usize, block);
                }
            };
            if width == 1 {
                for (at, key) in keys.iter().map(|&key| key as usize).enumerate() {
                    // SAFETY: there is a row for each key.
                    totals[key] = C::numbers(totals[key], unsafe { row(at).read() });
                    counted(key, slice::from_mut(&mut totals[key]));
                }
            } else {
                for first in (0..keys.len()).step_by(RUN) {
                    let (mut listed, mut len) = ([0; RUN + AHEAD], 0);
                    for (at, &key) in (first..).zip(&keys[first..keys.len().min(first + RUN)]) {
                        listed[len] = at;
                        len += usize::from((key as usize).wrapping_sub(own.start) < own.len());
                    }
                    for (&at, &later) in listed[..len].iter().zip(&listed[AHEAD..]) {
                        prefetch(row(later), (width * size_of::<T>()).min(256));
                        let key = keys[at] as usize - own.start;
                        let block = &mut totals[key * width..][..width];
                        // SAFETY: there is a packed row for each key, and nothing writes to it.
                        totals::accumulate::<T, I::Vector<T>, C>(block, unsafe {
                            slice::from_raw_parts(row(at), width)
                        });
                        counted(key, block);
                    }
                }
            }
            if let Some(levels) = levels {
                for (key, &count) in counts.iter().enumerate().filter(|&(_, &count)| count as usize >= BLOCK) {
                    levels.finish::<C>(key, count as usize, &mut totals[key * width..][..width]);
                }
            }
            totals.iter_mut().for_each(|total| *total = total.canonical());
        },
    )
}
