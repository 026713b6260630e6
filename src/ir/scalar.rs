//! The scalar language: straight-line programs of a few primitives, which every backend has.
//!
//! Values are bit patterns. Arithmetic exists for the [working](DType::working) dtypes alone, and
//! [`Builder`](super::Builder) lowers everything else to it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Maths, Numbers};
use crate::base::{dtype::DType, literal::Literal, process::PerProcess};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Primitive {
    // In a working dtype. A NaN result has unspecified bits until `Canonical`.
    Add,
    Sub,
    Mul,
    Min,
    Max,
    // As above, but only for floats.
    Div,
    Sqrt,
    Floor,
    Ceil,
    Round,
    Canonical,
    /// A transcendental function. Backends get its steps from [`maths`](super::maths).
    Maths(Maths),
    // From a working dtype to bool.
    Eq,
    Lt,
    Le,
    // On the bits of any dtype.
    And,
    Or,
    Xor,
    Select,
    /// Logical shifts of an i32 or i64. The count is taken modulo the number of bits.
    ShiftLeft,
    ShiftRight,
    /// A conversion to the node's dtype, for the pairs that [`Builder`](super::Builder) uses. A NaN comes out
    /// canonical.
    Cast,
    /// [`random_below`](crate::base::numerics::random_below), on four i64s.
    Random,
    /// A wgpu device's own `fma`, whether or not that rounds once. Only the self-test that finds out uses it.
    #[cfg_attr(not(feature = "wgpu"), allow(dead_code))]
    NativeFma,
    /// The sum or the maximum of a value over its whole row. Only the formula of [`Op::Rows`](super::Op::Rows) has them.
    RowSum,
    RowMax,
    /// Unguarded arithmetic on the bits of floats, which only the program of a `Maths` function has. It is exactly rounded if the operands and the result are normal or
    /// 0.
    QuickAdd,
    QuickMul,
    QuickDiv,
}

impl Primitive {
    /// The neutral element of `Add`, `Mul`, `Min` or `Max` in a working dtype.
    pub(crate) fn neutral(self, dtype: DType) -> Literal {
        match self {
            Self::Add => Literal::Integer(0),
            Self::Mul => Literal::Integer(1),
            Self::Min if dtype.is_float() => Literal::Float(f64::INFINITY),
            Self::Min => Literal::Integer(dtype.range().1),
            _ if dtype.is_float() => Literal::Float(f64::NEG_INFINITY),
            _ => Literal::Integer(dtype.range().0),
        }
    }

    pub(crate) fn neutral_bits(self, dtype: DType) -> u64 {
        self.neutral(dtype).to_bits(dtype).expect("it is a value of the dtype")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Input(usize),
    /// A value that is passed at run time, so that changing it needs no compilation.
    Scalar(usize),
    Constant(u64),
    /// A primitive applied to earlier nodes.
    Apply(Primitive, SmallVec<[usize; 4]>),
}

/// A straight-line program. The last node is the result, which depends on every other node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub inputs: SmallVec<[DType; 8]>,
    pub scalars: usize,
    pub nodes: Vec<(Node, DType)>,
}

impl Program {
    pub(crate) fn result(&self) -> DType {
        self.nodes[self.nodes.len() - 1].1
    }

    /// The same program, without the nodes that do not lead to its last.
    pub(super) fn pruned(self) -> Self {
        let mut needed = vec![false; self.nodes.len()];
        needed[self.nodes.len() - 1] = true;
        for (at, (node, _)) in self.nodes.iter().enumerate().rev() {
            if let (true, Node::Apply(_, operands)) = (needed[at], node) {
                operands.iter().for_each(|&operand| needed[operand] = true);
            }
        }
        let (mut nodes, mut renumbered) = (Vec::new(), Vec::new());
        for ((mut node, dtype), needed) in self.nodes.into_iter().zip(needed) {
            renumbered.push(nodes.len());
            if let Node::Apply(_, operands) = &mut node {
                operands.iter_mut().for_each(|operand| *operand = renumbered[*operand]);
            }
            nodes.extend(needed.then_some((node, dtype)));
        }
        Self { nodes, ..self }
    }

    /// Each use of a maths function, with its dtype.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (Maths, DType)> {
        self.nodes.iter().filter_map(|(node, dtype)| match node {
            Node::Apply(Primitive::Maths(function), _) => Some((*function, *dtype)),
            _ => None,
        })
    }

    /// The number of its nodes, including those of the maths functions that it calls.
    pub(crate) fn steps(&self) -> usize {
        self.nodes.len() + self.calls().map(|(function, dtype)| function.program(dtype).nodes.len()).sum::<usize>()
    }
}

/// A program with the values of its scalars.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub program: Arc<Program>,
    pub scalars: Numbers,
}

impl Function {
    /// The identity function. One instance per dtype is shared, because the plan cache knows a program by its address.
    pub(crate) fn identity(dtype: DType) -> &'static Self {
        static ALL: PerProcess<Vec<Function>> = PerProcess::new(|| {
            let program =
                |dtype| Program { inputs: [dtype][..].into(), scalars: 0, nodes: vec![(Node::Input(0), dtype)] };
            let function = |&dtype| Function { program: Arc::new(program(dtype)), scalars: Numbers::default() };
            DType::ALL.iter().map(function).collect()
        });
        &ALL.get()[dtype as usize]
    }
}
