//! Maps each op of the case format to the public API. The other families of ops are in their own modules.

use super::{Failure, Item, Scope, creation::create, fields::Fields, json};
use crate::{
    DType, Expr, Tensor,
    autograd::{ExprLike, Tagged, TensorLike},
    io::Loaded,
};

/// The ops that a tensor and an expression both have, under the same names.
macro_rules! elementwise {
    ($op:expr, $x:expr, $step:expr, $other:expr, $otherwise:expr) => {
        match $op {
            "add" => $x.add($other),
            "sub" => $x.sub($other),
            "mul" => $x.mul($other),
            "div" => $x.div($other),
            "minimum" => $x.minimum($other),
            "maximum" => $x.maximum($other),
            "eq" => $x.eq($other),
            "ne" => $x.ne($other),
            "lt" => $x.lt($other),
            "le" => $x.le($other),
            "gt" => $x.gt($other),
            "ge" => $x.ge($other),
            "logical_and" => $x.logical_and($other),
            "logical_or" => $x.logical_or($other),
            "logical_not" => $x.logical_not(),
            "neg" => $x.neg(),
            "abs" => $x.abs(),
            "sign" => $x.sign(),
            "sqrt" => $x.sqrt(),
            "floor" => $x.floor(),
            "ceil" => $x.ceil(),
            "round" => $x.round(),
            "isnan" => $x.isnan(),
            "relu" => $x.relu(),
            "exp" => $x.exp(),
            "log" => $x.log(),
            "sin" => $x.sin(),
            "cos" => $x.cos(),
            "tanh" => $x.tanh(),
            "sigmoid" => $x.sigmoid(),
            "erf" => $x.erf(),
            "pow" => $x.pow($other),
            "square" => $x.square(),
            "reciprocal" => $x.reciprocal(),
            "rsqrt" => $x.rsqrt(),
            "trunc" => $x.trunc(),
            "expm1" => $x.expm1(),
            "log1p" => $x.log1p(),
            "log2" => $x.log2(),
            "log10" => $x.log10(),
            "tan" => $x.tan(),
            "asin" => $x.asin(),
            "acos" => $x.acos(),
            "atan" => $x.atan(),
            "sinh" => $x.sinh(),
            "cosh" => $x.cosh(),
            "asinh" => $x.asinh(),
            "acosh" => $x.acosh(),
            "atanh" => $x.atanh(),
            "silu" => $x.silu(),
            "signbit" => $x.signbit(),
            "isfinite" => $x.isfinite(),
            "bitwise_not" => $x.bitwise_not(),
            "floor_divide" => $x.floor_divide($other),
            "remainder" => $x.remainder($other),
            "fmod" => $x.fmod($other),
            "logaddexp" => $x.logaddexp($other),
            "atan2" => $x.atan2($other),
            "hypot" => $x.hypot($other),
            "copysign" => $x.copysign($other),
            "nextafter" => $x.nextafter($other),
            "logical_xor" => $x.logical_xor($other),
            "bitwise_and" => $x.bitwise_and($other),
            "bitwise_or" => $x.bitwise_or($other),
            "bitwise_xor" => $x.bitwise_xor($other),
            "bitwise_left_shift" => $x.bitwise_left_shift($other),
            "bitwise_right_shift" => $x.bitwise_right_shift($other),
            "gelu" => match $step.choice("approximate", &[("none", false), ("tanh", true)])? {
                true => $x.gelu_tanh(),
                false => $x.gelu(),
            },
            "elu" => $x.elu($step.optional("alpha")?.unwrap_or(1.0)),
            "leaky_relu" => $x.leaky_relu($step.optional("negative_slope")?.unwrap_or(0.01)),
            "to_dtype" => $x.to_dtype($step.dtype()?),
            _ => $otherwise,
        }
    };
}

macro_rules! reduction {
    ($op:expr, $x:expr, $step:expr, $rank:expr) => {{
        // In a case, as in PyTorch, an empty list of dimensions means all of them.
        let rank = $rank as i64;
        let or_all = |dims: Vec<i64>| if dims.is_empty() { (0..rank).collect() } else { dims };
        let dims = || $step.ints("dims").map(or_all);
        let dim = || $step.optional::<i64>("dim").map(|dim| or_all(Vec::from_iter(dim)));
        let keepdim = || $step.get::<bool>("keepdim");
        match $op {
            "sum" => $x.sum(dims()?, keepdim()?),
            "prod" => $x.prod(dims()?, keepdim()?),
            "mean" => $x.mean(dims()?, keepdim()?),
            "amax" => $x.amax(dims()?, keepdim()?),
            "amin" => $x.amin(dims()?, keepdim()?),
            "any" => $x.any(dims()?, keepdim()?).map(|result| T::constant(&result)),
            "all" => $x.all(dims()?, keepdim()?).map(|result| T::constant(&result)),
            "var" => $x.var(dims()?, $step.get("correction")?, keepdim()?),
            "std" => $x.std(dims()?, $step.get("correction")?, keepdim()?),
            "norm" => $x.norm(f64::from_bits(json::bits($step.value("p")?, DType::F64)?), dims()?, keepdim()?),
            "argmax" => $x.argmax(dim()?, keepdim()?).map(|result| T::constant(&result)),
            "argmin" => $x.argmin(dim()?, keepdim()?).map(|result| T::constant(&result)),
            "softmax" => $x.softmax($step.int("dim")?),
            "log_softmax" => $x.log_softmax($step.int("dim")?),
            "logsumexp" => $x.logsumexp(dims()?, keepdim()?),
            "count_nonzero" => {
                $x.count_nonzero(dims()?, $step.or_default("keepdim")?).map(|result| T::constant(&result))
            }
            "cumprod" => $x.cumprod($step.int("dim")?),
            "cumsum" => $x.cumsum($step.int("dim")?),
            op => return Err(Failure::case(format!("there is no op {op:?} on this kind of value"))),
        }
    }};
}

impl<T: TensorLike> Scope<'_, T> {
    /// Runs any op but a write or `grad`.
    pub(super) fn apply(&self, op: &str, step: &Fields<'_>) -> Result<Item<T>, Failure> {
        for family in [Self::on_sparse, Self::indexing, Self::composite, Self::network] {
            if let Some(item) = family(self, op, step)? {
                return Ok(item);
            }
        }
        let Some(x) = step.optional::<&str>("x")? else {
            return Ok(match create(op, step, self.device, self.folder)? {
                Loaded::Sparse(tensor) => Item::sparse_constant(tensor),
                other => Item::constant(other.into_dense()?),
            });
        };
        let is_lazy: bool = step.or_default("lazy")?;
        Ok(match self.item(x)? {
            Item::Sparse(_) => return Err(Failure::case(format!("there is no op {op:?} on a sparse tensor"))),
            Item::Dense(x) if !is_lazy => self.on_dense(op, x, step)?,
            Item::Dense(x) => self.on_lazy(op, x.expr().tagged(), step)?,
            Item::Lazy(x) => match self.on_lazy(op, x.clone(), step)? {
                Item::Lazy(result) if !is_lazy => Item::Dense(T::Expr::from(result).eval()?),
                other => other,
            },
        })
    }

    pub(super) fn tensor(&self, step: &Fields<'_>, field: &'static str) -> Result<&T, Failure> {
        self.dense(step.get(field)?)
    }

    /// As [`tensor`](Self::tensor), for a [plain](Self::plain) operand.
    pub(super) fn constant(&self, step: &Fields<'_>, field: &'static str) -> Result<&Tensor, Failure> {
        self.plain(step.get(field)?)
    }

    pub(super) fn optional_tensor(&self, step: &Fields<'_>, field: &'static str) -> Result<Option<&T>, Failure> {
        step.optional(field)?.map(|name| self.dense(name)).transpose()
    }

    pub(super) fn tensors(&self, step: &Fields<'_>) -> Result<Vec<&T>, Failure> {
        step.get::<Vec<_>>("xs")?.into_iter().map(|name| self.dense(name)).collect()
    }

    pub(super) fn operand(&self, step: &Fields<'_>, field: &'static str) -> Result<Expr, Failure> {
        match self.item(step.get(field)?)? {
            Item::Lazy(expr) => Ok(expr.clone()),
            _ => Ok(self.tensor(step, field)?.expr().tagged()),
        }
    }

    /// The second operand: the number `value` if the step has one, and otherwise `y`.
    pub(super) fn other(&self, dtype: DType, step: &Fields<'_>) -> Result<Expr, Failure> {
        match step.optional_value("value") {
            Some(value) => Ok(Expr::literal(json::number(value, dtype)?)),
            None => self.operand(step, "y"),
        }
    }

    fn on_dense(&self, op: &str, x: &T, step: &Fields<'_>) -> Result<Item<T>, Failure> {
        let (int, ints) = (|name| step.int(name), |name| step.ints(name));
        Ok(Item::Dense(match op {
            "view" => x.view(ints("shape")?),
            "reshape" => x.reshape(ints("shape")?),
            "expand" => x.expand(ints("shape")?),
            "contiguous" => x.contiguous(),
            "clone" => x.copy(),
            "transpose" => x.transpose(int("dim0")?, int("dim1")?),
            "permute" => x.permute(ints("dims")?),
            "movedim" => x.movedim(ints("source")?, ints("destination")?),
            "narrow" => x.narrow(int("dim")?, int("start")?, int("length")?),
            "slice" => {
                let (start, end) = (step.optional::<isize>("start")?, step.optional::<isize>("end")?);
                x.slice(int("dim")?, start, end, step.optional("step")?.unwrap_or(1i64))
            }
            "select" => x.select(int("dim")?, int("at")?),
            "squeeze" => x.squeeze(ints("dim")?),
            "unsqueeze" => x.unsqueeze(int("dim")?),
            "flatten" => x.flatten(int("start_dim")?, int("end_dim")?),
            "diagonal" => x.diagonal(int("offset")?, int("dim1")?, int("dim2")?),
            "unfold" => x.unfold(int("dim")?, int("size")?, int("step")?),
            "as_strided" => x.as_strided(ints("shape")?, ints("strides")?, int("offset")?),
            "bmm" => x.bmm_with(self.tensor(step, "y")?, step.matmul_options()?),
            "matmul" => x.matmul_with(T::Expr::from(self.operand(step, "y")?), step.matmul_options()?),
            "where" => self.tensor(step, "mask")?.where_cond(x, self.other(x.dtype(), step)?),
            "masked_fill" => x.masked_fill(self.operand(step, "mask")?, self.other(x.dtype(), step)?),
            _ => elementwise!(op, x, step, self.other(x.dtype(), step)?, reduction!(op, x, step, x.rank())),
        }?))
    }

    pub(super) fn on_lazy(&self, op: &str, x: Expr, step: &Fields<'_>) -> Result<Item<T>, Failure> {
        use std::ops::{Add, Div, Mul, Neg, Sub};
        let compiled = x.compile(None)?;
        let other = || self.other(compiled.dtype(), step);
        Ok(Item::Lazy(match op {
            "where" => self.operand(step, "mask")?.where_cond(x, other()?),
            "matmul" => return Ok(Item::Dense(T::Expr::from(x).matmul(T::Expr::from(self.operand(step, "y")?))?)),
            _ => elementwise!(
                op,
                x,
                step,
                other()?,
                return Ok(Item::Dense(reduction!(op, T::Expr::from(x), step, compiled.shape.len())?))
            ),
        }))
    }
}
