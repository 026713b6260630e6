"""Keeps the compressed forms of PyTorch's sparse tensors, so that a repeated product does not sort again.

There are two caches. One finds a tensor that was seen before by its version counter and its storages, and reads nothing. The other
finds a new tensor's pattern among the last few by comparing the indices, which serves a tensor that each step builds anew.
"""

import functools
import math
import threading
from collections import deque

import torch
from torch.utils.weak import WeakIdKeyDictionary

from . import _core
from ._core import Array, SparseArray
from ._creation import arange, from_dlpack, zeros
from ._manipulation import reshape
from .sparse import _coordinates, _torch_parts

# How many patterns are kept after their tensors are gone.
_RECENT_PATTERNS = 8


def _values(tensor: torch.Tensor) -> Array:
    return reshape(from_dlpack(_torch_parts(tensor)[1].detach().resolve_neg()), -1)


class _Pattern:
    """The indices of one of PyTorch's tensors, and our array on the same pattern."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.kind = (tensor.layout, tensor.shape, tensor.device)
        self.lists = [part.detach().clone() for part in _torch_parts(tensor)[0]]
        self.coordinates = _coordinates(tensor, [from_dlpack(part) for part in self.lists])
        self.array = _core.from_coo(self.coordinates, _values(tensor), tuple(tensor.shape))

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


_recent: deque[_Pattern] = deque(maxlen=_RECENT_PATTERNS)
_seen = WeakIdKeyDictionary()  # type: ignore[no-untyped-call]
_lock = threading.Lock()


def _compressed(tensor: torch.Tensor) -> tuple[_Pattern, SparseArray]:
    with _lock:
        candidates = list(_recent)
    found = next((pattern for pattern in candidates if pattern.matches(tensor)), None)
    pattern = found or _Pattern(tensor)
    with _lock:
        if pattern in _recent:
            _recent.remove(pattern)
        _recent.appendleft(pattern)
    return pattern, pattern.holding(_values(tensor)) if found else pattern.array


class Prepared:
    """A sparse tensor in its compressed form, from `prepare`."""

    def __init__(self, tensor: torch.Tensor, known: tuple[_Pattern, SparseArray] | None = None) -> None:
        self._tensor = tensor
        self._pattern, self._kept = known or _compressed(tensor)

    @property
    def shape(self) -> torch.Size:
        """The tensor's shape."""
        return self._tensor.shape

    def _array(self) -> SparseArray:
        # An optimiser changes learned values through another tensor, so no version counter tells of it.
        return self._pattern.holding(_values(self._tensor)) if self._tensor.requires_grad else self._kept

    def _gradient(self, gradient: SparseArray) -> torch.Tensor:
        """Our gradient of the array, as PyTorch's gradient of the tensor."""
        pattern, values = self._pattern, gradient.values()
        if self._tensor.layout == torch.sparse_coo:
            indices = torch.from_dlpack(+pattern.indices)
            return torch.sparse_coo_tensor(
                indices, torch.from_dlpack(values), self.shape, is_coalesced=True, check_invariants=False
            )
        pointers, inner = (part.clone() for part in pattern.lists)
        own = torch.from_dlpack(values[pattern.places]).view(inner.shape)
        return torch.sparse_compressed_tensor(
            pointers, inner, own, self.shape, layout=self._tensor.layout, check_invariants=False
        )


def prepared_for(tensor: torch.Tensor) -> Prepared:
    if tensor.is_inference():
        # It has no version counter.
        return Prepared(tensor)
    lists, values = _torch_parts(tensor)
    key = (tensor._version, tensor.shape, *((part.data_ptr(), part.shape, part.dtype) for part in (*lists, values)))
    with _lock:
        seen_key, known = _seen.get(tensor, (None, None))  # type: ignore[no-untyped-call]
    prepared = Prepared(tensor, known if seen_key == key else None)
    with _lock:
        _seen[tensor] = (key, (prepared._pattern, prepared._kept))
    return prepared


def clear_cache() -> None:
    """Forgets every compressed form but those from `prepare`, and frees their memory."""
    with _lock:
        _recent.clear()
        _seen.clear()
