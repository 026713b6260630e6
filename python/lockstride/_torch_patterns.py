"""Keeps the compressed forms of PyTorch's sparse tensors, so that a repeated product does not sort again.

There are two caches. One finds a tensor that was seen before by its version counter and its storages, and reads nothing. The other
finds a new tensor's pattern among the last few by comparing the indices, which serves a tensor that each step builds anew.
"""

import functools
import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import torch
import torch.utils.dlpack
from torch.utils.weak import WeakIdKeyDictionary

from . import _core
from ._core import Array, SparseArray
from ._creation import arange, from_dlpack, zeros
from ._manipulation import reshape
from .sparse import _coordinates, _from_listed, _torch_parts

# How many patterns are kept after their tensors are gone.
_RECENT_PATTERNS = 8


def shared(tensor: torch.Tensor) -> Array:
    """Our array over a dense tensor's memory."""
    return from_dlpack(tensor.detach().resolve_neg())


def to_torch(x: Array) -> torch.Tensor:
    """PyTorch's tensor over our array's memory."""
    return torch.utils.dlpack.from_dlpack(x)


def _values(tensor: torch.Tensor) -> Array:
    return reshape(shared(_torch_parts(tensor)[1]), -1)


class _Pattern:
    """The indices of one of PyTorch's tensors, and our array on the same pattern."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.kind = (tensor.layout, tensor.shape, tensor.device)
        self.lists = [part.detach().clone() for part in _torch_parts(tensor)[0]]
        self.coordinates = _coordinates(tensor, [from_dlpack(part) for part in self.lists])
        self.array = _from_listed(self.coordinates, _values(tensor), tuple(tensor.shape))

    def matches(self, tensor: torch.Tensor) -> bool:
        is_alike = self.kind == (tensor.layout, tensor.shape, tensor.device)
        return is_alike and all(map(torch.equal, self.lists, _torch_parts(tensor)[0]))

    @functools.cached_property
    def sources(self) -> Array | None:
        """For each of our entries, the position of its value in the tensor. It is None if there are duplicates."""
        count = self.coordinates.shape[1]
        if count != self.array.nnz:
            return None
        return _core.from_coo(self.coordinates, arange(count, device=self.array.device), self.array.shape).values()

    @functools.cached_property
    def indices(self) -> Array:
        return self.array.indices()

    @functools.cached_property
    def places(self) -> Array:
        """For each value in the tensor, our entry that it belongs to."""
        shape = self.array.shape
        if math.prod(shape) >= 2**63:
            raise NotImplementedError(f"shape {shape} has too many elements to number")

        def numbered(coordinates: Array) -> Array:
            return functools.reduce(
                lambda number, axis: number * shape[axis] + coordinates[axis], range(1, len(shape)), coordinates[0]
            )

        return _core.searchsorted(numbered(self.indices), numbered(self.coordinates), False)

    def holding(self, values: Array) -> SparseArray:
        """Our array with these values, which are in the tensor's order."""
        if self.sources is not None:
            return self.array.with_values(values[self.sources])
        sums = zeros(self.array.nnz, dtype=values.dtype, device=values.device)
        return self.array.with_values(_core.index_reduce(sums, self.places, values, "sum", include_self=False))


class Compressed(NamedTuple):
    """Our copy of a sparse tensor. Its gradient goes to a tensor of `layout`: the sparse one itself, or a dense one of its values."""

    pattern: _Pattern
    array: SparseArray
    layout: torch.layout

    def gradient(self, gradient: SparseArray) -> torch.Tensor:
        """Our gradient of the array, as PyTorch's gradient of the tensor."""
        pattern, values = self.pattern, gradient.values()
        if self.layout == torch.sparse_coo:
            indices = to_torch(+pattern.indices)
            return torch.sparse_coo_tensor(
                indices, to_torch(values), self.array.shape, is_coalesced=True, check_invariants=False
            )
        own = to_torch(values[pattern.places])
        if self.layout == torch.strided:
            return own
        pointers, inner = (part.clone() for part in pattern.lists)
        return torch.sparse_compressed_tensor(
            pointers, inner, own.view(inner.shape), self.array.shape, layout=self.layout, check_invariants=False
        )


class Prepared:
    """A sparse tensor in its compressed form, from `prepare`."""

    def __init__(self, source: torch.Tensor, compressed: Compressed) -> None:
        self._source, self._compressed = source, compressed

    @property
    def shape(self) -> torch.Size:
        """The sparse tensor's shape."""
        return torch.Size(self._compressed.array.shape)

    def with_values(self, values: torch.Tensor) -> "Prepared":
        """The same pattern with a copy of these values, which get the gradient. They are a vector, in the order of the tensor's own."""
        pattern = self._compressed.pattern
        if values.shape != pattern.coordinates.shape[1:]:
            raise ValueError(
                f"the values have shape {tuple(values.shape)}, and must have {pattern.coordinates.shape[1:]}"
            )
        return Prepared(values, Compressed(pattern, pattern.holding(shared(values)), torch.strided))


# Threads that race on these caches at worst compress a pattern twice.
_recent: deque[_Pattern] = deque(maxlen=_RECENT_PATTERNS)
_seen = WeakIdKeyDictionary()


def _by_content(tensor: torch.Tensor) -> Compressed:
    found = next((pattern for pattern in _recent.copy() if pattern.matches(tensor)), None)
    pattern = found or _Pattern(tensor)
    with suppress(ValueError, IndexError):
        _recent.remove(pattern)
    _recent.appendleft(pattern)
    return Compressed(pattern, pattern.holding(_values(tensor)) if found else pattern.array, tensor.layout)


def compressed(tensor: torch.Tensor) -> Compressed:
    """Our copy of a sparse tensor, from the caches as far as they have it."""
    lists, values = _torch_parts(tensor)
    if tensor.is_inference():
        # It has no version counter.
        return _by_content(tensor)
    key = (
        tensor._version,
        tensor.requires_grad,
        tensor.shape,
        *((part.data_ptr(), part.shape, part.dtype) for part in (*lists, values)),
    )
    known: Compressed
    seen_key, known = _seen.get(tensor, (None, None))  # type: ignore[no-untyped-call]
    if seen_key != key:
        known = _by_content(tensor)
        _seen[tensor] = (key, known)
    elif tensor.requires_grad:
        # An optimiser changes learned values through another tensor, so no version counter tells of it.
        return known._replace(array=known.pattern.holding(_values(tensor)))
    return known


def clear_cache() -> None:
    """Forgets every compressed form but those from `prepare`, and frees their memory."""
    _recent.clear()
    _seen.clear()
