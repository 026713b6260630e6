//! Turns each function into a program of the scalar language.

use std::{
    cell::RefCell,
    sync::{Arc, OnceLock},
};

use super::{Code, Maths, Visitor, Word};
use crate::base::process::PerProcess;
use crate::{
    base::dtype::DType,
    ir::{Builder, Primitive, Program},
};

/// A node of a program that is being traced. Floats are held as integers there: only the primitives applied to a value
/// tell which it is.
#[derive(Clone, Copy)]
struct Traced<'a, const BITS: u32> {
    builder: &'a RefCell<Builder>,
    node: usize,
}

impl<const BITS: u32> Traced<'_, BITS> {
    const DTYPE: DType = if BITS == 32 { DType::I32 } else { DType::I64 };

    fn dtype(self) -> DType {
        self.builder.borrow().dtype(self.node)
    }
}

// None of these is inlined, since the functions call them hundreds of times.
impl<const BITS: u32> Word for Traced<'_, BITS> {
    const BITS: u32 = BITS;

    #[inline(never)]
    fn constant(self, bits: u64) -> Self {
        let dtype = self.dtype();
        Self { node: self.builder.borrow_mut().bits(bits & u64::MAX >> (64 - BITS), dtype), ..self }
    }

    #[inline(never)]
    fn apply(self, primitive: Primitive, other: Self) -> Self {
        let dtype = if matches!(primitive, Primitive::Eq | Primitive::Lt) { DType::Bool } else { self.dtype() };
        Self { node: self.builder.borrow_mut().primitive(primitive, &[self.node, other.node], dtype), ..self }
    }

    #[inline(never)]
    fn select(self, if_set: Self, if_clear: Self) -> Self {
        let operands = [self.node, if_set.node, if_clear.node];
        Self { node: self.builder.borrow_mut().primitive(Primitive::Select, &operands, Self::DTYPE), ..self }
    }
}

/// Traces a function that has this many operands.
struct Tracer<const BITS: u32>(usize);

impl<const BITS: u32> Visitor for Tracer<BITS> {
    type Output = Arc<Program>;

    fn visit<C: Code>(self) -> Arc<Program> {
        let builder = RefCell::<Builder>::default();
        let input = |_| Traced::<BITS> { builder: &builder, node: builder.borrow_mut().input(Traced::<BITS>::DTYPE) };
        let inputs: Vec<_> = (0..self.0).map(input).collect();
        let result = C::of([inputs[0], inputs[self.0 - 1]]).node;
        builder.into_inner().finish(result).program
    }
}

impl Maths {
    /// The function's traced program, over the bits of an f32 or an f64.
    pub(crate) fn program(self, dtype: DType) -> &'static Program {
        static PROGRAMS: PerProcess<[[OnceLock<Arc<Program>>; 2]; Maths::ALL.len()]> =
            PerProcess::new(Default::default);
        let [single, double] = &PROGRAMS.get()[self as usize];
        match dtype {
            DType::F32 => single.get_or_init(|| self.visit(Tracer::<32>(self.operands()))),
            _ => double.get_or_init(|| self.visit(Tracer::<64>(self.operands()))),
        }
    }
}
