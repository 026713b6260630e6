//! Checks an expression, and turns it into a function of its tensors.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Expr, MAX_TOKENS, Token};
use crate::{
    base::{
        dtype::DType,
        error::{Result, bail, error},
        layout::{self, Layout, PerDim},
        literal::Literal,
    },
    ir::{Builder, Elementwise, Func, Function, MAX_SOURCES, Op, Source, View},
    runtime::Device,
    tensor::Tensor,
};

pub(crate) struct Compiled {
    pub function: Function,
    inputs: Vec<Input>,
    /// What the inputs broadcast to.
    pub shape: PerDim<usize>,
}

enum Input {
    Tensor(Arc<Tensor>),
    Position(Arc<Layout>),
}

impl Input {
    fn layout(&self) -> &Layout {
        match self {
            Self::Tensor(tensor) => tensor.layout(),
            Self::Position(layout) => layout,
        }
    }
}

#[derive(Clone, Copy)]
enum Item<'a> {
    Value(usize),
    /// A number that has met no dtype yet.
    Loose(&'a Arc<Literal>),
}

#[derive(Default)]
struct Compiler {
    builder: Builder,
    /// Each with its value.
    inputs: Vec<(Input, usize)>,
    /// The value of each number so far, by its address and dtype.
    numbers: Vec<((usize, DType), usize)>,
}

impl Expr {
    /// `dtype` is that of the result, if the expression is a bare number.
    pub(crate) fn compile(&self, dtype: Option<DType>) -> Result<Compiled> {
        let (mut compiler, mut stack) = (Compiler::default(), Vec::new());
        for token in &self.tokens {
            let value = match token {
                Token::Literal(literal) => {
                    stack.push(Item::Loose(literal));
                    continue;
                }
                Token::Tensor(tensor) => compiler.input(Input::Tensor(Arc::clone(tensor)), tensor.dtype()),
                Token::Position(layout) => compiler.input(Input::Position(Arc::clone(layout)), DType::I64),
                Token::Element(bits, dtype) => compiler.number(bits, **bits, *dtype),
                Token::Argument(dtype) => compiler.builder.input(*dtype),
                Token::Apply(func, count) => compiler.apply(*func, &stack.split_off(stack.len() - count))?,
                Token::TooLong => {
                    bail!(Limit, "the expression passes the limit of {MAX_TOKENS} terms; call `eval` on a part of it")
                }
            };
            stack.push(Item::Value(value));
        }
        let result = compiler.settle(stack[0], dtype)?;
        let inputs: Vec<_> = compiler.inputs.into_iter().map(|(input, _)| input).collect();
        if inputs.len() > MAX_SOURCES {
            bail!(
                Limit,
                "the work reads {} tensors, and the limit is {MAX_SOURCES}; call `eval` on a part of it",
                inputs.len()
            );
        }
        let shape =
            inputs.iter().try_fold(PerDim::new(), |shape, input| layout::broadcast(&shape, input.layout().shape()))?;
        let compiled = Compiled { function: compiler.builder.finish(result)?, inputs, shape };
        if let Some(first) = compiled.tensors().next() {
            compiled.tensors().try_for_each(|tensor| first.device().check_same(tensor.device()))?;
        }
        Ok(compiled)
    }
}

impl Compiler {
    fn input(&mut self, input: Input, dtype: DType) -> usize {
        let is_same = |known: &Input| {
            known.layout() == input.layout()
                && match (known, &input) {
                    (Input::Tensor(known), Input::Tensor(new)) => known.shares_storage(new),
                    (known, new) => std::mem::discriminant(known) == std::mem::discriminant(new),
                }
        };
        if let Some(&(_, value)) = self.inputs.iter().find(|(known, _)| is_same(known)) {
            return value;
        }
        let value = self.builder.input(dtype);
        self.inputs.push((input, value));
        value
    }

    fn number<T>(&mut self, number: &Arc<T>, bits: u64, dtype: DType) -> usize {
        let key = (Arc::as_ptr(number).addr(), dtype);
        if let Some(&(_, value)) = self.numbers.iter().find(|(known, _)| *known == key) {
            return value;
        }
        let value = self.builder.scalar(bits, dtype);
        self.numbers.push((key, value));
        value
    }

    fn settle(&mut self, item: Item<'_>, dtype: Option<DType>) -> Result<usize> {
        match (item, dtype) {
            (Item::Value(value), _) => Ok(value),
            (Item::Loose(literal), Some(dtype)) => Ok(self.number(literal, literal.to_bits(dtype)?, dtype)),
            (Item::Loose(literal), None) => {
                bail!(DType, "nothing tells the dtype of {literal}; give it one with `Expr::from(number).to_dtype(..)`")
            }
        }
    }

    fn apply(&mut self, func: Func, operands: &[Item<'_>]) -> Result<usize> {
        let masks = usize::from(func == Func::Where);
        let known = operands[masks..].iter().find_map(|item| match *item {
            Item::Value(value) => Some(self.builder.dtype(value)),
            Item::Loose(_) => None,
        });
        let dtype = known.or(if let Func::To(dtype) = func { Some(dtype) } else { None });
        let settled = operands
            .iter()
            .enumerate()
            .map(|(at, &item)| self.settle(item, if at < masks { Some(DType::Bool) } else { dtype }));
        let values = settled.collect::<Result<SmallVec<[_; 4]>>>()?;
        self.builder.apply(func, &values)
    }
}

impl Compiled {
    pub(crate) fn dtype(&self) -> DType {
        self.function.program.result()
    }

    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().filter_map(|input| if let Input::Tensor(tensor) = input { Some(&**tensor) } else { None })
    }

    /// Reads another tensor, which broadcasts to the same values, wherever `replacement` gives one.
    pub(crate) fn replace(&mut self, replacement: impl Fn(&Tensor) -> Result<Option<Tensor>>) -> Result<()> {
        for input in &mut self.inputs {
            if let Input::Tensor(tensor) = input
                && let Some(other) = replacement(tensor)?
            {
                *tensor = Arc::new(other);
            }
        }
        Ok(())
    }

    pub(crate) fn device(&self) -> Result<&Device> {
        let device = self.tensors().next().map(Tensor::device);
        device.ok_or_else(|| error!(Device, "the expression has no tensor, so no device to run on; `assign` it to one"))
    }

    /// A layout with no gaps, in the order of the first tensor that is not broadcast.
    pub(super) fn natural_layout(&self) -> Result<Layout> {
        let whole = || self.tensors().map(Tensor::layout).filter(|layout| layout.shape() == &self.shape[..]);
        match whole().find(|layout| !layout.is_expanded()).or(whole().next()) {
            Some(layout) => Ok(layout.to_dense()),
            None => Layout::of(&self.shape),
        }
    }

    /// Gives `run` the values, broadcast to a `shape` that has elements.
    pub(crate) fn with_values(&self, shape: &[usize], run: impl FnOnce(Elementwise<'_>) -> Result<()>) -> Result<()> {
        let layouts = self.inputs.iter().map(|input| input.layout().broadcast_to(shape)).collect::<Result<Vec<_>>>()?;
        let sources = self.inputs.iter().zip(&layouts).map(|(input, layout)| match input {
            Input::Tensor(tensor) => Source::View(View::new(tensor.operand().buffer(), layout, tensor.dtype())),
            Input::Position(_) => Source::Position(layout),
        });
        run(Elementwise::new(&self.function, &sources.collect::<Vec<_>>(), shape))
    }

    /// Writes the values to `dst`, which meets the conditions of [`Op::map`].
    pub(crate) fn write(&self, dst: View<'_>, device: &Device) -> Result<()> {
        self.with_values(dst.layout().shape(), |values| device.run(&Op::map(dst, values)))
    }

    /// The values as a new tensor with a dense `layout`.
    pub(crate) fn produce(&self, layout: Layout, device: &Device) -> Result<Tensor> {
        Tensor::produce(layout, self.dtype(), device, |dst| self.write(dst, device))
    }
}
