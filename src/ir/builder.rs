//! Builds scalar programs, by lowering each elementwise function to primitives. Expressions call it, and a new function
//! is defined here.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Formula, Function, Maths, Node, Numbers, Primitive, Program};
use crate::base::{
    dtype::{
        DType::{self, BF16, Bool, F32, F64, I32, I64, U32, U64},
        Kind,
    },
    error::{Result, bail},
    literal::{BELOW_STICKY, Literal},
};

/// An elementwise function as users know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Func {
    Add,
    Sub,
    Mul,
    Square,
    Div,
    Minimum,
    Maximum,
    /// The two steps of `clamp`. They have the values of `Maximum` and `Minimum`, and other gradients at a tie.
    AtLeast,
    AtMost,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    LogicalAnd,
    LogicalOr,
    LogicalNot,
    Neg,
    Abs,
    Sign,
    Sqrt,
    Floor,
    Ceil,
    Round,
    IsNan,
    Maths(Maths),
    Formula(Formula),
    Relu,
    /// A bool, then the values for true and for false.
    Where,
    To(DType),
    // For the library's own use.
    Canonical,
    Random,
    RowSum,
    RowMax,
    BitAnd,
    BitXor,
    ShiftRight,
    /// The same bits in another dtype of the same size.
    Reinterpret(DType),
}

impl Func {
    pub(crate) fn name(self) -> String {
        match self {
            Self::Maths(function) => function.name(),
            Self::Formula(formula) => formula.name().into(),
            _ => format!("{self:?}").to_lowercase(),
        }
    }

    pub(crate) fn compares(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}

/// Builds a [`Function`] step by step. A value is the number of its node.
#[derive(Default)]
pub(crate) struct Builder {
    inputs: smallvec::SmallVec<[DType; 8]>,
    scalars: Numbers,
    nodes: Vec<(Node, DType)>,
    /// The number of each node, so that a common subexpression is computed once.
    known: HashMap<(Node, DType), usize>,
}

impl Builder {
    pub(crate) fn dtype(&self, value: usize) -> DType {
        self.nodes[value].1
    }

    pub(super) fn step(&self, value: usize) -> &Node {
        &self.nodes[value].0
    }

    pub(crate) fn input(&mut self, dtype: DType) -> usize {
        self.inputs.push(dtype);
        self.node(Node::Input(self.inputs.len() - 1), dtype)
    }

    pub(crate) fn scalar(&mut self, bits: u64, dtype: DType) -> usize {
        self.scalars.push(bits);
        self.node(Node::Scalar(self.scalars.len() - 1), dtype)
    }

    /// Adds all of `function`, with these values as its inputs, and returns its result.
    pub(crate) fn inline(&mut self, function: &Function, inputs: &[usize]) -> usize {
        let (first_scalar, mut values) = (self.scalars.len(), Vec::new());
        self.scalars.extend(&function.scalars);
        for &(ref node, dtype) in &function.program.nodes {
            values.push(match node {
                &Node::Input(number) => inputs[number],
                Node::Scalar(number) => self.node(Node::Scalar(first_scalar + number), dtype),
                &Node::Constant(bits) => self.bits(bits, dtype),
                Node::Apply(primitive, operands) => {
                    self.node(Node::Apply(*primitive, operands.iter().map(|&at| values[at]).collect()), dtype)
                }
            });
        }
        values[values.len() - 1]
    }

    /// Checks the operands' dtypes, and applies `func`.
    pub(crate) fn apply(&mut self, func: Func, operands: &[usize]) -> Result<usize> {
        let alike = if func == Func::Where { &operands[1..] } else { operands };
        let (a, b, dtype) = (alike[0], alike[alike.len() - 1], self.dtype(alike[0]));
        if self.dtype(b) != dtype {
            bail!(
                DType,
                "the operands are {dtype} and {}, and nothing is promoted silently; cast one with `to_dtype`",
                self.dtype(b)
            );
        }
        let sign_bit = 1 << (8 * dtype.size() - 1);
        Ok(match func {
            Func::Formula(formula) => formula.lower(self, operands)?,
            Func::AtLeast => self.apply(Func::Maximum, operands)?,
            Func::AtMost => self.apply(Func::Minimum, operands)?,
            Func::Maths(Maths::Pow) if !dtype.is_float() && dtype != Bool => {
                Formula::WholePower.lower(self, operands)?
            }
            Func::Minimum | Func::Maximum if dtype.is_wide_unsigned() => {
                let choices = [self.compare(Primitive::Lt, a, b), a, b];
                let order = if func == Func::Minimum { [0, 1, 2] } else { [0, 2, 1] };
                self.primitive(Primitive::Select, &order.map(|at| choices[at]), dtype)
            }
            Func::Sign if dtype.is_wide_unsigned() => {
                let truth = self.cast(a, Bool);
                self.cast(truth, dtype)
            }
            Func::Div | Func::Sqrt | Func::Maths(_) if !dtype.is_float() => {
                bail!(DType, "`{}` takes floats, not {dtype}; cast with `to_dtype`", func.name())
            }
            Func::Sub | Func::Neg if dtype == Bool => {
                bail!(DType, "`{}` does not take bool; use `logical_not` or `ne`, or cast with `to_dtype`", func.name())
            }
            Func::Where if self.dtype(operands[0]) != Bool => bail!(
                DType,
                "the mask is {}, not bool; make one by comparing, as with `ne(0)`",
                self.dtype(operands[0])
            ),
            Func::Where => self.primitive(Primitive::Select, operands, dtype),
            Func::Add => self.arithmetic(Primitive::Add, operands),
            Func::Sub => self.arithmetic(Primitive::Sub, operands),
            Func::Mul => self.arithmetic(Primitive::Mul, operands),
            Func::Square => self.arithmetic(Primitive::Mul, &[a, a]),
            Func::Div => self.arithmetic(Primitive::Div, operands),
            Func::Minimum => self.arithmetic(Primitive::Min, operands),
            Func::Maximum => self.arithmetic(Primitive::Max, operands),
            Func::Sqrt => self.arithmetic(Primitive::Sqrt, operands),
            Func::Maths(function) => self.arithmetic(Primitive::Maths(function), operands),
            Func::Relu => {
                let zero = self.constant(0, dtype);
                let is_negative = self.compare(Primitive::Lt, a, zero);
                self.primitive(Primitive::Select, &[is_negative, zero, a], dtype)
            }
            Func::Floor | Func::Ceil | Func::Round | Func::Canonical if !dtype.is_float() => a,
            Func::Floor => self.arithmetic(Primitive::Floor, operands),
            Func::Ceil => self.arithmetic(Primitive::Ceil, operands),
            Func::Round => self.arithmetic(Primitive::Round, operands),
            Func::Canonical => self.primitive(Primitive::Canonical, operands, dtype),
            Func::Eq => self.compare(Primitive::Eq, a, b),
            Func::Lt => self.compare(Primitive::Lt, a, b),
            Func::Le => self.compare(Primitive::Le, a, b),
            Func::Gt => self.compare(Primitive::Lt, b, a),
            Func::Ge => self.compare(Primitive::Le, b, a),
            Func::Ne | Func::IsNan => self.differ(a, b),
            Func::LogicalNot => self.not(a),
            Func::LogicalAnd => {
                let both = [self.cast(a, Bool), self.cast(b, Bool)];
                self.primitive(Primitive::And, &both, Bool)
            }
            Func::LogicalOr => {
                let (a, b) = (self.cast(a, Bool), self.cast(b, Bool));
                self.primitive(Primitive::Select, &[a, a, b], Bool)
            }
            // On the bits, so that a NaN keeps its payload.
            Func::Neg if dtype.is_float() => self.with_bits(Primitive::Xor, a, sign_bit),
            Func::Abs if dtype.is_float() => self.with_bits(Primitive::And, a, sign_bit - 1),
            Func::Abs | Func::Sign if dtype == Bool => a,
            Func::Abs if dtype.kind() == Kind::Unsigned => a,
            Func::Neg => {
                let zero = self.constant(0, dtype);
                self.arithmetic(Primitive::Sub, &[zero, a])
            }
            Func::Abs => {
                let negated = self.apply(Func::Neg, operands)?;
                self.arithmetic(Primitive::Max, &[a, negated])
            }
            Func::Sign => {
                let [minus, zero, plus] = [-1, 0, 1].map(|value| self.constant(value, dtype.working()));
                let a = self.cast(a, dtype.working());
                let (below, above) = (self.compare(Primitive::Lt, a, zero), self.compare(Primitive::Lt, zero, a));
                let rest = self.primitive(Primitive::Select, &[below, minus, zero], dtype.working());
                let sign = self.primitive(Primitive::Select, &[above, plus, rest], dtype.working());
                self.cast(sign, dtype)
            }
            Func::To(to) => self.cast(a, to),
            Func::Random => self.primitive(Primitive::Random, operands, I64),
            Func::RowSum => self.arithmetic(Primitive::RowSum, operands),
            Func::RowMax => self.arithmetic(Primitive::RowMax, operands),
            Func::BitAnd => self.primitive(Primitive::And, operands, dtype),
            Func::BitXor => self.primitive(Primitive::Xor, operands, dtype),
            Func::ShiftRight => self.primitive(Primitive::ShiftRight, operands, dtype),
            Func::Reinterpret(to) => self.reinterpret(a, to),
        })
    }

    /// The function that gives `result`, without the nodes that do not lead to it.
    pub(crate) fn finish(mut self, result: usize) -> Function {
        self.nodes.truncate(result + 1);
        let program = Program { inputs: self.inputs, scalars: self.scalars.len(), nodes: self.nodes };
        Function { program: Arc::new(program.pruned()), scalars: self.scalars }
    }

    /// Adds a node, unless an equal one exists.
    fn node(&mut self, node: Node, dtype: DType) -> usize {
        *self.known.entry((node, dtype)).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    pub(crate) fn primitive(&mut self, primitive: Primitive, operands: &[usize], dtype: DType) -> usize {
        self.node(Node::Apply(primitive, operands.into()), dtype)
    }

    pub(super) fn bits(&mut self, bits: u64, dtype: DType) -> usize {
        self.node(Node::Constant(bits), dtype)
    }

    pub(crate) fn constant(&mut self, value: i128, dtype: DType) -> usize {
        self.bits(Literal::Integer(value).to_bits(dtype).expect("a constant fits its dtype"), dtype)
    }

    fn with_bits(&mut self, primitive: Primitive, value: usize, bits: u64) -> usize {
        let dtype = self.dtype(value);
        let bits = self.bits(bits, dtype);
        self.primitive(primitive, &[value, bits], dtype)
    }

    /// The same bits in another dtype of the same size.
    pub(super) fn reinterpret(&mut self, value: usize, to: DType) -> usize {
        let bits = match &self.nodes[value].0 {
            Node::Apply(Primitive::And, operands) if operands[0] == operands[1] => operands[0],
            _ => value,
        };
        if self.dtype(bits) == to { bits } else { self.primitive(Primitive::And, &[bits, bits], to) }
    }

    /// `value` in its working dtype, for a use to which the bits of a NaN do not matter.
    fn working(&mut self, value: usize) -> usize {
        match &self.nodes[value] {
            (Node::Apply(Primitive::Canonical, operands), _) => operands[0],
            &(_, dtype) if dtype.is_wide_unsigned() => self.reinterpret(value, dtype.working()),
            &(_, dtype) if dtype != dtype.working() => self.primitive(Primitive::Cast, &[value], dtype.working()),
            _ => value,
        }
    }

    /// Computes in the working dtype, then rounds or wraps to the operands' own.
    fn arithmetic(&mut self, primitive: Primitive, operands: &[usize]) -> usize {
        let dtype = self.dtype(operands[0]);
        let operands: smallvec::SmallVec<[_; 4]> = operands.iter().map(|&operand| self.working(operand)).collect();
        let result = self.primitive(primitive, &operands, dtype.working());
        if matches!(dtype, F32 | F64) {
            self.primitive(Primitive::Canonical, &[result], dtype)
        } else {
            self.cast(result, dtype)
        }
    }

    fn compare(&mut self, primitive: Primitive, a: usize, b: usize) -> usize {
        let (dtype, mut operands) = (self.dtype(a), [self.working(a), self.working(b)]);
        if dtype.is_wide_unsigned() && primitive != Primitive::Eq {
            // With the top bit flipped, the signed order is the unsigned one.
            operands = operands.map(|operand| self.with_bits(Primitive::Xor, operand, 1 << (dtype.bits() - 1)));
        }
        self.primitive(primitive, &operands, Bool)
    }

    fn differ(&mut self, a: usize, b: usize) -> usize {
        let equal = self.compare(Primitive::Eq, a, b);
        self.not(equal)
    }

    fn not(&mut self, value: usize) -> usize {
        let truth = self.cast(value, Bool);
        self.with_bits(Primitive::Xor, truth, 1)
    }

    /// Routes each cast through those that backends have, without rounding twice.
    pub(super) fn cast(&mut self, value: usize, to: DType) -> usize {
        if self.dtype(value) == to {
            return value;
        }
        if let Some(result) = self.cast_wide_unsigned(value, to) {
            return result;
        }
        let (is_narrow, value) = (self.dtype(value).is_narrow(), self.working(value));
        let via = match (self.dtype(value), to) {
            (from, _) if from == to => return value,
            (from, Bool) => {
                let zero = self.constant(0, from);
                return self.differ(value, zero);
            }
            (I32, I64 | F32) | (I64, I32 | F32 | F64) | (F32, I32 | F64) | (F64, I64 | F32) => {
                return self.primitive(Primitive::Cast, &[value], to);
            }
            (from, _) if from == to.working() => return self.primitive(Primitive::Cast, &[value], to),
            (F64, _) if to.is_narrow() && to.is_float() => {
                let odd = self.round_to_odd(value, BELOW_STICKY);
                self.cast(odd, F32)
            }
            (I64, BF16) => {
                // An integer that f64 cannot hold is first rounded to odd, at a place that makes it fit.
                let [lowest, highest] = [-1 << 53, 1 << 53].map(|bound| self.constant(bound, I64));
                let within = [self.compare(Primitive::Le, lowest, value), self.compare(Primitive::Le, value, highest)];
                let (fits, odd) =
                    (self.primitive(Primitive::And, &within, Bool), self.round_to_odd(value, (1 << 11) - 1));
                let exact = self.primitive(Primitive::Select, &[fits, value, odd], I64);
                self.cast(exact, F64)
            }
            (I32, BF16) if !is_narrow => self.cast(value, F64),
            // An integer that f32 cannot hold overflows f16 either way.
            (_, _) if to.is_narrow() && to.is_float() => self.cast(value, F32),
            (F32, _) if to.working() == I32 => self.saturate(value, I32, to),
            (F64, _) if to.working() == I32 => self.saturate(value, I64, to),
            (F32, _) => self.cast(value, F64),
            (I32, _) => self.cast(value, I64),
            _ => self.cast(value, I32),
        };
        self.cast(via, to)
    }

    /// The casts from and to u32 and u64, except those that only drop high bits of one.
    fn cast_wide_unsigned(&mut self, value: usize, to: DType) -> Option<usize> {
        let (from, top) = (self.dtype(value), 1 << 63);
        Some(match (from, to) {
            (U32, _) if to.is_float() || to.size() == 8 => {
                let signed = self.reinterpret(value, I32);
                let extended = self.cast(signed, I64);
                let exact = self.with_bits(Primitive::And, extended, u32::MAX.into());
                self.cast(exact, to)
            }
            // A value that i64 cannot hold is halved first. Its lost bit is kept in the last place, where it breaks a tie.
            (U64, _) if to.is_float() => {
                let (signed, [zero, one]) = (self.working(value), [0, 1].map(|number| self.constant(number, I64)));
                let (is_large, odd) = (self.compare(Primitive::Lt, signed, zero), self.round_to_odd(signed, 1));
                let half = self.primitive(Primitive::ShiftRight, &[odd, one], I64);
                let fitting = self.primitive(Primitive::Select, &[is_large, half, signed], I64);
                let rounded = self.cast(fitting, to);
                let doubled = self.arithmetic(Primitive::Add, &[rounded, rounded]);
                self.primitive(Primitive::Select, &[is_large, doubled, rounded], to)
            }
            (_, U32) if from.is_float() => {
                let saturated = self.saturate(value, I64, U32);
                self.cast(saturated, U32)
            }
            (_, U64) if from.is_float() => {
                let (exact, bound, zero) = (self.cast(value, F64), self.constant(top, F64), self.constant(0, I64));
                let (is_large, excess) =
                    (self.compare(Primitive::Le, bound, exact), self.arithmetic(Primitive::Sub, &[exact, bound]));
                let fitting = self.primitive(Primitive::Select, &[is_large, excess, exact], F64);
                let whole = self.cast(fitting, I64);
                let choices = [
                    is_large,
                    self.with_bits(Primitive::Xor, whole, top as u64),
                    self.arithmetic(Primitive::Max, &[whole, zero]),
                ];
                let signed = self.primitive(Primitive::Select, &choices, I64);
                self.reinterpret(signed, U64)
            }
            (_, U32 | U64) => {
                let signed = self.cast(value, to.working());
                self.reinterpret(signed, to)
            }
            _ => return None,
        })
    }

    /// Clears the `dropped` low bits of an i64 or an f64, and sets the bit above them if any was set.
    fn round_to_odd(&mut self, value: usize, dropped: u64) -> usize {
        let (dtype, sticky) = (self.dtype(value), dropped + 1);
        let (bits, zero) = (self.primitive(Primitive::And, &[value, value], I64), self.constant(0, I64));
        let [low, high] =
            [dropped | sticky, !(dropped | sticky)].map(|mask| self.with_bits(Primitive::And, bits, mask));
        let (is_even, odd) = (self.compare(Primitive::Eq, low, zero), self.with_bits(Primitive::Xor, high, sticky));
        let rounded = self.primitive(Primitive::Select, &[is_even, high, odd], I64);
        self.primitive(Primitive::And, &[rounded, rounded], dtype)
    }

    /// A float as a `wide` integer that lies within the range of `narrow`.
    fn saturate(&mut self, value: usize, wide: DType, narrow: DType) -> usize {
        let (lowest, highest) = narrow.range();
        let (value, lowest, highest) =
            (self.cast(value, wide), self.constant(lowest, wide), self.constant(highest, wide));
        let raised = self.primitive(Primitive::Max, &[value, lowest], wide);
        self.primitive(Primitive::Min, &[raised, highest], wide)
    }
}
