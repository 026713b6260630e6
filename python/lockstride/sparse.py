"""Sparse arrays: matrices, and batches of them, whose products have the same bits on every device."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from . import _core
from ._core import Array, Device, DType, SparseArray, block_diag, from_coo, from_csc, from_csr, from_dense, one_hot
from ._creation import arange, asarray, from_dlpack
from ._dtypes import isdtype
from ._manipulation import concat, repeat, reshape
from ._reductions import diff
from ._searching import nonzero

__all__ = [
    "SparseArray",
    "block_diag",
    "eye",
    "from_coo",
    "from_csc",
    "from_csr",
    "from_dense",
    "from_scipy",
    "from_torch",
    "one_hot",
    "stack",
]


def eye(n: int, /, *, dtype: DType | None = None, device: Device | str | None = None) -> SparseArray:
    """The sparse identity matrix."""
    return _core.sparse_eye(n, dtype, device)


def stack(arrays: Sequence[SparseArray], /, *, axis: int = 0) -> SparseArray:
    """Sparse arrays of one shape, joined along a new axis."""
    return _core.sparse_stack(arrays, axis)


def from_scipy(matrix: Any, /, *, device: Device | str | None = None) -> SparseArray:
    """A copy of SciPy's sparse array or matrix, of any format. The device defaults to the CPU."""
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"a sparse array or matrix of SciPy is needed, not a {type(matrix).__name__}")
    if matrix.format in ("csr", "csc") and matrix.ndim == 2:
        lists = (matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz])
        pointers, indices, values = (asarray(part, device=device) for part in lists)
        return (from_csr if matrix.format == "csr" else from_csc)(pointers, indices, values, matrix.shape)
    listed = matrix.tocoo()
    return from_coo(asarray(listed.coords, device=device), asarray(listed.data, device=device), listed.shape)


def from_torch(tensor: Any, /, *, device: Device | str | None = None) -> SparseArray:
    """A copy of PyTorch's sparse tensor, in the COO, CSR or CSC layout and without its gradient.

    The device defaults to the tensor's own. `lockstride.torch` has products that keep PyTorch's gradients.
    """
    lists, values = _torch_parts(tensor)
    indices = _coordinates(tensor, [from_dlpack(part, device=device) for part in lists])
    return _from_listed(
        indices, reshape(from_dlpack(values.detach().resolve_neg(), device=device), -1), tuple(tensor.shape)
    )


def _indexed(array: SparseArray, key: Any) -> Array | SparseArray:
    """`array[key]`, where each axis takes an integer or a slice, and one may take a vector of indices or a mask."""
    keys = list(key) if isinstance(key, tuple) else [key]
    for at in [at for at, part in enumerate(keys) if part is ...][:1]:
        keys[at : at + 1] = [slice(None)] * (array.ndim + 1 - len(keys))
    if len(keys) > array.ndim:
        raise IndexError(f"{len(keys)} indices are too many for shape {array.shape}")
    if any(part is None or part is ... or isinstance(part, bool) for part in keys):
        raise IndexError("a sparse array takes no `None`, no bool and at most one `...` as an index")
    lists = [axis for axis, part in enumerate(keys) if isinstance(part, Sequence) or getattr(part, "ndim", 0) > 0]
    advanced = [axis for axis, part in enumerate(keys) if not isinstance(part, slice)]
    # NumPy would pair two lists, and move the axis of one that is apart from an integer.
    if len(lists) > 1 or (lists and advanced[-1] - advanced[0] >= len(advanced)):
        raise NotImplementedError("index a sparse array by one vector at a time, as in `a[rows][:, columns]`")
    for axis, part in reversed(list(enumerate(keys))):
        size = array.shape[axis]
        if axis in lists:
            array = array.take(_positions(asarray(part, device=array.device), size), axis=axis)
        elif not isinstance(part, slice):
            array = array.take(operator.index(part), axis=axis)
        elif range(size)[part] != range(size):
            array = _sliced(array, axis, range(size)[part])
    return array if array.ndim > 0 else array.to_dense()


def _sliced(array: SparseArray, axis: int, kept: range) -> SparseArray:
    """The entries at a range of positions along an axis. Its memory follows the entries, however long the range is."""
    indices, step = array.indices(), kept.step if len(kept) > 1 else 1
    offsets = indices[axis] - kept.start
    indices[axis] = offsets // step
    is_kept = (offsets % step == 0) & (indices[axis] >= 0) & (indices[axis] < len(kept))
    shape = (*array.shape[:axis], len(kept), *array.shape[axis + 1 :])
    return from_coo(indices[:, is_kept], array.values()[is_kept], shape)


def _positions(vector: Array, size: int) -> Array:
    """The positions along an axis of this size that a mask or a vector of indices selects."""
    if vector.ndim != 1 or (vector.dtype == _core.bool and vector.size != size):
        raise IndexError(f"an index of shape {vector.shape} does not suit an axis of size {size}")
    if vector.dtype == _core.bool:
        return nonzero(vector)[0]
    if vector.size > 0 and not isdtype(vector.dtype, "integral"):
        raise TypeError(f"indices must be integers or bools, not {vector.dtype.name}")
    signed = _core.cast(vector, _core.int64)
    return _core.where((signed < 0) & (signed >= -size), signed + size, signed)


def _from_listed(indices: Array, values: Array, shape: tuple[int, ...]) -> SparseArray:
    """As `from_coo`, but without a sort for entries that are in the order of the transpose, as those of PyTorch's transposes are."""
    if len(shape) > 1:
        axes = [*range(len(shape) - 2), -1, -2]
        # The first entries are enough for a guess, on which only the speed depends.
        first = list(zip(*indices[:, :256].tolist()))
        if first != sorted(first) and first == sorted(first, key=lambda entry: [entry[axis] for axis in axes]):
            return from_coo(_core.stack([indices[axis] for axis in axes], 0), values, [shape[axis] for axis in axes]).mT
    return from_coo(indices, values, shape)


def _torch_parts(tensor: Any) -> tuple[tuple[Any, ...], Any]:
    """The tensors that hold the pattern of PyTorch's sparse tensor, and the one that holds its values."""
    match str(getattr(tensor, "layout", type(tensor).__name__)):
        case "torch.sparse_coo" | "torch.sparse_csr" | "torch.sparse_csc" if tensor.dense_dim() > 0:
            raise NotImplementedError("a sparse tensor with dense dimensions is unsupported")
        case "torch.sparse_coo":
            return (tensor._indices(),), tensor._values()
        case "torch.sparse_csr":
            return (tensor.crow_indices(), tensor.col_indices()), tensor.values()
        case "torch.sparse_csc":
            return (tensor.ccol_indices(), tensor.row_indices()), tensor.values()
        case other:
            raise TypeError(f"a PyTorch tensor in the COO, CSR or CSC layout is needed, not {other}")


def _coordinates(tensor: Any, lists: list[Array]) -> Array:
    """The coordinates `[ndim, count]` of the values of PyTorch's sparse tensor, given the lists of its pattern."""
    if len(lists) == 1:
        return lists[0]
    pointers, inner = lists
    sizes = (*pointers.shape[:-1], pointers.shape[-1] - 1)
    outer = repeat(arange(math.prod(sizes), device=pointers.device), reshape(diff(pointers), -1))
    rows = [outer // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
    rows.insert(len(rows) - (str(tensor.layout) == "torch.sparse_csc"), reshape(inner, -1))
    return concat([row[None] for row in rows])
