"""The standard's functions on dtypes, and its inspection of devices and dtypes."""

import functools
from dataclasses import dataclass

from . import _core, _nvrtc
from ._core import Array, Device, DType

_SIGNED = (_core.int8, _core.int16, _core.int32, _core.int64)
_UNSIGNED = (_core.uint8, _core.uint16, _core.uint32, _core.uint64)
# For each float, the bits of its fraction and its largest exponent.
_FLOATS = {_core.float16: (10, 15), _core.bfloat16: (7, 127), _core.float32: (23, 127), _core.float64: (52, 1023)}
_KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (_core.bool,),
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _SIGNED + _UNSIGNED,
    "real floating": tuple(_FLOATS),
    "complex floating": (),
    "numeric": (*_SIGNED, *_UNSIGNED, *_FLOATS),
}


def _dtype_of(given: DType | Array) -> DType:
    if not isinstance(given, DType | Array):
        raise TypeError(f"a dtype or an array is needed, not {given!r}")
    return given if isinstance(given, DType) else given.dtype


def dtype_of_number(number: float) -> DType:
    """The dtype that a Python number has when no array decides."""
    return _core.bool if isinstance(number, bool) else _core.int64 if hasattr(number, "__index__") else _core.float64


def floating(dtype: DType) -> DType:
    """The dtype of a result that cannot be an integer."""
    return dtype if dtype in _FLOATS else _core.float64


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: Device | str | None = None) -> Array:
    """Casts the elements. Floats become integers by losing their fraction; they saturate, and NaN gives 0."""
    is_moved = device is not None and Device(device) != x.device
    if dtype == x.dtype and not is_moved:
        return _core.copy(x) if copy else x
    cast = _core.cast(x, dtype)
    return cast if device is None else cast.to_device(device)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether the dtype is `kind`, or is of a kind such as `"integral"` or `"real floating"`, or of any in a tuple."""
    if not isinstance(dtype, DType):
        raise TypeError(f"a dtype is needed, not {dtype!r}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtype == _dtype_of(kind)
    if kind not in _KINDS:
        raise ValueError(f"there is no kind {kind!r}, only {', '.join(map(repr, _KINDS))}")
    return dtype in _KINDS[kind]


def result_type(*arrays_and_dtypes: Array | DType | float) -> DType:
    """The dtype in which these operands meet. A Python number takes the others' dtype, unless it is of a later kind."""
    numbers = [given for given in arrays_and_dtypes if isinstance(given, int | float)]
    dtypes = [_dtype_of(given) for given in arrays_and_dtypes if not isinstance(given, int | float)]
    if not dtypes:
        raise ValueError("at least one array or dtype is needed")
    return functools.reduce(_core.promote, numbers, functools.reduce(_core.promote, dtypes))


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether the standard's promotion takes `from_` to `to`. It never does between bools, integers and floats."""
    source = _dtype_of(from_)
    if source == _core.uint64 or (to == _core.uint64 and source in _SIGNED):
        return source == to
    is_alike = any(isdtype(source, kind) and isdtype(to, kind) for kind in ("bool", "integral", "real floating"))
    return is_alike and _core.promote(source, to) == to


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: DType | Array, /) -> FloatInfo:
    """The limits of a float dtype."""
    dtype = _dtype_of(type)
    if dtype not in _FLOATS:
        raise ValueError(f"{dtype} is no float")
    fraction, exponent = _FLOATS[dtype]
    largest = (2 - 2.0**-fraction) * 2.0**exponent
    return FloatInfo(8 * dtype.itemsize, 2.0**-fraction, largest, -largest, 2.0 ** (1 - exponent), dtype)


def iinfo(type: DType | Array, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype not in _KINDS["integral"]:
        raise ValueError(f"{dtype} is no integer")
    count = 1 << 8 * dtype.itemsize
    least = -count // 2 if dtype in _SIGNED else 0
    return IntegerInfo(8 * dtype.itemsize, least + count - 1, least, dtype)


class Info:
    """What this namespace can do. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional features of the standard that are present."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _core.MAX_RANK}

    def default_device(self) -> Device:
        """The CPU."""
        return Device("cpu")

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType | None]:
        """The dtypes that Python's numbers and indices have. There is no complex one."""
        return {
            "real floating": _core.float64,
            "complex floating": None,
            "integral": _core.int64,
            "indexing": _core.int64,
        }

    def devices(self) -> tuple[Device, ...]:
        """The devices of every backend that is present. `Device(name)` tells why one is absent."""
        _nvrtc.load()
        found = _core.list_devices("cpu")
        for backend in ("wgpu", "cuda"):
            try:
                found += _core.list_devices(backend)
            except RuntimeError:
                continue
        return tuple(found)

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name, which leaves out `float16` and `bfloat16`."""
        standard = (_core.bool, *_SIGNED, *_UNSIGNED, _core.float32, _core.float64)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """The standard's way to ask for devices, dtypes and capabilities."""
    return Info()
