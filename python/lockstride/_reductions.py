"""The standard's reductions, running sums and contractions. Each sum has one written order, on every device."""

import math
from collections.abc import Sequence

from . import _core
from ._core import Array, DType
from ._dtypes import floating, isdtype
from ._manipulation import Axes, along, axes_of, concat, moveaxis, only_axis


def _reduce(
    name: str, x: Array, axis: Axes | None, keepdims: bool, dtype: DType | None = None, number: float = 0
) -> Array:
    """Reduces the elements after a cast to `dtype`. `number` is a variance's correction or a norm's order."""
    return _core.reduce(name, x, dtype, axes_of(axis, x.ndim), keepdims, number)


def _total_dtype(x: Array, dtype: DType | None) -> DType:
    """The dtype of a sum or a product."""
    if dtype is not None or isdtype(x.dtype, "real floating"):
        return dtype or x.dtype
    return _core.uint64 if isdtype(x.dtype, "unsigned integer") else _core.int64


def _total(name: str, x: Array, axis: Axes | None, dtype: DType | None, keepdims: bool) -> Array:
    dtype = _total_dtype(x, dtype)
    return _core.cast(_reduce(name, x, axis, keepdims, dtype), dtype)


def _spread(name: str, x: Array, axis: Axes | None, correction: float, keepdims: bool) -> Array:
    count, dtype = math.prod(x.shape[at] for at in axes_of(axis, x.ndim)), floating(x.dtype)
    if 0 <= correction < count and correction == int(correction):
        return _reduce(name, x, axis, keepdims, dtype, correction)
    variance = _reduce("var", x, axis, keepdims, dtype) * (
        count / (count - correction) if correction < count else math.nan
    )
    return variance if name == "var" else _core.sqrt(variance)


def sum(x: Array, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    """The sum. By default, that of integers has 64 bits."""
    return _total("sum", x, axis, dtype, keepdims)


def prod(x: Array, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    """The product. By default, that of integers has 64 bits."""
    return _total("prod", x, axis, dtype, keepdims)


def mean(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The arithmetic mean."""
    return _reduce("mean", x, axis, keepdims, floating(x.dtype))


def var(x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The variance, whose divisor is the number of elements less `correction`."""
    return _spread("var", x, axis, correction, keepdims)


def std(x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The square root of `var`."""
    return _spread("std", x, axis, correction, keepdims)


def max(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


def min(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


def argmax(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The index of the first largest element."""
    return _reduce("argmax", x, axis, keepdims)


def argmin(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The index of the first smallest element."""
    return _reduce("argmin", x, axis, keepdims)


def all(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return _reduce("all", x, axis, keepdims, _core.bool)


def any(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return _reduce("any", x, axis, keepdims, _core.bool)


def count_nonzero(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The number of elements that are not zero."""
    return _reduce("count_nonzero", x, axis, keepdims)


def logsumexp(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))`, which does not overflow on the way."""
    return _reduce("logsumexp", x, axis, keepdims, floating(x.dtype))


def norm(x: Array, /, *, axis: Axes | None = None, p: float = 2, keepdims: bool = False) -> Array:
    """The vector norm of the order `p`, which is 1, 2 or infinity."""
    return _reduce("norm", x, axis, keepdims, floating(x.dtype), p)


def _running(x: Array, axis: int | None, dtype: DType | None, include_initial: bool, initial: int) -> Array:
    x = x[None] if x.ndim == 0 else x
    axis, dtype = only_axis(x, axis), _total_dtype(x, dtype)
    totals = _core.cast((_core.cumprod if initial else _core.cumsum)(_core.cast(x, dtype), axis), dtype)
    if not include_initial:
        return totals
    return concat([_core.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), initial, dtype, x.device), totals], axis=axis)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    """The running sums along an axis. With `include_initial`, a 0 comes first."""
    return _running(x, axis, dtype, include_initial, 0)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    """The running products along an axis. With `include_initial`, a 1 comes first."""
    return _running(x, axis, dtype, include_initial, 1)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    """The differences of neighbours along an axis, taken `n` times, after `prepend` and `append` have been joined on."""
    axis = only_axis(x, axis)
    if n < 0:
        raise ValueError(f"the order must not be negative, as {n} is")
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    difference = _core.not_equal if x.dtype == _core.bool else _core.subtract
    for _ in range(n):
        x = difference(x[along(axis, slice(1, None))], x[along(axis, slice(-1))])
        if x.shape[axis] == 0:
            break
    return x


def tensordot(x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    """Contracts the last `axes` axes of `x1` with the first of `x2`, or those in two lists."""
    if isinstance(axes, int):
        if not 0 <= axes <= x1.ndim or axes > x2.ndim:
            raise ValueError(f"the shapes {x1.shape} and {x2.shape} do not have {axes} axes to contract")
        axes = (range(x1.ndim - axes, x1.ndim), range(axes))
    return _core.tensordot(x1, x2, axes_of(axes[0], x1.ndim), axes_of(axes[1], x2.ndim))


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The dot products of the vectors along an axis. The other axes broadcast."""
    x1, x2 = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"the vectors have {x1.shape[-1]} and {x2.shape[-1]} elements")
    return _core.vecdot(x1, x2)
