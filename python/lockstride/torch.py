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
from typing import Any, NamedTuple

import torch

from . import _core
from ._core import Array
from ._creation import zeros
from ._torch_patterns import Compressed, Prepared, clear_cache, compressed, shared, to_torch

__all__ = ["Prepared", "bmm", "clear_cache", "index_add", "matmul", "prepare", "scatter_reduce"]


class _Step(NamedTuple):
    """One call, as PyTorch's graph keeps it. It holds no dense tensor, so that PyTorch decides how long those live."""

    function: Callable[..., Array]
    # For each operand: our form of it if it is sparse, and whether a gradient reads its values.
    sparse: Sequence[Compressed | None]
    is_read: Sequence[bool]

    def arrays(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        return [shared(tensor) if known is None else known.array for tensor, known in zip(tensors, self.sparse)]


class _Bridge(torch.autograd.Function):
    """Runs a function of our arrays as one step of PyTorch's graph. Its backward runs the function again, on our own tape."""

    @staticmethod
    def forward(ctx: Any, step: _Step, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        arrays = step.arrays(tensors)
        ctx.step, ctx.kinds = step, [(x.shape, x.dtype, x.device) for x in arrays]
        ctx.save_for_backward(
            *(x if is_read and not known else None for x, known, is_read in zip(tensors, step.sparse, step.is_read))
        )
        return to_torch(step.function(*arrays))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        step, wanted = ctx.step, ctx.needs_input_grad[1:]
        if gradient is None:
            return (None,) * (1 + len(wanted))
        if torch.is_grad_enabled():
            raise NotImplementedError("lockstride has no second derivatives, so `create_graph` must be False")
        if step.function is _core.matmul and step.sparse[0] and not wanted[0]:
            a, (shape, *_) = step.sparse[0].array, ctx.kinds[1]
            # The usual case needs one product, and no tape.
            if a.ndim == len(shape) > 1 and a.shape[:-2] == shape[:-2]:
                return None, None, to_torch(a.mT @ shared(gradient))

        arrays = []
        for known, saved, (shape, dtype, device), is_wanted in zip(step.sparse, ctx.saved_tensors, ctx.kinds, wanted):
            x = (
                known.array
                if known
                else _core.expand(zeros((), dtype=dtype, device=device), shape)
                if saved is None
                else shared(saved)
            )
            arrays.append(_core.variable(x) if is_wanted else x)
        gradients = step.function(*arrays).backward(shared(gradient))
        shares = (gradients.get(x) if is_wanted else None for x, is_wanted in zip(arrays, wanted))
        return None, *(
            None if share is None else known.gradient(share) if known else to_torch(share)
            for known, share in zip(step.sparse, shares)
        )


def _call(step: _Step, *tensors: torch.Tensor) -> torch.Tensor:
    """Runs a step whose first two operands hold values, and whose third is an index if there is one."""
    if tensors[0].dtype != tensors[1].dtype:
        raise TypeError(f"the operands must have one dtype, not {tensors[0].dtype} and {tensors[1].dtype}")
    dense = (tensor for tensor in tensors if tensor.layout == torch.strided)
    if any(torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None for tensor in dense):  # type: ignore[no-untyped-call]
        raise NotImplementedError("lockstride has no forward-mode derivatives")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        result: torch.Tensor = _Bridge.apply(step, *tensors)  # type: ignore[no-untyped-call]
        return result
    return to_torch(step.function(*step.arrays(tensors)))


def prepare(a: torch.Tensor) -> Prepared:
    """Compresses a sparse tensor now. `bmm` and `matmul` take the result in its place, and look nothing up.

    The result keeps the pattern and the values that `a` has now, and sends its gradient to `a`. For values that change, such as learned
    weights of edges, call its `with_values` in each step.
    """
    return Prepared(a, compressed(a))


def matmul(input: torch.Tensor | Prepared, other: torch.Tensor | Prepared) -> torch.Tensor:
    """`torch.matmul`, where one factor may be sparse, in the COO, CSR or CSC layout. Its gradient stays on its pattern.

    A sparse factor is compressed only once. Passed again with the same version counter and storage, it is not read again, which misses a
    write through another tensor, such as the one that it was built from. Build a new one after such a write, or call `clear_cache`.
    """
    tensors = [x._source if isinstance(x, Prepared) else x for x in (input, other)]
    sparse = [
        x._compressed if isinstance(x, Prepared) else None if x.layout == torch.strided else compressed(x)
        for x in (input, other)
    ]
    if all(sparse):
        raise NotImplementedError("only one factor may be sparse; `lockstride.sparse` multiplies two")
    # Each factor's gradient reads the other factor.
    return _call(_Step(_core.matmul, sparse, [tensor.requires_grad for tensor in reversed(tensors)]), *tensors)


def bmm(input: torch.Tensor | Prepared, mat2: torch.Tensor | Prepared) -> torch.Tensor:
    """`torch.bmm`, where one factor may be sparse. It is `matmul` of two batches of one size."""
    if (len(input.shape), len(mat2.shape)) != (3, 3) or input.shape[0] != mat2.shape[0]:
        raise ValueError(f"bmm: {tuple(input.shape)} and {tuple(mat2.shape)} must be batches of equally many matrices")
    return matmul(input, mat2)


def index_add(
    input: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    """`torch.index_add`, with the slices for one index added in a fixed order."""

    def add(x: Array, terms: Array, indices: Array) -> Array:
        return _core.index_add(x, indices, terms if alpha == 1 else terms * alpha, axis=dim)

    return _call(_Step(add, [None] * 3, [False, False, True]), input, source, index)


def scatter_reduce(
    input: torch.Tensor, dim: int, index: torch.Tensor, src: torch.Tensor, reduce: str, *, include_self: bool = True
) -> torch.Tensor:
    """`torch.scatter_reduce`, with the values for one element combined in a fixed order."""

    def combine(x: Array, terms: Array, indices: Array) -> Array:
        return _core.scatter_reduce(x, indices, terms, reduce, axis=dim, include_self=include_self)

    reads_values = reduce not in ("sum", "mean")
    return _call(_Step(combine, [None] * 3, [reads_values, reads_values, True]), input, src, index)
