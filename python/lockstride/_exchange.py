"""The methods of arrays that convert to NumPy, to SciPy and to pickles. The extension module calls these functions.

NumPy and SciPy are imported only by the calls that need them.
"""

from collections.abc import Callable
from typing import Any

from . import _core, _scopes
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
        if _scopes.current().forbids and not copy:
            raise ValueError(
                f"NumPy would get a copy from {x.device}, and copies are forbidden here; `to_device` asks for one"
            )
        x, copy = asarray(x, device="cpu", copy=copy), None
    return numpy.array(memoryview(x), dtype=dtype, copy=copy)  # type: ignore[arg-type]


def _on_host(x: Array) -> Any:
    return to_numpy(x.to_device("cpu"))


def to_scipy(a: SparseArray) -> Any:
    import scipy.sparse

    if a.ndim != 2:
        return scipy.sparse.coo_array((_on_host(a.values()), tuple(_on_host(a.indices()))), shape=a.shape)
    pointers, columns, values = map(_on_host, a.to_csr())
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


def _check_untracked(x: Array | SparseArray) -> None:
    if x.requires_grad:
        raise RuntimeError("a pickle or a deep copy would lose the array's gradient; call `detach()` first")


def reduce_array(x: Array) -> tuple[Callable[..., Array], tuple[Any, ...]]:
    _check_untracked(x)
    # No buffer holds bfloat16, but float32 holds each of its values.
    stored = asarray(x, dtype=_core.float32 if x.dtype == _core.bfloat16 else None, device="cpu")
    elements = memoryview(stored).tobytes()  # type: ignore[arg-type]
    return load_array, (_PICKLE_FORMAT, elements, stored.dtype, x.dtype, x.shape, str(x.device))


def load_array(
    version: int, elements: bytes, stored: DType, dtype: DType, shape: tuple[int, ...], device: str
) -> Array:
    """Pickles name this function, so it must keep its name and its module."""
    _check_format(version)
    return asarray(_core.view(_core.from_buffer(elements, stored, True), shape), dtype=dtype, device=device, copy=True)


def reduce_sparse(a: SparseArray) -> tuple[Callable[..., SparseArray], tuple[Any, ...]]:
    _check_untracked(a)
    return load_sparse, (_PICKLE_FORMAT, a.indices(), a.values(), a.shape)


def load_sparse(version: int, indices: Array, values: Array, shape: tuple[int, ...]) -> SparseArray:
    """Pickles name this function too."""
    _check_format(version)
    return _core.from_coo(indices, values, shape)
