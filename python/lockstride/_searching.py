"""The standard's functions that sort and search. Every sort is stable, and puts NaN above everything."""

from typing import Literal, NamedTuple

from . import _core
from ._core import Array
from ._creation import asarray
from ._dtypes import result_type
from ._manipulation import take


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _as_arrays(x1: Array | float, x2: Array | float) -> tuple[Array, Array]:
    """Both operands as arrays, of which one may have been a number."""
    dtype = result_type(x1, x2)
    device = next(x.device for x in (x1, x2) if isinstance(x, Array))
    first, second = (x if isinstance(x, Array) else asarray(x, dtype=dtype, device=device) for x in (x1, x2))
    return first, second


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A copy that is sorted along an axis."""
    return _core.sort(x, axis, descending)[0]


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort the array along an axis."""
    return _core.argsort(x, axis, descending)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero."""
    if x.ndim == 0:
        raise ValueError("an array with no dimensions has no indices")
    return tuple(_core.nonzero(x).T)


def searchsorted(
    x1: Array, x2: Array | float, /, *, side: Literal["left", "right"] = "left", sorter: Array | None = None
) -> Array:
    """Where each value of `x2` would go in the vector `x1`, which is sorted, or which the indices `sorter` sort."""
    if side not in ("left", "right"):
        raise ValueError(f'the side must be "left" or "right", not {side!r}')
    return _core.searchsorted(*_as_arrays(x1 if sorter is None else take(x1, sorter), x2), side == "right")


def isin(x1: Array | float, x2: Array | float, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is among those of `x2`, or with `invert` is not."""
    found = _core.isin(*_as_arrays(x1, x2))
    return ~found if invert else found


def unique_values(x: Array, /) -> Array:
    """The distinct elements, in order. Each NaN counts as distinct."""
    return _core.unique(x)


def unique_all(x: Array, /) -> UniqueAll:
    """The distinct elements, where each first occurs, each element's index among them, and their counts."""
    return UniqueAll(*_core.unique_all(x))


def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct elements, and their counts."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct elements, and each element's index among them."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)
