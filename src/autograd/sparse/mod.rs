//! The public `SparseVar`, and its ops on one pattern.
//!
//! To the tape, a sparse variable is the dense vector of its stored values. So its gradient stays on its pattern, and a
//! transpose, which keeps that vector, needs no rule.

mod patterns;
mod products;

use std::fmt;

use super::{Share, Step, Var, VarExpr, of_the_value, rules::groups, wide};
use crate::{
    base::{
        args::{Int, Ints},
        dtype::DType,
        error::Result,
        future::complete,
        layout::{self, PerDim},
    },
    observe::call::named,
    runtime::Device,
    sparse::{SparseTensor, operators},
    tensor::{
        Tensor,
        expr::{Expr, Reduction},
        index::Reduce,
    },
};

/// A sparse tensor, and the tape of the calls that computed its values. A clone is a cheap handle to both.
///
/// It has the methods of [`SparseTensor`], with the same results and errors. Its gradient has its pattern: an absent entry gets none.
///
/// ```
/// use lockstride::{Device, Tensor, autograd::{SparseVar, Var}};
///
/// let device = Device::best()?;
/// let a = SparseVar::new(Tensor::from_slice(&[0f32, 5., 7., 0.], [2, 2], &device)?.to_sparse()?)?;
/// let x = Var::new(Tensor::from_slice(&[1f32, 10.], 2, &device)?)?;
/// let gradients = a.matmul(&x)?.sum((), false)?.backward()?;
/// assert_eq!(gradients.get_sparse(&a)?.expect("it is a factor").to_dense()?.to_vec::<f32>()?, [0., 10., 1., 0.]);
/// assert_eq!(gradients.get(&x).expect("it is a factor").to_vec::<f32>()?, [7., 5.]);
/// # Ok::<(), lockstride::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "no call changes a sparse variable in place"]
pub struct SparseVar {
    value: SparseTensor,
    /// The value's stored values.
    pub(super) stored: Var,
}

impl Step {
    /// The result of an op whose rules take the gradient of its stored values.
    pub(super) fn giving_sparse(self, value: SparseTensor) -> SparseVar {
        SparseVar { stored: self.giving(value.stored().alias()), value }
    }
}

/// A tensor on this pattern, with values in the order of its stored ones.
fn on(pattern: &SparseTensor, values: impl Into<Expr>) -> Result<SparseTensor> {
    let values = values.into();
    Ok(pattern.holding(match values.as_tensor().filter(|tensor| tensor.fills_storage()) {
        Some(tensor) => tensor.alias(),
        None => Tensor::generate(pattern.nnz(), pattern.device(), |_| Ok(values))?,
    }))
}

impl SparseVar {
    /// As [`Var::new`]. An optimiser cannot change a sparse tensor, so to learn its values, keep them in a `Var` and call
    /// [`with_values`](Self::with_values) in each step.
    #[track_caller]
    pub fn new(value: SparseTensor) -> Result<Self> {
        named("SparseVar::new", || Ok(Self { stored: Var::new(value.stored().alias())?, value }))
    }

    /// As [`Var::constant`].
    pub fn constant(value: &SparseTensor) -> Self {
        Step::default().giving_sparse(value.clone())
    }

    /// The sparse tensor, without its tape.
    pub fn value(&self) -> &SparseTensor {
        &self.value
    }

    /// As [`Var::detach`].
    pub fn detach(&self) -> Self {
        Self::constant(&self.value)
    }

    /// As [`Var::requires_grad`].
    pub fn requires_grad(&self) -> bool {
        self.stored.requires_grad()
    }

    /// As [`Var::retain_grad`].
    pub fn retain_grad(&self) {
        self.stored.retain_grad();
    }

    of_the_value! {
        SparseTensor:
        shape() -> &[usize];
        rank() -> usize;
        nnz() -> usize;
        dtype() -> DType;
        device() -> &Device;
        indices() -> Result<Tensor>;
    }

    fn reordered(&self, value: SparseTensor) -> Self {
        Self { value, stored: self.stored.clone() }
    }

    /// The same pattern with new stored values, which fill their storage.
    fn holding(&self, stored: Var) -> Self {
        Self { value: self.value.holding(stored.value.alias()), stored }
    }

    /// As [`SparseTensor::transpose`].
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        Ok(self.reordered(self.value.transpose(dim0, dim1)?))
    }

    /// As [`SparseTensor::t`].
    pub fn t(&self) -> Result<Self> {
        Ok(self.reordered(self.value.t()?))
    }

    /// As [`SparseTensor::permute`].
    pub fn permute(&self, dims: impl Ints) -> Result<Self> {
        Ok(self.reordered(self.value.permute(dims)?))
    }

    /// As [`SparseTensor::to_device`].
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        named("to_device", || {
            let (out, home) = (self.value.to_device(device)?, self.device().clone());
            Ok(Step::default().rule(self.stored.source(), [], move |g, []| g.to_device(&home)).giving_sparse(out))
        })
    }

    /// As [`SparseTensor::to_dtype`].
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() { Ok(self.clone()) } else { Ok(self.holding(self.stored.to_dtype(dtype)?)) }
    }

    /// As [`SparseTensor::neg`].
    #[track_caller]
    pub fn neg(&self) -> Result<Self> {
        Ok(self.holding(self.stored.neg()?))
    }

    /// As [`SparseTensor::values`].
    #[track_caller]
    pub fn values(&self) -> Result<Var> {
        named("values", || {
            let (out, pattern) = (self.value.values()?, self.value.clone());
            Ok(Step::default().rule(self.stored.source(), [], move |g, []| pattern.unsorted(g)).giving(out))
        })
    }

    /// As [`SparseTensor::with_values`].
    #[track_caller]
    pub fn with_values(&self, values: impl Into<VarExpr>) -> Result<Self> {
        let values = values.into();
        named("with_values", || {
            if !values.requires_grad() {
                return Ok(Self::constant(&self.value.with_values(values.0)?));
            }
            let values = values.into_var()?;
            let out = self.value.with_values(&values.value)?;
            let pattern = out.clone();
            Ok(Step::default().rule(values.source(), [], move |g, []| pattern.sorted(g)).giving_sparse(out))
        })
    }

    /// As [`SparseTensor::with_batched_values`].
    #[track_caller]
    pub fn with_batched_values(&self, values: impl Into<VarExpr>) -> Result<Self> {
        let values = values.into();
        named("with_batched_values", || {
            let values = values.into_var()?;
            let (out, shape) = (self.value.with_batched_values(&values.value)?, PerDim::from_slice(values.shape()));
            Ok(Step::default().rule(values.source(), [], move |g, []| g.reshape(&shape[..])).giving_sparse(out))
        })
    }

    /// As [`SparseTensor::map_values`].
    #[track_caller]
    pub fn map_values(&self, function: impl FnOnce(VarExpr) -> VarExpr) -> Result<Self> {
        let values = function(self.stored.expr());
        self.device().call("map_values", || {
            let out = self.value.map_values(|_| values.0.clone())?;
            let values = values.map_vars(|read| {
                if read.numel() == 1 { read.view(())?.expand(self.nnz()) } else { Ok(read.clone()) }
            })?;
            Ok(Self { stored: values.recorded(|| Ok(out.stored().alias()))?, value: out })
        })
    }

    /// As [`SparseTensor::mul`].
    #[track_caller]
    pub fn mul(&self, factor: impl Into<VarExpr>) -> Result<Self> {
        self.scaled("mul", factor.into(), |x, y| x * y)
    }

    /// As [`SparseTensor::div`].
    #[track_caller]
    pub fn div(&self, divisor: impl Into<VarExpr>) -> Result<Self> {
        self.scaled("div", divisor.into(), |x, y| x / y)
    }

    #[track_caller]
    fn scaled(&self, op: &'static str, other: VarExpr, apply: fn(&Var, VarExpr) -> VarExpr) -> Result<Self> {
        self.device().call(op, || {
            let values = apply(
                &self.stored,
                other.map_vars(|dense| {
                    self.device().check_same(dense.device())?;
                    dense.moved(op, &|dense| self.value.at_entries(dense))
                })?,
            );
            Ok(self.holding(values.recorded(|| values.0.packed())?))
        })
    }

    /// As [`SparseTensor::to_dense`].
    #[track_caller]
    pub fn to_dense(&self) -> Result<Var> {
        named("to_dense", || {
            let (out, pattern) = (self.value.to_dense()?, self.value.clone());
            Ok(Step::default().rule(self.stored.source(), [], move |g, []| pattern.at_entries(g)).giving(out))
        })
    }

    /// As [`SparseTensor::softmax`].
    #[track_caller]
    pub fn softmax(&self, dim: impl Int) -> Result<Self> {
        self.device().call("softmax", || self.normalised(self.value.softmax(dim)?, dim.wide(), false))
    }

    /// As [`SparseTensor::log_softmax`].
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Int) -> Result<Self> {
        self.device().call("log_softmax", || self.normalised(self.value.log_softmax(dim)?, dim.wide(), true))
    }

    fn normalised(&self, out: SparseTensor, dim: i128, is_logarithm: bool) -> Result<Self> {
        let (dim, pattern) = (layout::dim_of(dim, self.shape())?, out.clone());
        let rule = move |g: &Tensor, [out]: [&Tensor; 1]| {
            let (g, out) = (wide(g), wide(out));
            let sum = |terms: Expr| pattern.at_entries(&on(&pattern, terms)?.sum(dim, true)?);
            Ok(if is_logarithm { &g - out.exp() * sum(g.clone())? } else { (&g - sum(&g * &out)?) * out })
        };
        Ok(Step::default().rule(self.stored.source(), [out.stored()], rule).giving_sparse(out))
    }

    #[track_caller]
    fn reduced(&self, op: &'static str, reduce: Reduce, dims: impl Ints, keepdim: bool) -> Result<Var> {
        self.device().call(op, || {
            let (dims, pattern) = (Reduction::dims_of(dims, self.shape())?, self.value.clone());
            let out = complete(pattern.reduced(reduce, &dims, keepdim))?;
            let rule = move |g: &Tensor, saved: &[Tensor], _: &[bool]| {
                let missing = if keepdim { &[][..] } else { &dims[..] };
                let spread = |result: &Tensor| {
                    pattern.at_entries(&missing.iter().try_fold(result.alias(), |result, &dim| result.unsqueeze(dim))?)
                };
                let values = groups::values_or_none(if let [x, out] = saved {
                    Some([wide(x), wide(&spread(out)?)])
                } else {
                    None
                });
                let totals = groups::totals(reduce, |term, _| {
                    let terms = term(values[0].clone(), values[1].clone()).to_dtype(g.dtype().working());
                    spread(&on(&pattern, terms)?.sum(&dims[..], keepdim)?)
                })?;
                Ok(vec![Some(Share::Whole(groups::share(reduce, wide(&spread(g)?), values, &totals)))])
            };
            let needs = &[&self.stored.value, &out][..if groups::reads_values(reduce) { 2 } else { 0 }];
            Ok(Step::default().joint(&[self.stored.source()], needs, Box::new(rule)).giving(out))
        })
    }
}

macro_rules! reductions {
    ($($name:ident $reduce:ident),+) => {
        /// Reductions of the stored entries. Equal extremes share their gradient evenly.
        impl SparseVar {$(
            #[doc = concat!("As [`SparseTensor::", stringify!($name), "`].")]
            #[track_caller]
            pub fn $name(&self, dims: impl Ints, keepdim: bool) -> Result<Var> {
                self.reduced(stringify!($name), Reduce::$reduce, dims, keepdim)
            }
        )+}
    };
}
reductions!(sum Sum, mean Mean, amax Amax, amin Amin);

operators!(SparseVar, VarExpr);

/// Shows no entry, so it never waits for the device.
impl fmt::Debug for SparseVar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SparseVar").field("value", &self.value).field("requires_grad", &self.requires_grad()).finish()
    }
}

/// Prints the value.
impl fmt::Display for SparseVar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.value, f)
    }
}
