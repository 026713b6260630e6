//! The kernels of the sparse products that are no plain weighted sum: those that multiply their terms or take the greatest or the
//! least, and those whose entries have no values.

use super::kernels::{Choice, Strip};
use crate::{
    backends::cpu::{
        simd::{Baseline, Isa},
        stored::Stored,
        totals::{Combine, Greatest, Least, Product, Sum},
        vector::Vector,
    },
    base::{numerics::BLOCK, seam::seam},
    ir::Primitive,
};

/// The function that chooses the kernel for the next columns, as [`choose`](super::kernels::choose) does.
pub(super) fn chooser<I: Isa, S: Stored>(combine: Primitive) -> fn([usize; 2], [isize; 2]) -> Choice<S::Number> {
    match combine {
        Primitive::Add => choose::<I, S, Sum>,
        Primitive::Mul => choose::<I, S, Product>,
        Primitive::Min => choose::<I, S, Least>,
        _ => choose::<I, S, Greatest>,
    }
}

fn choose<I: Isa, S: Stored, C: Combine>([left, all]: [usize; 2], [_, column_stride]: [isize; 2]) -> Choice<S::Number> {
    let lanes = I::Vector::<S::Number>::LANES;
    let (kernel, width): (unsafe fn(&Strip<'_, _>), _) = match left / lanes {
        _ if column_stride != 1 || all < lanes => (fold::<Baseline, S, C, [S::Number; 1], 1>, 1),
        4.. => (fold::<I, S, C, I::Vector<S::Number>, 4>, 4 * lanes),
        _ => (fold::<I, S, C, I::Vector<S::Number>, 1>, lanes),
    };
    Choice { kernel, width, step: lanes.min(width) }
}

/// Combines `W` vectors of columns.
///
/// # Safety
/// The strip's entries, rows and columns exist, and no other thread has its pieces.
unsafe fn fold<I: Isa, S: Stored, C: Combine, V: Vector<S::Number>, const W: usize>(strip: &Strip<'_, S::Number>) {
    seam!(path(format_args!("sparse fold of {W}, in vectors: {}", V::LANES > 1)));
    I::run(
        #[inline(always)]
        move || {
            let (neutral, dense) = ([V::splat(strip.neutral); W], strip.dense.cast::<S>());
            for piece in strip.pieces.clone() {
                let ([start, end], mut total) = ([piece, piece + 1].map(|at| strip.starts[at] as usize), neutral);
                for first in (start..end).step_by(BLOCK) {
                    let mut block = neutral;
                    for at in first..end.min(first + BLOCK) {
                        let row = strip.columns.get(at).map_or(at, |&column| column as usize);
                        for (vector, own) in block.iter_mut().enumerate() {
                            // SAFETY: the caller's promise, and each entry's column was checked against the dense operand's rows.
                            let factor = unsafe {
                                S::load::<V>(dense.offset(row as isize * strip.dense_strides[0]).add(vector * V::LANES))
                            };
                            *own = C::vectors(
                                *own,
                                if let Some(&value) = strip.values.get(at) {
                                    V::splat(value).mul(factor)
                                } else {
                                    factor
                                },
                            );
                        }
                    }
                    for vector in 0..W {
                        total[vector] = C::vectors(total[vector], block[vector]);
                    }
                }
                // SAFETY: the caller's promise.
                unsafe { strip.store(piece, total) };
            }
        },
    )
}
