//! Checks an expression, turns it into a function of its tensors, and runs that function in as many kernels as it
//! needs. `eval`, `assign` and the reductions call it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Expr,
    graph::Term,
    lower::{Lowered, Step},
};
use crate::{
    base::{
        dtype::DType,
        error::{Result, error},
        layout::{self, Layout, PerDim},
    },
    ir::{
        Elementwise, Function, MAX_SOURCES, Numbers, Op, Source, View,
        split::{Origin, Part},
    },
    runtime::Device,
    tensor::Tensor,
};

/// How many of the latest inputs are searched for a repeated view. The bound keeps compilation linear, and an older
/// view is simply read again.
const RECENT_INPUTS: usize = 64;

/// The tensors and positions that a function reads.
type Inputs = SmallVec<[Expr; MAX_SOURCES]>;

pub(crate) struct Compiled {
    pub function: Function,
    inputs: Inputs,
    /// The shape that the inputs broadcast to.
    pub shape: PerDim<usize>,
    /// `None` for a part of a larger function, which is known to fit one kernel.
    lowered: Option<Arc<Lowered>>,
}

impl Expr {
    /// Checks and lowers the expression. If it is a bare number, `dtype` is the dtype that it takes.
    pub(crate) fn compile(&self, dtype: Option<DType>) -> Result<Compiled> {
        // `terms` has the term of each step in `signature`, and `input_steps` has the step of each input.
        let (mut signature, mut terms) = (SmallVec::<[Step; 16]>::new(), SmallVec::<[&Term; 16]>::new());
        let (mut inputs, mut input_steps) = (Inputs::new(), SmallVec::<[u32; 8]>::new());
        let result = self.fold(|expr, operands: &[u32]| {
            let step = match expr.term() {
                Term::Tensor(..) | Term::Position(_) => {
                    let mut recent = inputs.iter().zip(&input_steps).rev().take(RECENT_INPUTS);
                    if let Some((_, &step)) = recent.find(|(known, _)| known.is_same_input(expr)) {
                        return Ok(step);
                    }
                    inputs.push(expr.clone());
                    input_steps.push(signature.len() as u32);
                    Step::Input(expr.as_tensor().map_or(DType::I64, Tensor::dtype))
                }
                &Term::Argument(dtype) => Step::Input(dtype),
                Term::Literal(_) => Step::Number(None),
                Term::Variable(_) => Step::Unbounded,
                &Term::Element(_, dtype) => Step::Number(Some(dtype)),
                Term::Apply(..) if let Some(dtype) = expr.dtype_of_choice() => {
                    Step::Choice([operands[0], operands[1], operands[2]], dtype)
                }
                &Term::Apply(func, _) => Step::Apply(
                    func,
                    operands.len() as u8,
                    std::array::from_fn(|at| operands.get(at).copied().unwrap_or(0)),
                ),
            };
            signature.push(step);
            terms.push(expr.term());
            Ok(signature.len() as u32 - 1)
        })?;
        signature.push(Step::Result(result, dtype.filter(|_| self.is_number() || self.is_choice())));

        let lower = |signature: &[Step]| {
            let lowered = Lowered::of(signature, &|step| terms[step].to_string())?;
            let mut scalars = Numbers::default();
            for &(step, conversion) in &lowered.scalars {
                match terms[step] {
                    &Term::Literal(literal) => scalars.push(conversion.apply(literal)?),
                    Term::Variable(variable) => scalars.push_variable(variable, conversion)?,
                    &Term::Element(bits, _) => scalars.push(bits),
                    _ => unreachable!("only numbers become scalars"),
                }
            }
            Result::Ok((lowered, scalars))
        };
        // Few numbers lie outside their dtype, so comparisons allow for that only once one has not fitted.
        let (lowered, scalars) = lower(&signature).or_else(|_| {
            signature.iter_mut().filter(|step| **step == Step::Number(None)).for_each(|step| *step = Step::Unbounded);
            lower(&signature)
        })?;
        let compiled =
            Compiled::new(Function { program: Arc::clone(&lowered.program), scalars }, inputs, Some(lowered))?;
        if let Some(first) = compiled.tensors().next() {
            compiled.tensors().try_for_each(|tensor| first.device().check_same(tensor.device()))?;
        }
        Ok(compiled)
    }

    /// The layout of a tensor or a position.
    fn input_layout(&self) -> &Layout {
        match self.term() {
            Term::Tensor(tensor, _) => tensor.layout(),
            Term::Position(layout) => layout,
            _ => unreachable!("only tensors and positions are inputs"),
        }
    }

    pub(super) fn is_same_input(&self, other: &Self) -> bool {
        let storage = |input: &Self| input.as_tensor().map(|tensor| tensor.buffer().identity());
        storage(self) == storage(other) && self.input_layout() == other.input_layout()
    }

    /// This input, with each expanded dimension cut to size 1.
    fn unexpanded_input(&self) -> Self {
        let layout = self.input_layout().unexpanded();
        match self.as_tensor() {
            Some(tensor) => tensor.with_layout(layout).into(),
            None => Self::position(layout),
        }
    }
}

impl Compiled {
    fn new(function: Function, inputs: Inputs, lowered: Option<Arc<Lowered>>) -> Result<Self> {
        let mut layouts = inputs.iter().map(Expr::input_layout);
        let mut shape = layout::copied(layouts.next().map_or(&[], Layout::shape));
        for other in layouts {
            if !other.has_shape(&shape) {
                shape = layout::broadcast(&shape, other.shape())?;
            }
        }
        Ok(Self { function, inputs, shape, lowered })
    }

    pub(crate) fn dtype(&self) -> DType {
        self.function.program.result()
    }

    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().filter_map(Expr::as_tensor)
    }

    /// Replaces each input tensor for which `replacement` returns another. That one must broadcast to the same values.
    pub(crate) fn replace(&mut self, replacement: impl Fn(&Tensor) -> Result<Option<Tensor>>) -> Result<()> {
        for input in &mut self.inputs {
            if let Some(tensor) = input.as_tensor()
                && let Some(other) = replacement(tensor)?
            {
                *input = other.into();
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
        let whole = || self.tensors().map(Tensor::layout).filter(|layout| layout.has_shape(&self.shape));
        match whole().find(|layout| !layout.is_expanded()).or_else(|| whole().next()) {
            Some(layout) => Ok(layout.to_dense()),
            None => Layout::of(&self.shape),
        }
    }

    /// The most bytes between neighbouring elements along `dim`, in any of the tensors.
    pub(super) fn widest_step(&self, dim: usize) -> usize {
        let step = |tensor: &Tensor| {
            let own = (dim + tensor.rank()).checked_sub(self.shape.len()).filter(|&own| tensor.shape()[own] > 1)?;
            Some(tensor.strides()[own].unsigned_abs().saturating_mul(tensor.dtype().size()))
        };
        self.tensors().filter_map(step).max().unwrap_or(0)
    }

    /// Whether the elements lie closest together along `dim`.
    pub(super) fn is_fastest(&self, dim: usize) -> Result<bool> {
        Ok(self.natural_layout()?.strides()[dim] == 1)
    }

    /// Calls `run` with the function and its sources, broadcast to `shape`, which must not be empty.
    ///
    /// A function that is too large for one kernel on `device` is split. Its earlier parts go to temporaries first, so
    /// all of them read their sources before `run` can write anything.
    pub(crate) fn with_values(
        &self,
        shape: &[usize],
        device: &Device,
        run: &dyn Fn(Elementwise<'_>) -> Result<()>,
    ) -> Result<()> {
        let stored =
            || self.tensors().fold(0, |sum: usize, input| sum.saturating_add(input.layout().unexpanded().numel()));
        let budget = device.target().budget_for(shape.iter().product(), stored);
        if let Some(parts) = self.lowered.as_ref().and_then(|lowered| lowered.parts(budget)) {
            return device.atomically(|| self.last_part(&parts, device)?.with_values(shape, device, run));
        }
        let mut broadcast = SmallVec::<[_; MAX_SOURCES]>::new();
        for layout in self.inputs.iter().map(Expr::input_layout).filter(|layout| !layout.has_shape(shape)) {
            broadcast.push(layout.broadcast_to(shape)?);
        }
        let (mut broadcast, mut sources) = (broadcast.iter(), SmallVec::<[_; MAX_SOURCES]>::new());
        for input in &self.inputs {
            let own = input.input_layout();
            let layout = if own.has_shape(shape) { own } else { broadcast.next().unwrap_or(own) };
            sources.push(match input.as_tensor() {
                Some(tensor) => Source::View(View::new(tensor.buffer(), layout, tensor.dtype())),
                None => Source::Position(layout),
            });
        }
        run(Elementwise::new(&self.function, &sources, shape))
    }

    /// Evaluates all parts but the last, each in the smallest shape that holds its distinct values. Returns the last
    /// part.
    fn last_part(&self, parts: &[Part], device: &Device) -> Result<Self> {
        let mut results: Vec<Option<Expr>> = Vec::new();
        loop {
            let Part { program, inputs, scalars, frees } = &parts[results.len()];
            let input = |&origin: &Origin| match origin {
                Origin::Input(number) => self.inputs[number].unexpanded_input(),
                Origin::Part(number) => results[number].clone().expect("a result lasts until its last reader"),
            };
            let function = Function { program: Arc::clone(program), scalars: self.function.scalars.select(scalars) };
            let part = Self::new(function, inputs.iter().map(input).collect(), None)?;
            if results.len() + 1 == parts.len() {
                return Ok(part);
            }
            results.push(Some(part.produce(part.natural_layout()?, device)?.into()));
            frees.iter().for_each(|&number| results[number] = None);
        }
    }

    /// Writes the values to `dst`, which meets the conditions of [`Op::map`].
    pub(crate) fn write(&self, dst: View<'_>, device: &Device) -> Result<()> {
        self.with_values(dst.layout().shape(), device, &|values| device.run(&Op::map(dst, values)))
    }

    /// The values as a new tensor with a dense `layout`.
    pub(crate) fn produce(&self, layout: Layout, device: &Device) -> Result<Tensor> {
        Tensor::produce(layout, self.dtype(), device, |dst| self.write(dst, device))
    }
}
