//! The dense ops. Some are public as they stand, and the Python modules fit the others to the array API standard.

use lockstride::{DType as Inner, Result, Tensor, autograd::Var, interop::cuda};

use crate::{
    array::Array,
    call::{Outcome, functions, raise},
    device::Choice,
    dtype::{self, DType},
    indexing::as_index,
    operand::{Ints, Number, Operand},
    sparse::{self, Either, Factor},
};

/// The arrays, in the dtype that they promote to.
pub fn promoted(arrays: &[&Var]) -> Outcome<Vec<Var>> {
    let dtype = arrays.iter().try_fold(Inner::Bool, |dtype, array| dtype::promote(dtype, array.dtype()))?;
    Ok(arrays.iter().map(|array| array.to_dtype(dtype)).collect::<Result<_>>()?)
}

#[derive(pyo3::FromPyObject)]
enum DTypeOrNumber {
    DType(DType),
    Number(Number),
}

fn vars(arrays: &[pyo3::Py<Array>]) -> Vec<&Var> {
    arrays.iter().map(|array| &array.get().0).collect()
}

fn pair((values, indices): (Var, Tensor)) -> (Array, Array) {
    (values.into(), indices.into())
}

pub fn index(array: &Array) -> Result<Tensor> {
    as_index(array.value())
}

fn reduced(name: &str, x: &Var, dtype: Option<DType>, axes: &[i64], keepdims: bool, number: f64) -> Outcome<Array> {
    // The library refuses an empty list of dimensions.
    if axes.is_empty() {
        return reduced(name, &x.unsqueeze(-1)?, dtype, &[-1], false, number);
    }
    let terms = dtype.filter(|dtype| dtype.0 != x.dtype()).map_or(x.expr(), |dtype| x.expr().to_dtype(dtype.0));
    Ok(match name {
        "sum" => terms.sum(axes, keepdims)?.into(),
        "prod" => terms.prod(axes, keepdims)?.into(),
        "mean" => terms.mean(axes, keepdims)?.into(),
        "max" => terms.amax(axes, keepdims)?.into(),
        "min" => terms.amin(axes, keepdims)?.into(),
        "argmax" => terms.argmax(axes, keepdims)?.into(),
        "argmin" => terms.argmin(axes, keepdims)?.into(),
        "all" => terms.all(axes, keepdims)?.into(),
        "any" => terms.any(axes, keepdims)?.into(),
        "count_nonzero" => terms.count_nonzero(axes, keepdims)?.into(),
        "logsumexp" => terms.logsumexp(axes, keepdims)?.into(),
        "var" => terms.var(axes, number as usize, keepdims)?.into(),
        "std" => terms.std(axes, number as usize, keepdims)?.into(),
        "norm" => terms.norm(number, axes, keepdims)?.into(),
        _ => raise!(PyValueError, "there is no reduction {name:?}"),
    })
}

functions! {
    fn promote(a: DType, b: DTypeOrNumber) -> DType {
        match b {
            DTypeOrNumber::DType(b) => dtype::promote(a.0, b.0),
            DTypeOrNumber::Number(b) => Operand::Number(b).meeting(a.0),
        }
        .map(DType)
    }
    fn cuda_stream(device: Choice) -> usize { cuda::stream(&device.open()?).map(|stream| stream.expose_provenance()) }

    fn full(shape: Ints, value: Number, dtype: DType, device: Option<Choice>) -> Array {
        let one = Tensor::zeros((), dtype.0, &Choice::or_cpu(device)?)?;
        if shape.0.contains(&-1) {
            raise!(PyValueError, "shape {:?} has a negative size", shape.0);
        }
        one.expand(&shape.0[..])?.full_like(value.literal(dtype.0))
    }
    fn arange(count: u64, dtype: DType, device: Option<Choice>) -> Array {
        Tensor::arange(count, dtype.0, &Choice::or_cpu(device)?)
    }
    fn linspace(start: f64, stop: f64, count: i64, dtype: DType, device: Option<Choice>) -> Array {
        Tensor::linspace(start, stop, count, dtype.0, &Choice::or_cpu(device)?)
    }
    fn cast(x: &Array, dtype: DType) -> Array { x.to_dtype(dtype.0) }
    fn copy(x: &Array) -> Array { x.0.copy() }
    fn view(x: &Array, shape: Ints) -> Array { x.view(&shape.0[..]) }
    fn reshape(x: &Array, shape: Ints) -> Array { x.reshape(&shape.0[..]) }
    fn expand(x: &Array, shape: Ints) -> Array { x.expand(&shape.0[..]) }
    fn permute(x: &Array, axes: Ints) -> Array { x.permute(&axes.0[..]) }
    fn movedim(x: &Array, source: Ints, destination: Ints) -> Array { x.movedim(&source.0[..], &destination.0[..]) }
    fn cat(arrays: Vec<pyo3::Py<Array>>, axis: i64) -> Array { Var::cat(&promoted(&vars(&arrays))?, axis) }
    fn stack(arrays: Vec<pyo3::Py<Array>>, axis: i64) -> Array { Var::stack(&promoted(&vars(&arrays))?, axis) }
    fn roll(x: &Array, shifts: Ints, axes: Ints) -> Array { x.roll(&shifts.0[..], &axes.0[..]) }
    fn tile(x: &Array, repeats: Ints) -> Array { x.tile(&repeats.0[..]) }
    fn repeat_interleave(x: &Array, repeats: Operand<'_>, axis: i64) -> Array {
        x.repeat_interleave(repeats.to_plain(Inner::I64), axis)
    }
    fn reduce(name: &str, x: &Array, dtype: Option<DType>, axes: Ints, keepdims: bool, number: f64) -> Array {
        reduced(name, x, dtype, &axes.0, keepdims, number)
    }
    fn cumsum(x: &Array, axis: i64) -> Array { x.cumsum(axis) }
    fn cumprod(x: &Array, axis: i64) -> Array { x.cumprod(axis) }
    fn sort(x: &Array, axis: i64, descending: bool) -> (Array, Array) { x.sort(axis, descending).map(pair) }
    fn argsort(x: &Array, axis: i64, descending: bool) -> Array { x.argsort(axis, descending) }
    fn nonzero(x: &Array) -> Array { x.nonzero() }
    fn searchsorted(sorted: &Array, values: &Array, right: bool) -> Array {
        let both = promoted(&[sorted, values])?;
        both[0].value().searchsorted(both[1].value(), right)
    }
    fn isin(x: &Array, others: &Array) -> Array {
        let both = promoted(&[x, others])?;
        both[0].value().isin(both[1].value())
    }
    fn unique(x: &Array) -> Array { x.untracked()?.unique() }
    fn unique_all(x: &Array) -> (Array, Array, Array, Array) {
        x.untracked()?.unique_all().map(|all| (all.values.into(), all.indices.into(), all.inverse.into(), all.counts.into()))
    }
    fn tensordot(a: &Array, b: &Array, axes: Ints, others: Ints) -> Array {
        let both = promoted(&[a, b])?;
        both[0].tensordot(&both[1], &axes.0[..], &others.0[..])
    }
    fn vecdot(a: &Array, b: &Array) -> Array {
        let both = promoted(&[a, b])?;
        both[0].vecdot(&both[1], -1)
    }

    /// The matrix product. With `fused`, each term is a fused multiply-add, which is faster and has other bits.
    #[pyo3(signature = (x1, x2, /, *, fused = false))]
    fn matmul(x1: Factor<'_>, x2: Factor<'_>, fused: bool) -> Either {
        match x1 {
            Factor::Dense(x1) => sparse::dense_times(x1, x2, fused).map(Either::from),
            Factor::Sparse(_) if fused => raise!(PyNotImplementedError, "only a dense product can be fused"),
            Factor::Sparse(x1) => sparse::sparse_times(x1, x2),
        }
    }

    /// A copy of each matrix with zeros above its `k`th diagonal.
    #[pyo3(signature = (x, /, *, k = 0))]
    fn tril(x: &Array, k: i128) -> Array { x.tril(k.clamp(i64::MIN.into(), i64::MAX.into()) as i64) }

    /// A copy of each matrix with zeros below its `k`th diagonal.
    #[pyo3(signature = (x, /, *, k = 0))]
    fn triu(x: &Array, k: i128) -> Array { x.triu(k.clamp(i64::MIN.into(), i64::MAX.into()) as i64) }

    /// The elements at `indices` along an axis, where the other axes broadcast. A negative index counts from the end.
    #[pyo3(signature = (x, indices, /, *, axis = -1), text_signature = "(x, indices, /, *, axis=-1)")]
    fn take_along_axis(x: &Array, indices: &Array, axis: i64) -> Array { x.take_along_dim(&index(indices)?, axis) }

    /// The array itself if its elements are adjacent and in row-major order, and otherwise a copy in which they are.
    #[pyo3(signature = (x, /))]
    fn contiguous(x: &Array) -> Array { x.contiguous() }

    /// A view of the diagonals between two axes, which become the last one.
    #[pyo3(signature = (x, /, *, offset = 0, axis1 = -2, axis2 = -1), text_signature = "(x, /, *, offset=0, axis1=-2, axis2=-1)")]
    fn diagonal(x: &Array, offset: i64, axis1: i64, axis2: i64) -> Array { x.diagonal(offset, axis1, axis2) }

    /// A view of the windows of `size` along an axis, `step` apart. A new last axis runs through each window.
    #[pyo3(signature = (x, /, size, step, *, axis = -1), text_signature = "(x, /, size, step, *, axis=-1)")]
    fn unfold(x: &Array, size: i64, step: i64, axis: i64) -> Array { x.unfold(axis, size, step) }

    /// The `k` largest or smallest values along an axis, in order, and their indices.
    #[pyo3(signature = (x, k, /, *, axis = -1, largest = true), text_signature = "(x, k, /, *, axis=-1, largest=True)")]
    fn topk(x: &Array, k: i64, axis: i64, largest: bool) -> (Array, Array) { x.topk(k, axis, largest).map(pair) }

    /// A copy of `x` with `source` written at `indices` along an axis, as PyTorch's `scatter`. The last duplicate wins.
    #[pyo3(signature = (x, indices, source, /, *, axis = 0))]
    fn scatter(x: &Array, indices: &Array, source: Operand<'_>, axis: i64) -> Array {
        x.scatter(axis, &index(indices)?, source.to_expr(source.meeting(x.dtype())?))
    }

    /// As `scatter`, but values that meet are combined in a fixed order, by `"sum"`, `"prod"`, `"mean"`, `"amax"` or `"amin"`.
    #[pyo3(signature = (x, indices, source, reduce, /, *, axis = 0, include_self = true))]
    fn scatter_reduce(x: &Array, indices: &Array, source: Operand<'_>, reduce: &str, axis: i64, include_self: bool) -> Array {
        x.scatter_reduce(axis, &index(indices)?, source.to_expr(source.meeting(x.dtype())?), reduce.parse()?, include_self)
    }

    /// A copy of `x` with each slice of `source` along an axis added to the slice that `indices` names, in a fixed order.
    #[pyo3(signature = (x, indices, source, /, *, axis = 0))]
    fn index_add(x: &Array, indices: &Array, source: &Array, axis: i64) -> Array {
        x.index_add(axis, &index(indices)?, source)
    }

    /// As `index_add`, with any reduction of `scatter_reduce`.
    #[pyo3(signature = (x, indices, source, reduce, /, *, axis = 0, include_self = true))]
    fn index_reduce(x: &Array, indices: &Array, source: &Array, reduce: &str, axis: i64, include_self: bool) -> Array {
        x.index_reduce(axis, &index(indices)?, source, reduce.parse()?, include_self)
    }
}
