"""PyTorch's sparse products and scatters, with the same bits in every run and on every device.

Each function takes and gives PyTorch's tensors, on the CPU or on CUDA, and has first derivatives through `torch.autograd`.
Dense operands and results are shared, and not copied.

>>> import torch
>>> import lockstride.torch
>>> a = torch.eye(2).expand(3, 2, 2).to_sparse()
>>> lockstride.torch.bmm(a, torch.ones(3, 2, 4)).shape
torch.Size([3, 2, 4])
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _core
from ._core import Array, SparseArray
from ._creation import from_dlpack
from ._torch_patterns import Prepared, clear_cache, prepared_for

__all__ = ["Prepared", "bmm", "clear_cache", "index_add", "matmul", "prepare", "scatter_reduce"]

Operand = torch.Tensor | Prepared


def _shared(tensor: torch.Tensor) -> Array:
    return from_dlpack(tensor.detach().resolve_neg())


def _is_sparse(operand: Operand) -> bool:
    return isinstance(operand, Prepared) or operand.layout != torch.strided


class _Bridge(torch.autograd.Function):
    """Runs a function of our arrays as one step of PyTorch's graph. Our own tape gives its gradients."""

    @staticmethod
    def forward(
        ctx: Any,
        function: Callable[..., Array],
        operands: Sequence[Operand],
        needed: Sequence[torch.Tensor],
        needs_result: bool,
        *tensors: torch.Tensor,
    ) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        ctx.operands = [operand if isinstance(operand, Prepared) else None for operand in operands]
        arrays: list[Any] = [_array(operand) for operand in operands]
        ctx.arrays = [_core.variable(x) if wanted else x for x, wanted in zip(arrays, ctx.needs_input_grad[4:])]
        ctx.output = function(*ctx.arrays)
        result = torch.from_dlpack(ctx.output.detach())
        # Our tape cannot see PyTorch's writes to the memory that it reads, so PyTorch checks for them.
        ctx.save_for_backward(*needed, *[result] * needs_result)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        _ = ctx.saved_tensors
        gradients = ctx.output.backward(_shared(gradient), retain_graph=True)
        found = [gradients.get(x) if x.requires_grad else None for x in ctx.arrays]
        shares = (
            None if share is None else torch.from_dlpack(share) if operand is None else operand._gradient(share)
            for operand, share in zip(ctx.operands, found)
        )
        return (None, None, None, None, *shares)


def _array(operand: Operand) -> Array | SparseArray:
    return operand._array() if isinstance(operand, Prepared) else _shared(operand)


def _call(
    function: Callable[..., Array],
    operands: Sequence[Operand],
    needed: Sequence[torch.Tensor],
    needs_result: bool = False,
) -> torch.Tensor:
    """Calls `function` on the operands as our arrays. `needed` has the tensors that its gradients read."""
    tensors = [operand._tensor if isinstance(operand, Prepared) else operand for operand in operands]
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise TypeError(
            f"the operands must have one dtype, not {' and '.join(str(tensor.dtype) for tensor in tensors)}"
        )
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        result: torch.Tensor = _Bridge.apply(function, operands, needed, needs_result, *tensors)  # type: ignore[no-untyped-call]
        return result
    return torch.from_dlpack(function(*map(_array, operands)))


def prepare(a: torch.Tensor) -> Prepared:
    """Compresses a sparse tensor now. `bmm` and `matmul` take the result in its place, and look nothing up.

    The result keeps the pattern and the values that `a` has now. If `a` requires a gradient, its values are read again at each call.
    """
    return Prepared(a)


def matmul(input: Operand, other: Operand) -> torch.Tensor:
    """`torch.matmul`, where one factor may be sparse, in the COO, CSR or CSC layout. Its gradient stays on its pattern.

    A sparse factor is compressed only once. Passed again with the same version counter and storage, it is not read again, which misses a
    write through another tensor, such as the one that it was built from. Build a new one after such a write, or call `clear_cache`.
    """
    if _is_sparse(input) and _is_sparse(other):
        raise NotImplementedError("only one factor may be sparse; `lockstride.sparse` multiplies two")
    factors = [prepared_for(x) if isinstance(x, torch.Tensor) and _is_sparse(x) else x for x in (input, other)]
    is_tracked = [(x._tensor if isinstance(x, Prepared) else x).requires_grad for x in factors]
    # Each factor's gradient reads the other factor, and a sparse one is a copy.
    needed = [x for x, is_needed in zip(factors, reversed(is_tracked)) if is_needed and isinstance(x, torch.Tensor)]
    return _call(lambda a, b: a @ b, factors, needed)


def bmm(input: Operand, mat2: Operand) -> torch.Tensor:
    """`torch.bmm`, where one factor may be sparse. It is `matmul` of two batches of one size."""
    if (len(input.shape), len(mat2.shape)) != (3, 3) or input.shape[0] != mat2.shape[0]:
        raise ValueError(f"bmm: {tuple(input.shape)} and {tuple(mat2.shape)} must be batches of equally many matrices")
    return matmul(input, mat2)


def index_add(
    input: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    """`torch.index_add`, with the slices for one index added in a fixed order."""

    def add(x: Array, terms: Array) -> Array:
        return _core.index_add(x, _shared(index), terms if alpha == 1 else terms * alpha, axis=dim)

    return _call(add, [input, source], [index])


def scatter_reduce(
    input: torch.Tensor, dim: int, index: torch.Tensor, src: torch.Tensor, reduce: str, *, include_self: bool = True
) -> torch.Tensor:
    """`torch.scatter_reduce`, with the values for one element combined in a fixed order."""

    def combine(x: Array, terms: Array) -> Array:
        return _core.scatter_reduce(x, _shared(index), terms, reduce, axis=dim, include_self=include_self)

    is_linear = reduce in ("sum", "mean")
    return _call(combine, [input, src], [index] if is_linear else [index, input, src], not is_linear)
