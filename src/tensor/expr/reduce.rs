//! Runs a reduction in rounds: it reduces the expression's values in chunks, then the chunks' results, until each
//! output has one value. The public reductions, `cumsum` and long dense products use it.

use std::sync::{Arc, OnceLock};

use super::{Expr, compile::Compiled};
use crate::{
    base::{
        args::{Ints, dims_or_all},
        dtype::DType,
        error::{Result, bail},
        layout::{self, Layout, PerDim},
        numerics::CHUNK,
        process::PerProcess,
    },
    ir::{Fold, Func, Function, Op, Primitive},
    runtime::Device,
    tensor::Tensor,
};

/// An expression, and the dimensions to reduce it over.
pub(crate) struct Reduction {
    pub(super) expr: Expr,
    pub(super) dtype: DType,
    pub(super) shape: PerDim<usize>,
    /// The dimensions to reduce, in ascending order.
    pub(super) dims: PerDim<usize>,
    pub(super) keepdim: bool,
    pub(super) device: Device,
    /// It is set if the expression is one shard of the terms.
    pub(super) across: Option<Arc<Across>>,
}

/// How a reduction reaches the terms that other processes hold.
pub(crate) struct Across {
    /// The number of terms in each result, in all shards together.
    pub count: usize,
    /// Its positions are the numbers that this shard's terms have among those.
    pub numbers: Layout,
    /// Combines all shards' terms, which are in a working dtype, and gives the results as a vector.
    pub total: Box<dyn Fn(Expr, Primitive) -> Result<Tensor> + Send + Sync>,
}

impl Reduction {
    /// Checks the expression and the dimensions. `()` means all dimensions.
    pub(crate) fn new(expr: Expr, dims: impl Ints, keepdim: bool) -> Result<Self> {
        let compiled = expr.compile(None)?;
        Layout::of(&compiled.shape)?;
        let dims = Self::dims_of(dims, &compiled.shape)?;
        Ok(Self {
            // The terms are cast later, which must not change the dtype of a choice between two numbers.
            expr: if expr.is_choice() { expr.to_dtype(compiled.dtype()) } else { expr },
            dtype: compiled.dtype(),
            device: compiled.device()?.clone(),
            shape: compiled.shape,
            dims,
            keepdim,
            across: None,
        })
    }

    pub(crate) fn across(self, across: Option<&Arc<Across>>) -> Self {
        Self { across: across.cloned(), ..self }
    }

    /// Runs the steps of a formula under the device's lock, unless they wait for threads that may need it.
    pub(super) fn atomically<T>(&self, steps: impl FnOnce() -> T) -> T {
        if self.across.is_some() { steps() } else { self.device.atomically(steps) }
    }

    /// The dimensions that a user's list stands for, in ascending order.
    pub(crate) fn dims_of(dims: impl Ints, shape: &[usize]) -> Result<PerDim<usize>> {
        let named = layout::distinct_dims(&dims_or_all(dims, shape.len()), shape)?;
        // PyTorch would reduce everything here and NumPy nothing, so neither is a safe guess.
        if named.is_empty() && !shape.is_empty() {
            bail!(Dim, "the list of dimensions is empty; pass `()` to reduce all of shape {shape:?}");
        }
        Ok((0..shape.len()).filter(|dim| named.contains(dim)).collect())
    }

    /// The number of terms in each result.
    pub(super) fn count(&self) -> usize {
        self.across
            .as_ref()
            .map_or_else(|| self.dims.iter().map(|&dim| self.shape[dim]).product(), |across| across.count)
    }

    /// The shape with `size` in place of each reduced dimension's, or without that dimension.
    pub(super) fn shape_with(&self, size: Option<usize>) -> PerDim<usize> {
        (0..self.shape.len())
            .filter_map(|dim| if self.dims.contains(&dim) { size } else { Some(self.shape[dim]) })
            .collect()
    }

    pub(super) fn check_not_empty(&self) -> Result<()> {
        if self.count() == 0 {
            bail!(
                Shape,
                "dimensions {:?} of shape {:?} hold no element, so there is no greatest or least; check for an empty tensor first",
                self.dims,
                self.shape
            );
        }
        Ok(())
    }

    /// Combines `terms`, which are in a working dtype, and applies `finish` to each result.
    pub(crate) fn run(&self, terms: Expr, combine: Primitive, finish: impl FnOnce(Expr) -> Expr) -> Result<Tensor> {
        self.run_boxed(terms, combine, Box::new(finish))
    }

    /// It is not generic, so that it is compiled once for all reductions.
    fn run_boxed(&self, terms: Expr, combine: Primitive, finish: Box<dyn FnOnce(Expr) -> Expr + '_>) -> Result<Tensor> {
        let compiled = terms.compile(None)?;
        let dtype = compiled.dtype();
        let layout = Layout::of(&self.shape_with(self.keepdim.then_some(1)))?;
        if self.count() == 0 {
            return finish(Expr::literal(combine.neutral(dtype)).to_dtype(dtype))
                .compile(None)?
                .produce(layout, &self.device);
        }
        if let Some(across) = &self.across {
            return Ok(finish((across.total)(terms, combine)?.into()).packed()?.with_layout(layout));
        }
        let finish = finishing(dtype, finish)?;
        let (mut terms, mut dims, mut count) = (compiled, self.dims.clone(), self.count());
        while count > CHUNK && layout.numel() > 0 {
            count = count.div_ceil(CHUNK);
            let partials = Layout::of(&[count, layout.numel()])?;
            let partials = chunks(&terms, &dims, combine, CHUNK, Function::identity(dtype), partials)?;
            (terms, dims) = (Expr::from(partials).compile(None)?, [0][..].into());
        }
        chunks(&terms, &dims, combine, CHUNK, &finish, layout)
    }
}

/// The last step of an op that sums in `dtype`: it makes a NaN canonical, then applies `finish`.
pub(super) fn finishing(dtype: DType, finish: impl FnOnce(Expr) -> Expr) -> Result<Function> {
    Ok(finish(Expr::argument(dtype).apply(Func::Canonical, [])).compile(None)?.function)
}

/// The functions that widen the elements of a product in `dtype`, and that finish its sums. They are cached, since
/// building them takes nearly as long as a small product.
pub(crate) fn widen_and_finish(dtype: DType) -> Result<&'static [Function; 2]> {
    static MADE: PerProcess<[OnceLock<Result<[Function; 2]>>; DType::ALL.len()]> = PerProcess::new(Default::default);
    let make = || {
        let widen = Expr::argument(dtype).to_dtype(dtype.working()).compile(None)?.function;
        Ok([widen, finishing(dtype.working(), |sum| sum.to_dtype(dtype))?])
    };
    MADE.get()[dtype as usize].get_or_init(make).as_ref().map_err(Clone::clone)
}

/// Runs one round of a reduction, into a new tensor with one result per chunk and output.
pub(super) fn chunks(
    terms: &Compiled,
    dims: &[usize],
    combine: Primitive,
    chunk: usize,
    finish: &Function,
    layout: Layout,
) -> Result<Tensor> {
    let (device, neutral) = (terms.device()?, combine.neutral_bits(terms.dtype()));
    Tensor::produce(layout, finish.program.result(), device, |dst| {
        terms.with_values(&terms.shape, device, &|terms| {
            device.run(&Op::reduce(Fold { dst, terms, dims, finish }, combine, neutral, chunk))
        })
    })
}
