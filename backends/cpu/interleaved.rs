//! The loops of the maths functions, which interleave several elements to hide latency.
//!
//! Each step of such a function waits for the one before, and a processor cannot look far enough ahead to overlap one
//! element with the next. So the steps of [`WAYS`] elements take turns in the code, and the compiler vectorises that.

use std::{marker::PhantomData, mem::MaybeUninit, slice};

use super::{
    primitives::Kernel,
    simd::Isa,
    vector::{Lane, Vector},
};
use crate::{
    base::{dtype::DType, numerics::Number},
    ir::{
        Primitive,
        maths::{Code, Visitor, Word},
    },
};

const WAYS: usize = 4;

/// The elements per way in one block: enough to fill the widest vector.
const LANES: usize = 16;

type Block<T> = [[T; LANES]; WAYS];

/// Calls `kernel` on the whole blocks of results and operands, and then on a last block that is padded.
///
/// # Safety
/// The contract of a [`Kernel`] with two operands of `T`.
#[inline(always)]
unsafe fn in_blocks<T: Number>(
    out: *mut u8,
    operands: [*mut u8; 2],
    len: usize,
    kernel: impl Fn(&mut [Block<MaybeUninit<T>>], &[Block<T>], &[Block<T>]),
) {
    let (out, operands) = (out.cast::<T>(), operands.map(<*mut u8>::cast::<T>));
    let (blocks, rest) = (len / (WAYS * LANES), len % (WAYS * LANES));
    // SAFETY: the caller's promise, and the kernel writes all of a block.
    unsafe {
        let [a, b] = operands.map(|operand| slice::from_raw_parts(operand.cast(), blocks));
        kernel(slice::from_raw_parts_mut(out.cast(), blocks), a, b);
        if rest > 0 {
            // The padding is a real element, which is as likely as any to allow a shortcut.
            let [a, b] = operands.map(|operand| {
                let mut padded = [[operand.add(len - 1).read(); LANES]; WAYS];
                operand.add(len - rest).copy_to_nonoverlapping(padded.as_mut_ptr().cast(), rest);
                [padded]
            });
            let mut results = [[[MaybeUninit::uninit(); LANES]; WAYS]];
            kernel(&mut results, &a, &b);
            out.add(len - rest).copy_from_nonoverlapping(results.as_ptr().cast(), rest);
        }
    }
}

/// Several independent words, whose steps through a function are interleaved.
#[derive(Clone, Copy)]
struct Ways<W>([W; WAYS]);

impl<W: Word> Word for Ways<W> {
    const BITS: u32 = W::BITS;
    const SET: u64 = W::SET;

    #[inline(always)]
    fn constant(self, bits: u64) -> Self {
        Self([self.0[0].constant(bits); WAYS])
    }

    #[inline(always)]
    fn apply(self, primitive: Primitive, Self([e, f, g, h]): Self) -> Self {
        let [a, b, c, d] = self.0;
        Self([a.apply(primitive, e), b.apply(primitive, f), c.apply(primitive, g), d.apply(primitive, h)])
    }

    #[inline(always)]
    fn select(self, Self(set): Self, Self(clear): Self) -> Self {
        let [a, b, c, d] = self.0;
        Self([
            a.select(set[0], clear[0]),
            b.select(set[1], clear[1]),
            c.select(set[2], clear[2]),
            d.select(set[3], clear[3]),
        ])
    }

    #[inline(always)]
    fn pick(self, table: &[u64]) -> Self {
        let [a, b, c, d] = self.0;
        Self([a.pick(table), b.pick(table), c.pick(table), d.pick(table)])
    }

    #[inline(always)]
    fn is_known_clear(self) -> bool {
        let [a, b, c, d] = self.0;
        a.apply(Primitive::Or, b).apply(Primitive::Or, c.apply(Primitive::Or, d)).is_known_clear()
    }
}

/// Makes the [`Kernel`] of a maths function in f32 or f64. A NaN comes out canonical.
pub(super) struct MathsKernel<I>(pub DType, pub PhantomData<I>);

impl<I: Isa> Visitor for MathsKernel<I> {
    type Output = Kernel;

    fn visit<C: Code>(self) -> Kernel {
        if self.0 == DType::F32 { maths::<I, C, f32, I::Word> } else { maths::<I, C, f64, u64> }
    }
}

/// # Safety
/// The contract of a [`Kernel`].
unsafe fn maths<I: Isa, C: Code, T: Lane, W: Word>(out: *mut u8, [a, b, ..]: [*mut u8; 4], len: usize) {
    #[inline(always)]
    fn each<C: Code, T: Lane, V: Vector<T>, W: Word>(out: &mut Block<MaybeUninit<T>>, a: &Block<T>, b: &Block<T>) {
        let width = size_of::<W>() / size_of::<T>();
        for lane in (0..LANES / width).map(|at| at * width) {
            // SAFETY: a word is the bits of `width` elements, which lie inside the way. A wider one is a vector's size.
            unsafe {
                let word = |way: &[T; LANES]| way.as_ptr().add(lane).cast::<W>().read_unaligned();
                let ways = |x: &Block<T>| Ways([word(&x[0]), word(&x[1]), word(&x[2]), word(&x[3])]);
                for (out, result) in out.iter_mut().zip(&C::of([ways(a), ways(b)]).0) {
                    let (out, result) =
                        (out.as_mut_ptr().add(lane).cast::<T>(), std::ptr::from_ref(result).cast::<T>());
                    if width == 1 {
                        out.write(result.read().canonical())
                    } else {
                        V::load(result).canonical().store(out)
                    }
                }
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        in_blocks::<T>(out, [a, b], len, |out, a, b| {
            I::run(
                #[inline(always)]
                move || {
                    for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
                        each::<C, T, I::Vector<T>, W>(out, a, b);
                    }
                },
            )
        })
    }
}
