"""The methods of arrays that convert to NumPy, to SciPy and to pickles. The extension module calls these functions.

NumPy and SciPy are imported only by the calls that need them.
"""

from collections.abc import Callable
from typing import Any

from . import _core
from ._core import Array, Device, DType, SparseArray
from ._creation import asarray

# The version of the arguments in a pickle.
_PICKLE_FORMAT = 1


def as_index(index: Any, device: Device) -> Array:
    """A bool, a list or another library's array, as an index. An empty list holds integers."""
    array = asarray(index, device=device)
    return _core.cast(array, _core.int64) if array.size == 0 and isinstance(index, list | tuple) else array


def to_numpy(x: Array, dtype: Any = None, copy: bool | None = None) -> Any:
    import numpy

    if x.device.backend != "cpu":
        x, copy = asarray(x, device="cpu", copy=copy), None
    return numpy.array(memoryview(x), dtype=dtype, copy=copy)  # type: ignore[arg-type]


def to_scipy(a: SparseArray) -> Any:
    import scipy.sparse

    if a.ndim != 2:
        return scipy.sparse.coo_array((to_numpy(a.values()), tuple(to_numpy(a.indices()))), shape=a.shape)
    pointers, columns, values = map(to_numpy, a.to_csr())
    return scipy.sparse.csr_array((values, columns, pointers), shape=a.shape)


def product_with_numpy(a: SparseArray, other: Any, is_on_the_left: bool) -> Any:
    """A sparse array's product with NumPy's array, which is NumPy's too, as SciPy's would be."""
    if not hasattr(other, "__array_interface__"):
        return NotImplemented
    x = asarray(other, device=a.device)
    return to_numpy(x @ a if is_on_the_left else a @ x)


def _check_format(version: int) -> None:
    if version != _PICKLE_FORMAT:
        raise ValueError(f"the pickle has format {version}, and this version of lockstride reads {_PICKLE_FORMAT}")


def reduce_array(x: Array) -> tuple[Callable[..., Array], tuple[Any, ...]]:
    host = x.detach().to_device("cpu")
    # No buffer holds bfloat16, but float32 holds each of its values.
    stored = _core.cast(host, _core.float32) if x.dtype == _core.bfloat16 else host
    elements = memoryview(stored).tobytes()  # type: ignore[arg-type]
    return load_array, (_PICKLE_FORMAT, elements, stored.dtype, x.dtype, x.shape, str(x.device), x.requires_grad)


def load_array(
    version: int, elements: bytes, stored: DType, dtype: DType, shape: tuple[int, ...], device: str, is_variable: bool
) -> Array:
    """Pickles name this function, so it must keep its name and its module."""
    _check_format(version)
    x = asarray(_core.view(_core.from_buffer(elements, stored, True), shape), dtype=dtype, device=device, copy=True)
    return _core.variable(x) if is_variable else x


def reduce_sparse(a: SparseArray) -> tuple[Callable[..., SparseArray], tuple[Any, ...]]:
    return load_sparse, (_PICKLE_FORMAT, a.indices(), a.detach().values(), a.shape, a.requires_grad)


def load_sparse(version: int, indices: Array, values: Array, shape: tuple[int, ...], is_variable: bool) -> SparseArray:
    """Pickles name this function too."""
    _check_format(version)
    a = _core.from_coo(indices, values, shape)
    return _core.variable(a) if is_variable else a
