"""The standard's functions that rearrange arrays. They give views wherever strides can express the result."""

import operator
from collections.abc import Sequence

from . import _core
from ._core import Array

Axes = int | Sequence[int]


def axes_of(axis: Axes | None, ndim: int) -> tuple[int, ...]:
    """Distinct axes, counted from the front. None stands for all."""
    given = range(ndim) if axis is None else axis if isinstance(axis, Sequence) else (axis,)
    for one in given:
        if not -ndim <= operator.index(one) < ndim:
            raise IndexError(f"axis {one} is out of range for {ndim} dimensions")
    axes = tuple(operator.index(one) % ndim for one in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{axis} names an axis twice")
    return axes


def only_axis(x: Array, axis: int | None) -> int:
    """An axis that may be left out for a vector."""
    if axis is None and x.ndim != 1:
        raise ValueError(f"shape {x.shape} is not that of a vector, so it needs an axis")
    return axes_of(axis or 0, x.ndim)[0]


def along(axis: int, index: int | slice | Array) -> tuple[int | slice | Array, ...]:
    """The key that indexes one axis, which is counted from the front."""
    return (slice(None),) * axis + (index,)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that all broadcast to."""
    ndim = max(map(len, shapes), default=0)
    columns = zip(*((1,) * (ndim - len(shape)) + tuple(shape) for shape in shapes))
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(distinct) > 1 or min(distinct) < 0 for distinct in sizes):
        raise ValueError(f"the shapes {shapes} do not broadcast")
    return tuple(distinct.pop() for distinct in sizes)


def broadcast_to(x: Array, /, shape: Sequence[int]) -> Array:
    """A view that repeats the elements over `shape`."""
    return _core.expand(x, broadcast_shapes(shape))


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Views of the arrays in the shape that all broadcast to."""
    shape = broadcast_shapes(*(array.shape for array in arrays))
    return tuple(_core.expand(array, shape) for array in arrays)


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Joins arrays along an axis. With None, it flattens them first."""
    return _core.cat([_core.reshape(array, -1) for array in arrays], 0) if axis is None else _core.cat(arrays, axis)


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Joins arrays of one shape along a new axis."""
    return _core.stack(arrays, axis)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view of each slice along an axis."""
    return tuple(moveaxis(x, axis, 0))


def expand_dims(x: Array, /, axis: Axes = 0) -> Array:
    """A view with new axes of size 1, at these positions of the result."""
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    new = axes_of(axis, ndim)
    return x[tuple(None if at in new else slice(None) for at in range(ndim))]


def squeeze(x: Array, /, axis: Axes) -> Array:
    """A view without these axes, which must have size 1."""
    axes = axes_of(axis, x.ndim)
    if any(x.shape[at] != 1 for at in axes):
        raise ValueError(f"axis {axis} of shape {x.shape} must have size 1")
    return x[tuple(0 if at in axes else slice(None) for at in range(x.ndim))]


def flip(x: Array, /, *, axis: Axes | None = None) -> Array:
    """A view with these axes reversed, or with all of them."""
    axes = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if at in axes else 1) for at in range(x.ndim))]


def moveaxis(x: Array, source: Axes, destination: Axes, /) -> Array:
    """A view with some axes in new positions, and the others in their old order."""
    return _core.movedim(x, axes_of(source, x.ndim), axes_of(destination, x.ndim))


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """A view whose axis `i` is `axes[i]` of `x`."""
    return _core.permute(x, axes)


def matrix_transpose(x: Array, /) -> Array:
    """A view with the last two axes swapped."""
    return x.mT


def reshape(x: Array, /, shape: Axes, *, copy: bool | None = None) -> Array:
    """The elements in row-major order under another shape, in which one size may be -1.

    It is a view whenever strides can express that. Otherwise it is a copy, or with `copy=False` a `ValueError` that says why.
    """
    if copy:
        return _core.reshape(_core.copy(x), shape)
    return _core.reshape(x, shape) if copy is None else _core.view(x, shape)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Repeats each slice along an axis, or with None each element, by one count or by its own."""
    return _core.repeat_interleave(_core.reshape(x, -1) if axis is None else x, repeats, axis or 0)


def roll(x: Array, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    """Shifts the elements along axes, and those that leave at one end enter at the other. With None, it rolls them as one list."""
    if axis is None:
        return _core.reshape(_core.roll(_core.reshape(x, -1), shift, 0), x.shape)
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)
    return (
        _core.roll(x, shift if isinstance(shift, Sequence) else (shift,) * len(axes), axes) if axes else _core.copy(x)
    )


def tile(x: Array, repetitions: Sequence[int], /) -> Array:
    """Repeats the whole array along its last axes."""
    return _core.tile(x, repetitions)


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices at `indices` along an axis. A negative index counts from the end."""
    if indices.dtype == _core.bool:
        raise IndexError("the indices must be integers, not bools")
    return x[along(only_axis(x, axis), indices)]


def positive(x: Array, /) -> Array:
    """A copy."""
    return +x


def real(x: Array, /) -> Array:
    """The array itself, since there are no complex numbers."""
    return x


def conj(x: Array, /) -> Array:
    """A copy, since there are no complex numbers."""
    return +x


def imag(x: Array, /) -> Array:
    """Zeros, since there are no complex numbers."""
    return _core.full(x.shape, 0, x.dtype, x.device)
