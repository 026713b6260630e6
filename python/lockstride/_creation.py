"""The standard's functions that make arrays."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from . import _core
from ._core import Array, Device, DType
from ._dtypes import dtype_of_number, iinfo, isdtype
from ._manipulation import broadcast_arrays, reshape

Shape = int | Sequence[int]

# DLPack's numbers for kinds of device.
_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 1, 2, 13


def _converted(x: Array, dtype: DType | None, device: Device | str | None, copy: bool | None) -> Array:
    target = x.device if device is None else Device(device)
    if dtype in (None, x.dtype) and target == x.device:
        return _core.copy(x) if copy else x
    if copy is False:
        raise ValueError(
            f"going from {x.dtype} on {x.device} to {dtype or x.dtype} on {target} is a copy, and `copy` is False"
        )
    return _core.cast(x, dtype or x.dtype).to_device(target)


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """An array of numbers, of nested lists, or over the memory of any object with a buffer or with DLPack.

    Memory is shared where that is possible. `copy=True` always copies, and `copy=False` raises `ValueError` where it would.
    The device defaults to the object's own, or to the CPU. Memory that is misaligned is copied.

    A gradient does not notice the owner's writes, so pass `copy=True` for a buffer that is filled again before `backward`.
    """
    if isinstance(obj, Array):
        return _converted(obj, dtype, device, copy)
    if isinstance(obj, int | float | list | tuple | range):
        if copy is False:
            raise ValueError(f"a Python {type(obj).__name__} must be copied, and `copy` is False")
        plain = _core.from_lists(list(obj) if isinstance(obj, range) else obj, dtype, device)
        if plain is not None:
            return plain
        assert isinstance(obj, list | tuple)
        device = device or next((item.device for item in obj if isinstance(item, Array)), None)
        return _core.stack([asarray(item, dtype=dtype, device=device) for item in obj], 0)
    try:
        buffer = memoryview(obj)
    except TypeError:
        if hasattr(obj, "__dlpack__"):
            return _converted(_imported(obj, None if copy else copy)[0], dtype, device, copy)
        if hasattr(obj, "__array__"):
            return asarray(
                obj.__array__(**{"copy": False} if copy is False else {}), dtype=dtype, device=device, copy=copy
            )
        raise TypeError(f"a {type(obj).__name__} is no real number, list or array") from None
    return _converted(_core.from_buffer(buffer, None, copy is not False), dtype, device, copy)


def _imported(x: Any, copy: bool | None, device: Device | None = None) -> tuple[Array, bool]:
    """The array from `x.__dlpack__`, on `device` if one is given, and whether the producer copied it."""
    kind, index = x.__dlpack_device__()
    options: dict[str, Any] = {} if copy is None else {"copy": copy}
    if device is not None:
        kind, index = options["dl_device"] = (_DLPACK_CUDA if device.backend == "cuda" else _DLPACK_CPU, device.index)
    stream = {"stream": _core.cuda_stream(f"cuda:{index}")} if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else {}
    try:
        capsule = x.__dlpack__(max_version=(1, 0), **stream, **options)
    except TypeError:
        # The standard has a consumer try again in this way, for producers from before DLPack 1.0.
        capsule = x.__dlpack__(**stream)
    return _core.from_capsule(capsule, copy is not False)


def from_dlpack(x: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Array:
    """An array over the memory of another library's array, on the CPU or on CUDA, with any strides.

    `copy=True` always copies, and `copy=False` is an error where it would.
    """
    if isinstance(x, Array):
        shared, is_copied = x, False
    else:
        is_reachable = x.__dlpack_device__()[0] in (_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
        shared, is_copied = _imported(
            x, None if copy else copy, None if is_reachable or device is None else Device("cpu")
        )
    if copy is False and device is not None and Device(device) != shared.device:
        raise BufferError(f"going from {shared.device} to {device} is a copy, and `copy` is False")
    return _converted(shared, None, device, copy and not is_copied or None)


def full(
    shape: Shape, fill_value: float | Array, *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """An array with `fill_value` everywhere. By default it has the dtype of that number."""
    if isinstance(fill_value, Array):
        return _core.copy(_core.expand(_converted(fill_value, dtype, device, None), shape))
    return _core.full(shape, fill_value, dtype or dtype_of_number(fill_value), device)


def full_like(
    x: Array, /, fill_value: float | Array, *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """An array with `fill_value` everywhere, and with the shape, dtype and device of `x`."""
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


def zeros(shape: Shape, *, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """An array of zeros."""
    return _core.full(shape, 0, dtype or _core.float64, device)


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """As `zeros`, with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """An array of ones."""
    return _core.full(shape, 1, dtype or _core.float64, device)


def ones_like(x: Array, /, *, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """As `ones`, with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty(shape: Shape, *, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """An array to write into. It holds zeros, so that no result depends on old memory."""
    return _core.full(shape, 0, dtype or _core.float64, device)


def empty_like(x: Array, /, *, dtype: DType | None = None, device: Device | str | None = None) -> Array:
    """As `empty`, with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Array:
    """The values `start + i * step` that lie before `stop`. With one number, they run from 0 up to it."""
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ValueError("the step must not be 0")
    are_integers = all(hasattr(number, "__index__") for number in (start, stop, step))
    dtype = dtype or (_core.int64 if are_integers else _core.float64)
    if not (are_integers and isdtype(dtype, "integral")):
        count = (
            len(range(int(start), int(stop), int(step))) if are_integers else math.ceil(max((stop - start) / step, 0))
        )
        return _core.cast(_core.arange(count, _core.float64, device) * float(step) + float(start), dtype)
    values, limits = range(int(start), int(stop), int(step)), iinfo(dtype)
    if values and not all(limits.min <= value <= limits.max for value in (values[0], values[-1])):
        raise OverflowError(f"{values} does not fit {dtype}")
    if (values.start, values.step) == (0, 1):
        return _core.arange(len(values), dtype, device)
    # Arithmetic modulo 2**64 gives the low bits of every integer dtype.
    return _core.cast(
        _core.arange(len(values), _core.uint64, device) * (values.step % 2**64) + values.start % 2**64, dtype
    )


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced values from `start` to `stop`, which is left out unless `endpoint` is true."""
    if num < 0:
        raise ValueError(f"the number of values must not be negative, as {num} is")
    values = _core.linspace(start, stop, num + (not endpoint), _core.float64, device)
    return _core.cast(values[:num], dtype or _core.float64)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Array:
    """A matrix with ones on its `k`th diagonal, and zeros elsewhere."""
    matrix = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    if -n_rows < k < matrix.shape[1]:
        _core.diagonal(matrix, offset=k)[...] = 1
    return matrix


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Views of vectors as the coordinates of a grid. With `"xy"`, the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'the indexing must be "xy" or "ij", not {indexing!r}')
    if any(array.ndim != 1 for array in arrays):
        raise ValueError(f"the arrays must be vectors, and have the shapes {[array.shape for array in arrays]}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = ([array.size if other == axis else 1 for other in range(len(arrays))] for array, axis in zip(arrays, axes))
    return broadcast_arrays(*map(reshape, arrays, shapes))
