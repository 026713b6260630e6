//! Lazy elementwise expressions, and the reductions that they feed.

mod bits;
mod compile;
mod operators;
mod reduce;
mod scan;
mod softmax;
mod statistics;

use std::{fmt, sync::Arc};

pub(crate) use self::{
    reduce::{Reduction, widen_and_finish},
    statistics::summed,
};
use crate::{
    base::{
        dtype::{DType, Element},
        error::Result,
        layout::Layout,
        literal::{self, Literal},
    },
    ir::Func,
    observe::call::named,
    tensor::Tensor,
};

/// Beyond this, an expression only remembers that it is too long.
const MAX_TOKENS: usize = 4096;

/// Elementwise work that has not run yet. Building one cannot fail.
///
/// The operators `+ - * /` on tensors build one, and so does [`Tensor::expr`]. [`eval`](Self::eval),
/// [`Tensor::assign`] or a reduction then checks it and runs it as one kernel, with no temporary. Every
/// step still rounds to its dtype, so the bits are those of the same steps run one at a time.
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
/// Tensors broadcast, must share one dtype where they meet, and are read when the expression runs. A
/// Rust number takes the dtype of what it meets, and is an error if an integer dtype cannot hold it
/// exactly. One expression reads at most 6 different views and 32 numbers, calls at most 16 functions such as `exp`, and has at most 4,096 operands
/// and operators, where a cloned part counts again.
#[derive(Clone)]
#[must_use = "an expression does nothing until it is evaluated, assigned or reduced"]
pub struct Expr {
    /// In postfix order, so that neither running nor dropping it recurses.
    tokens: Vec<Token>,
}

#[derive(Clone)]
enum Token {
    Tensor(Arc<Tensor>),
    Position(Arc<Layout>),
    /// Numbers are shared, so that a cloned part of an expression is still computed once.
    Literal(Arc<Literal>),
    Element(Arc<u64>, DType),
    /// The input of a function that is applied to each result of a reduction.
    Argument(DType),
    /// With its number of operands.
    Apply(Func, usize),
    TooLong,
}

impl Expr {
    /// Runs the expression into a new tensor.
    ///
    /// The result has no gaps, and its dimensions lie in memory in the order of the first tensor that
    /// is not broadcast.
    ///
    /// # Errors
    /// If shapes do not broadcast, dtypes or devices differ, or the expression passes a limit.
    pub fn eval(self) -> Result<Tensor> {
        named("eval", || {
            let compiled = self.compile(None)?;
            compiled.produce(compiled.natural_layout()?, compiled.device()?)
        })
    }

    /// The lazy form of [`Tensor::to_dtype`]. On a Rust number, it only says which dtype that takes.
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

    /// The tensor that this is, or else that it evaluates to.
    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        if let [Token::Tensor(tensor)] = &self.tokens[..] { Ok(tensor.alias()) } else { self.eval() }
    }

    /// The same steps on what `replace` gives for each of its views.
    pub(crate) fn on_others(mut self, replace: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let mut known: Vec<[Arc<Tensor>; 2]> = Vec::new();
        for token in &mut self.tokens {
            let Token::Tensor(tensor) = token else { continue };
            let found = known.iter().find(|[old, _]| old.shares_storage(tensor) && old.layout() == tensor.layout());
            let new = found.map_or_else(|| replace(tensor).map(Arc::new), |[_, new]| Ok(Arc::clone(new)))?;
            known.push([std::mem::replace(tensor, Arc::clone(&new)), new]);
        }
        Ok(self)
    }

    pub(crate) fn apply<const N: usize>(mut self, func: Func, others: [Self; N]) -> Self {
        self.tokens.extend(others.into_iter().flat_map(|other| other.tokens));
        self.tokens.push(Token::Apply(func, N + 1));
        if self.tokens.len() > MAX_TOKENS { Self::of(Token::TooLong) } else { self }
    }

    /// Exactly these bits.
    pub(crate) fn element<T: Element>(value: T) -> Self {
        Self::of(Token::Element(Arc::new(literal::bits_of(T::bytes(&[value]))), T::DTYPE))
    }

    /// Each element's position in `layout`, as an i64.
    pub(crate) fn position(layout: Layout) -> Self {
        Self::of(Token::Position(Arc::new(layout)))
    }

    pub(crate) fn argument(dtype: DType) -> Self {
        Self::of(Token::Argument(dtype))
    }

    pub(crate) fn literal(literal: Literal) -> Self {
        Self::of(Token::Literal(Arc::new(literal)))
    }

    /// The Rust number that this is, if it is no more.
    pub(crate) fn as_literal(&self) -> Option<Literal> {
        if let [Token::Literal(literal)] = &self.tokens[..] { Some(**literal) } else { None }
    }

    fn of(token: Token) -> Self {
        Self { tokens: vec![token] }
    }
}

impl From<Tensor> for Expr {
    fn from(tensor: Tensor) -> Self {
        Self::of(Token::Tensor(Arc::new(tensor)))
    }
}

impl From<&Tensor> for Expr {
    fn from(tensor: &Tensor) -> Self {
        tensor.alias().into()
    }
}

macro_rules! literals {
    ($variant:ident as $wide:ty: $($type:ty),+) => {$(
        impl From<$type> for Expr {
            fn from(value: $type) -> Self {
                Self::literal(Literal::$variant(<$wide>::from(value)))
            }
        }
    )+};
}
literals!(Integer as i128: bool, u8, i32, u32, i64, u64);
literals!(Float as f64: half::f16, half::bf16, f32, f64);

impl From<&Self> for Expr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

impl From<isize> for Expr {
    fn from(value: isize) -> Self {
        (value as i64).into()
    }
}

impl From<usize> for Expr {
    fn from(value: usize) -> Self {
        (value as u64).into()
    }
}

/// Shows the steps in postfix order.
impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut steps = f.debug_tuple("Expr");
        for token in &self.tokens {
            match token {
                Token::Tensor(tensor) => steps.field(&format_args!("{}{:?}", tensor.dtype(), tensor.shape())),
                Token::Literal(literal) => steps.field(&format_args!("{literal}")),
                Token::Apply(func, _) => steps.field(func),
                _ => steps.field(&format_args!("..")),
            };
        }
        steps.finish()
    }
}
