//! Lazy elementwise expressions, and the reductions that they feed. Every elementwise op of a tensor is one of these.
//!
//! An expression is a `graph` of terms. To run it, `compile` lists the terms, `lower` turns that list into a program of
//! the IR or finds it in its cache, and the device gets one op for each part of that program.

mod bits;
mod compile;
mod graph;
mod lower;
mod operators;
mod reduce;
mod rows;
mod scalar;
mod scan;
mod softmax;
mod squares;
mod statistics;

use std::{collections::hash_map::Entry, fmt, sync::Arc};

pub use self::scalar::{Scalar, ScalarValue};
pub(crate) use self::{
    graph::{Tag, Term},
    reduce::{Across, Reduction, widen_and_finish},
    scan::scanned_in,
    statistics::summed,
};
use crate::{
    base::{
        dtype::{DType, Element},
        error::Result,
        layout::Layout,
        literal::{self, Literal},
    },
    ir::{Func, Numbers, Variable},
    observe::call::named,
    tensor::Tensor,
};

/// Elementwise work that has not run yet. Building one cannot fail.
///
/// The operators `+ - * /` on tensors build one, and so does [`Tensor::expr`]. [`eval`](Self::eval),
/// [`Tensor::assign`] or a reduction then checks it and runs it as one kernel, with no temporary. An expression that
/// is too large for one kernel is split into several. Every step still rounds to its dtype, so the bits are those of
/// the same steps run one at a time.
///
/// ```
/// use lockstride::{Backend, DType, Device, Tensor};
///
/// let device = Device::new(Backend::Cpu)?;
/// let x = Tensor::arange(6, DType::F32, &device)?.view([2, 3])?;
/// let y = Tensor::from_slice(&[1f32, 10., 100.], 3, &device)?;
///
/// let inner_products = (&x * &y).sum(1, false)?;
/// assert_eq!(inner_products.to_vec::<f32>()?, [210., 543.]);
///
/// x.assign((&x * 2.0 + &y).minimum(50))?;
/// assert_eq!(x.to_vec::<f32>()?, [1., 12., 50., 7., 18., 50.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
///
/// Tensors broadcast, must have one dtype where they are combined, and are read when the expression runs. A Rust number
/// takes the dtype of the other operand, and is an error if an integer dtype cannot hold it exactly. But a comparison takes
/// any whole number, and f16 and bf16 take a number at f32 if it is out of their range.
///
/// An expression may have any size, and a clone shares its terms, so a part that is used twice is computed once. One
/// that is too large for a kernel, such as one that reads over 6 different views, runs as several, with temporaries
/// between them and with the same bits.
#[derive(Clone)]
#[must_use = "an expression does nothing until it is evaluated, assigned or reduced"]
pub struct Expr {
    root: Arc<Term>,
}

impl Expr {
    /// Runs the expression into a new tensor.
    ///
    /// The result has no gaps, and its dimensions lie in memory in the order of the first tensor that
    /// is not broadcast.
    ///
    /// # Errors
    /// If shapes do not broadcast, if dtypes or devices differ, or if memory runs out.
    pub fn eval(self) -> Result<Tensor> {
        named("eval", || {
            let compiled = self.compile(None)?;
            compiled.produce(compiled.natural_layout()?, compiled.device()?)
        })
    }

    /// The lazy form of [`Tensor::to_dtype`]. On a Rust number, it only fixes the number's dtype.
    pub fn to_dtype(self, dtype: DType) -> Self {
        self.apply(Func::To(dtype), [])
    }

    /// The lazy form of [`Tensor::where_cond`].
    pub fn where_cond(self, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self {
        self.apply(Func::Where, [if_true.into(), if_false.into()])
    }

    /// The values as a new contiguous tensor.
    pub(crate) fn packed(&self) -> Result<Tensor> {
        let compiled = self.compile(None)?;
        compiled.produce(Layout::of(&compiled.shape)?, compiled.device()?)
    }

    pub(crate) fn as_tensor(&self) -> Option<&Tensor> {
        if let Term::Tensor(tensor, _) = self.term() { Some(tensor) } else { None }
    }

    /// The tensor itself if the expression is a bare tensor, and otherwise its evaluated result.
    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        self.as_tensor().map(Tensor::alias).map_or_else(|| self.clone().eval(), Ok)
    }

    /// The same expression, with each distinct view replaced by what `replace` returns for it.
    pub(crate) fn map_views(self, replace: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let mut known = foldhash::HashMap::default();
        self.fold(|expr, operands: &[Self]| match expr.term() {
            Term::Tensor(tensor, _) => match known.entry((tensor.buffer().identity(), tensor.layout())) {
                Entry::Occupied(found) => Ok(Self::clone(found.get())),
                Entry::Vacant(place) => Ok(place.insert(replace(tensor)?.into()).clone()),
            },
            &Term::Apply(func, _) => Ok(Self::of(Term::Apply(func, operands.into()))),
            _ => Ok(expr.clone()),
        })
    }

    pub(crate) fn apply<const N: usize>(self, func: Func, others: [Self; N]) -> Self {
        let mut operands = smallvec::SmallVec::new();
        operands.push(self);
        others.into_iter().for_each(|other| operands.push(other));
        Self::of(Term::Apply(func, operands))
    }

    /// A constant with exactly the bits and the dtype of `value`.
    pub(crate) fn element<T: Element>(value: T) -> Self {
        Self::of(Term::Element(literal::bits_of(T::bytes(&[value])), T::DTYPE))
    }

    /// Each element's position in `layout`, as an i64.
    pub(crate) fn position(layout: Layout) -> Self {
        Self::of(Term::Position(layout))
    }

    pub(crate) fn argument(dtype: DType) -> Self {
        Self::of(Term::Argument(dtype))
    }

    pub(crate) fn literal(literal: Literal) -> Self {
        Self::of(Term::Literal(literal))
    }

    pub(crate) fn variable(variable: Variable) -> Self {
        Self::of(Term::Variable(variable))
    }

    /// The value, if the expression is a bare Rust number.
    pub(crate) fn as_literal(&self) -> Option<Literal> {
        if let Term::Literal(literal) = self.term() { Some(*literal) } else { None }
    }

    /// Whether the expression is a bare Rust number or [`Scalar`].
    pub(crate) fn is_number(&self) -> bool {
        matches!(self.term(), Term::Literal(_) | Term::Variable(_))
    }

    /// Whether the expression chooses between two bare numbers.
    fn is_choice(&self) -> bool {
        self.dtype_of_choice().is_some()
    }

    /// If the expression chooses between two bare numbers, its dtype where nothing else tells it.
    fn dtype_of_choice(&self) -> Option<DType> {
        let Term::Apply(Func::Where, operands) = self.term() else { return None };
        let is_float = |number: &Self| match number.term() {
            Term::Literal(literal) => Some(matches!(literal, Literal::Float(_))),
            Term::Variable(variable) => Some(matches!(variable.get(), Literal::Float(_))),
            _ => None,
        };
        Some(if is_float(&operands[1])? | is_float(&operands[2])? { DType::F32 } else { DType::I64 })
    }

    /// Converts a bare number to `dtype`, as the scalar argument of an op.
    pub(crate) fn as_number(&self, dtype: DType) -> Result<Numbers> {
        Ok(self.compile(Some(dtype))?.function.scalars)
    }
}

impl From<Tensor> for Expr {
    fn from(tensor: Tensor) -> Self {
        Self::of(Term::Tensor(tensor, None))
    }
}

impl From<&Tensor> for Expr {
    fn from(tensor: &Tensor) -> Self {
        tensor.alias().into()
    }
}

impl From<&Self> for Expr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

/// Shows the steps in postfix order. A shared part appears once.
impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut steps = f.debug_tuple("Expr");
        let _ = self.fold(|expr, _: &[()]| {
            steps.field(&format_args!("{}", expr.term()));
            Ok(())
        });
        steps.finish()
    }
}
