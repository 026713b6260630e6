//! NumPy's indexing. Integers, slices, `None` and `...` make a view, and arrays among them then gather from that view.

use lockstride::{DType, Tensor, autograd::Var};
use pyo3::{
    prelude::*,
    types::{PyBool, PyEllipsis, PyInt, PySlice, PyTuple, slice::PySliceIndices},
};

use crate::{
    array::Array,
    call::{self, Outcome, raise},
    device::Device,
    dtype,
    operand::Operand,
};

enum Item<Slice> {
    Integer(i64),
    Slice(Slice),
    NewAxis,
    /// It stands for this many whole dimensions.
    Ellipsis(usize),
    Array(Tensor),
}

impl<Slice> Item<Slice> {
    /// How many dimensions of the array it indexes.
    fn dims(&self) -> usize {
        match self {
            Self::NewAxis => 0,
            Self::Ellipsis(count) => *count,
            Self::Array(mask) if mask.dtype() == DType::Bool => mask.rank(),
            _ => 1,
        }
    }
}

/// What stands between the brackets, fitted to one array's shape.
pub struct Key(Vec<Item<PySliceIndices>>);

fn item<'py>(object: Bound<'py, PyAny>, array: &Var) -> PyResult<Item<Bound<'py, PySlice>>> {
    let py = object.py();
    Ok(if let Ok(slice) = object.cast::<PySlice>() {
        Item::Slice(slice.clone())
    } else if object.is_none() {
        Item::NewAxis
    } else if object.is_instance_of::<PyEllipsis>() {
        Item::Ellipsis(0)
    } else if let Ok(index) = object.cast::<Array>() {
        Item::Array(index.get().value().alias())
    } else if object.is_instance_of::<PyBool>() || object.hasattr("__len__")? {
        let index = call::from_python(py, "_exchange", "as_index")?.call1((object, Device::from(array.device())))?;
        Item::Array(index.cast::<Array>()?.get().value().alias())
    } else if let Ok(integer) = object.extract() {
        Item::Integer(integer)
    } else if object.is_instance_of::<PyInt>() {
        raise!(PyIndexError, "the index {object} is out of range")
    } else {
        raise!(PyIndexError, "an index is an integer, a slice, `...`, None or an array, not {}", object.repr()?)
    })
}

/// Whether a mask suits the dimensions that it starts at. The standard also lets it be empty along any of them.
fn fits(mask: &Tensor, sizes: &[usize]) -> bool {
    mask.shape().iter().zip(sizes).all(|(own, size)| own == size || *own == 0)
}

impl Key {
    pub fn parse(key: &Bound<'_, PyAny>, array: &Var) -> PyResult<Self> {
        let items: Vec<_> = match key.cast::<PyTuple>() {
            Ok(tuple) => tuple.iter().map(|object| item(object, array)).collect::<PyResult<_>>()?,
            Err(_) => vec![item(key.clone(), array)?],
        };
        let (shape, named) = (array.shape(), items.iter().map(Item::dims).sum::<usize>());
        if named > shape.len() {
            raise!(PyIndexError, "the index names {named} dimensions, and shape {shape:?} has {}", shape.len());
        }
        if items.iter().filter(|item| matches!(item, Item::Ellipsis(_))).count() > 1 {
            raise!(PyIndexError, "an index may have only one `...`");
        }
        let mut dim = 0;
        let fit = |item: Item<Bound<'_, PySlice>>| {
            let fitted = match item {
                Item::Slice(slice) => Item::Slice(slice.indices(shape[dim] as isize)?),
                Item::Ellipsis(_) => Item::Ellipsis(shape.len() - named),
                Item::Integer(integer) => Item::Integer(integer),
                Item::NewAxis => Item::NewAxis,
                Item::Array(index) if index.dtype().is_float() => {
                    raise!(PyIndexError, "an index array holds integers or bools, not {}", dtype::name(index.dtype()))
                }
                Item::Array(mask) if mask.dtype() == DType::Bool && !fits(&mask, &shape[dim..]) => {
                    raise!(
                        PyIndexError,
                        "a mask of shape {:?} does not fit shape {shape:?} at axis {dim}",
                        mask.shape()
                    )
                }
                Item::Array(index) => Item::Array(index),
            };
            dim += fitted.dims();
            Ok(fitted)
        };
        items.into_iter().map(fit).collect::<PyResult<_>>().map(Self)
    }

    /// The view, and the library's list of indices into it, which is empty unless the key has an array.
    fn split(&self, array: &Var) -> Outcome<(Var, Vec<Option<Tensor>>)> {
        let gathers = self.0.iter().any(|item| matches!(item, Item::Array(_)));
        let (mut view, mut indices, mut dim) = (array.clone(), Vec::new(), 0);
        for item in &self.0 {
            match item {
                // Beside an array, an integer counts as one, which decides where the gathered dimensions go.
                &Item::Integer(integer) if gathers => indices.push(Some(Tensor::full((), integer, array.device())?)),
                &Item::Integer(integer) => {
                    view = view.select(dim, integer)?;
                    continue;
                }
                Item::Slice(PySliceIndices { slicelength: 0, .. }) => view = view.narrow(dim, 0, 0)?,
                &Item::Slice(PySliceIndices { start, stop, step, .. }) => {
                    view = view.slice(dim, start, (stop >= 0).then_some(stop), step)?;
                }
                Item::NewAxis => view = view.unsqueeze(dim)?,
                Item::Ellipsis(_) => {}
                Item::Array(index) if index.dtype() == DType::Bool && index.rank() == 0 => {
                    view = view.unsqueeze(dim)?;
                    indices.push(Some(index.unsqueeze(0)?));
                    dim += 1;
                }
                Item::Array(mask) if mask.dtype() == DType::Bool => {
                    for (at, &len) in mask.shape().iter().enumerate().filter(|_| mask.numel() == 0) {
                        view = view.narrow(dim + at, 0, len)?;
                    }
                    indices.push(Some(mask.alias()));
                }
                Item::Array(index) => indices.push(Some(as_index(index)?)),
            }
            let kept = if let Item::NewAxis = item { 1 } else { item.dims() };
            if gathers && !matches!(item, Item::Integer(_) | Item::Array(_)) {
                indices.extend((0..kept).map(|_| None));
            }
            dim += kept;
        }
        Ok((view, indices))
    }

    pub fn get(&self, array: &Var) -> Outcome<Var> {
        let (view, indices) = self.split(array)?;
        if indices.is_empty() { Ok(view) } else { Ok(view.index(&borrowed(&indices))?) }
    }

    pub fn set(&self, array: &Var, value: Operand<'_>) -> Outcome<()> {
        let (values, (view, indices)) = (value.written_to(array)?, self.split(array)?);
        Ok(match (&indices[..], value) {
            ([], _) => view.value().assign(values),
            // One value under a mask needs no list of the mask's places, and so no wait.
            ([Some(mask)], Operand::Number(_)) if mask.dtype() == DType::Bool && mask.rank() == view.rank() => {
                view.value().masked_fill_(mask, values)
            }
            _ => view.value().index_put_(&borrowed(&indices), values, false),
        }?)
    }
}

fn borrowed(indices: &[Option<Tensor>]) -> Vec<Option<&Tensor>> {
    indices.iter().map(Option::as_ref).collect()
}

/// Integers of any dtype in one that the library takes as indices. One that is too large for that stays out of range.
pub fn as_index(index: &Tensor) -> lockstride::Result<Tensor> {
    match index.dtype() {
        DType::U64 => index.expr().minimum(i64::MAX).to_dtype(DType::I64).eval(),
        DType::I8 | DType::I16 | DType::U8 | DType::U16 | DType::U32 => index.to_dtype(DType::I64),
        _ => Ok(index.alias()),
    }
}
