#!/usr/bin/env python3
"""Record PyTorch's results as the `expect` of cases, and print one case a line.

    scripts/record-cases.py > src/conformance/suites/recorded.jsonl   # the built-in `pytorch` suite
    scripts/record-cases.py CASES.jsonl                               # your own cases
    scripts/record-cases.py 100 > sweep.jsonl                         # that many of each composed op and each gradient

Needs torch and numpy. PyTorch has no negative strides, and this has no `load`, `lazy` or random values.
"""

import itertools
import json
import math
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import composite_cases
import gradient_cases
import numpy as np
import torch

Json = dict[str, Any]

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
# PyTorch has few ops for the unsigned ones.
ALL_DTYPES = DTYPES | {
    "i8": torch.int8,
    "i16": torch.int16,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
}
FLOATS = ["f16", "bf16", "f32", "f64"]
UNARY = ["neg", "abs", "sign", "sqrt", "floor", "ceil", "round", "isnan", "logical_not"]
BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "minimum",
    "maximum",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "logical_and",
    "logical_or",
]
FUNCTIONS = ["exp", "log", "sin", "cos", "tanh", "sigmoid", "erf"]
INDEXING = ["index_select", "gather", "index_add_", "nonzero", "sort", "argsort", "unique"]
INDEXING += ["cat", "stack", "repeat", "repeat_interleave", "flip"]
UPDATES = ["copy_", "add_", "sub_", "mul_", "div_"]
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin", "any", "all", "var", "std", "norm", "argmax", "argmin", "cumsum"]
# PyTorch orders these sums differently, and has other maths functions, so they get a tolerance.
INEXACT = {"mean", "var", "std", "norm", "softmax", "log_softmax", "pow", *FUNCTIONS}
TOLERANCE = {"f16": 2e-3, "bf16": 2e-2, "f32": 1e-6, "f64": 1e-14}
# Methods of a PyTorch tensor that take the step's own fields, in this order.
SIGNATURES = {
    "view": "shape",
    "reshape": "shape",
    "expand": "shape",
    "flatten": "start_dim end_dim",
    "transpose": "dim0 dim1",
    "permute": "dims",
    "movedim": "source destination",
    "narrow": "dim start length",
    "select": "dim at",
    "squeeze": "dim",
    "unsqueeze": "dim",
    "diagonal": "offset dim1 dim2",
    "unfold": "dim size step",
    "as_strided": "shape strides offset",
    "contiguous": "",
    "clone": "",
    "coalesce": "",
}
# Likewise, for results that are new tensors.
RESULTS = {
    "cumsum": "dim",
    "softmax": "dim",
    "log_softmax": "dim",
    "repeat": "repeats",
    "flip": "dims",
    "nonzero": "",
    "to_sparse": "",
    "to_dense": "",
}


class Refusal(Exception):
    """An error of a kind that lockstride names."""


def number(value: Any) -> Any:
    return float(value) if isinstance(value, str) else value


def destination(x: torch.Tensor) -> torch.Tensor:
    """PyTorch notices only some destinations that overlap themselves, and lockstride refuses all."""
    positions = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride(), x.storage_offset())
    if positions.unique().numel() < x.numel():
        raise Refusal("overlap")
    return x


def create(step: Json, values: dict[str, torch.Tensor]) -> torch.Tensor:
    match step["op"]:
        case "tensor":
            return torch.tensor([number(item) for item in step["data"]], dtype=ALL_DTYPES[step["dtype"]]).view(
                step["shape"]
            )
        case "full":
            return torch.full(step["shape"], number(step["value"]), dtype=ALL_DTYPES[step["dtype"]])
        case "arange":
            return torch.arange(step["end"]).to(ALL_DTYPES[step["dtype"]])
        case "sparse_coo":
            indices, entries = values[step["indices"]], values[step["values"]]
            return torch.sparse_coo_tensor(indices, entries, step["shape"], check_invariants=True)
        case "cat" | "stack":
            return getattr(torch, step["op"])([values[name] for name in step["xs"]], step["dim"])
    raise SystemExit(f"{step['op']} cannot be recorded")


def reduce(op: str, x: torch.Tensor, step: Json) -> torch.Tensor:
    keepdim = step["keepdim"]
    if op in ("argmax", "argmin"):
        return getattr(x, op)(step.get("dim"), keepdim)
    dims = [dim % x.dim() for dim in step["dims"]] or list(range(x.dim()))
    if op == "prod":
        for dim in sorted(dims, reverse=True):
            x = x.prod(dim, keepdim)
        return x
    if op == "norm":
        return torch.linalg.vector_norm(x, number(step["p"]), dims, keepdim)
    if op in ("any", "all"):
        x = x.bool()
    extra = {"correction": step["correction"]} if op in ("var", "std") else {}
    return getattr(x, op)(dim=dims, keepdim=keepdim, **extra)


def apply(step: Json, values: dict[str, torch.Tensor]) -> torch.Tensor:
    if (result := composite_cases.apply(step, values, ALL_DTYPES)) is not None:
        return result
    if step["op"] == "grad":
        return torch.autograd.grad(values[step["of"]], values[step["wrt"]], retain_graph=True, materialize_grads=True)[
            0
        ]
    if "x" not in step:
        return create(step, values)
    op, x = step["op"], values[step["x"]]
    y = values[step["y"]] if "y" in step else torch.tensor(number(step.get("value", 0)), dtype=x.dtype)
    if y.dtype != x.dtype:
        raise Refusal("dtype")
    if op in SIGNATURES | RESULTS:
        try:
            return getattr(x, op)(*(step[field] for field in (SIGNATURES | RESULTS)[op].split()))
        except RuntimeError as error:
            raise Refusal("view") if "view size is not compatible" in str(error) else error from None
    if op in REDUCTIONS:
        return reduce(op, x, step)
    match op:
        case "slice":
            return torch.ops.aten.slice(x, step["dim"], step.get("start"), step.get("end"), step.get("step", 1))
        case "sqrt" if x.requires_grad:
            return x.sqrt()
        case "sqrt":  # NumPy's is correctly rounded, and PyTorch's is not always.
            return torch.empty_like(x).copy_(torch.tensor(np.sqrt(x.double().numpy())))
        case "to_dtype":
            return x.to(ALL_DTYPES[step["dtype"]])
        case "where":
            return torch.where(values[step["mask"]], x, y)
        case "masked_fill":
            return x.masked_fill(values[step["mask"]], y)
        case "index_add":
            return x.index_add(step["dim"], values[step["index"]], y)
        case "index_put":
            indices = [name and values[name] for name in step["indices"]]
            return torch.ops.aten.index_put(x, indices, y, step["accumulate"])
        case "clamp":
            return x.clamp(step.get("min"), step.get("max"))
        case "triu" | "tril":
            return getattr(x, op)(step.get("diagonal", 0))
        case "fill_":
            return x.fill_(y)
        case "masked_fill_":
            return destination(x).masked_fill_(values[step["mask"]].clone(), y)
        case "indices" | "values":
            return getattr(x.coalesce(), op)().clone()
        case "bmm" | "matmul":
            return getattr(torch, op)(x.to_dense(), y.to_dense())
        case "index_select" | "gather":
            return getattr(x, op)(step["dim"], values[step["index"]].long())
        case "index_add_":
            return destination(x).index_add_(step["dim"], values[step["index"]].clone(), y.clone())
        case "repeat_interleave":
            return x.repeat_interleave(values.get(step["repeats"], step["repeats"]), step["dim"])
        case "sort" | "argsort":
            return x.sort(dim=step["dim"], descending=step.get("descending", False), stable=True)[op == "argsort"]
        case "unique":
            found = torch.unique(x, return_inverse=True, return_counts=True)
            return found[["values", "inverse", "counts"].index(step.get("part", "values"))]
    if op in UPDATES:
        # lockstride reads a source that overlaps as if it had been copied.
        return getattr(destination(x), op)(y.clone())
    if op in [*UNARY, *FUNCTIONS, "relu"]:
        return getattr(torch, op)(x)
    if op in [*BINARY, "pow"]:
        return getattr(torch, op)(x, y)
    raise SystemExit(f"{op} cannot be recorded")


def describe(name: str, made_by: str, values: dict[str, torch.Tensor]) -> Json:
    x = values[name]
    dtype = next(key for key, known in ALL_DTYPES.items() if known == x.dtype)
    data = [item if math.isfinite(item) else str(item) for item in x.reshape(-1).tolist()]
    found: Json = {"dtype": dtype, "shape": list(x.shape), "data": data}
    if made_by == "grad":
        # A gradient is a sum of terms that may cancel, so its error follows its largest element.
        largest = max((abs(item) for item in data if not isinstance(item, str)), default=0)
        found |= {"rtol": 0, "atol": float(f"{4 * TOLERANCE[dtype] * max(largest, 1):.1e}")}
    elif made_by in INEXACT | composite_cases.INEXACT and dtype in FLOATS:
        found |= {"rtol": TOLERANCE[dtype], "atol": TOLERANCE[dtype]}
    # Where a new result lies is lockstride's own choice.
    if (made_by in SIGNATURES or made_by == "slice") and x.numel() > 0:
        storage = x.untyped_storage().data_ptr()
        owner = next(key for key, t in values.items() if not t.is_sparse and t.untyped_storage().data_ptr() == storage)
        found |= {
            "strides": x.stride(),
            "offset": x.storage_offset(),
            "contiguous": x.is_contiguous(),
            "storage": owner,
        }
    return found


def record(case: Json) -> Json:
    values: dict[str, torch.Tensor] = {}
    for at, step in enumerate(case["steps"]):
        try:
            result = apply(step, values)
        except Refusal as refusal:
            return case | {"expect": {"error": {"step": at, "kind": str(refusal)}}}
        except (RuntimeError, IndexError, ValueError):
            return case | {"expect": {"error": {"step": at}}}
        if "let" in step:
            values[step["let"]] = result
            if not result.requires_grad and any(later.get("wrt") == step["let"] for later in case["steps"]):
                values[step["let"]] = result.detach().requires_grad_()
    made_by = {step["let"]: step["op"] for step in case["steps"] if "let" in step}
    made_by |= {
        step["let"]: made_by[step["x"]]
        for step in case["steps"]
        if made_by.get(step.get("x")) in ("softmax", "log_softmax")
    }
    return case | {"expect": {"values": {name: describe(name, made_by[name], values) for name in case["show"]}}}


class Draft:
    """A case of the built-in suite. Odd sizes and few dtypes let it share the other suites' kernels."""

    def __init__(self, name: str, dtype: str) -> None:
        self.name, self.dtype, self.random = name, dtype, random.Random(name)
        self.steps: list[Json] = []

    def step(self, op: str, **fields: Any) -> str:
        name = f"t{len(self.steps)}"
        self.steps.append({"op": op, **fields} if op.endswith("_") else {"let": name, "op": op, **fields})
        return name

    def tensor(self, shape: list[int], pool: list[Any] | None = None, dtype: str | None = None) -> str:
        """Values from `pool`, or else small ones whose sums are exact, in a tensor that may be transposed."""
        dtype = dtype or self.dtype
        whole: list[Any] = {"bool": [0, 1], "u8": [0, 1, 2, 3, 200]}.get(dtype, [-3, -2, -1, 0, 1, 2, 3])
        data = self.random.choices(pool or whole + [0.5, -1.5] * (dtype in FLOATS), k=math.prod(shape))
        if len(shape) < 2 or self.random.random() < 0.5:
            return self.step("tensor", dtype=dtype, shape=shape, data=data)
        base = self.step("tensor", dtype=dtype, shape=[*shape[:-2], shape[-1], shape[-2]], data=data)
        return self.step("transpose", x=base, dim0=-1, dim1=-2)

    def awkward(self, shape: list[int]) -> str:
        """Values that round, wrap, or are not finite. PyTorch orders the two zeros differently, so -0 is left out."""
        pools: dict[str, list[Any]] = {
            "bool": [0, 1],
            "u8": [0, 1, 7, 128, 255],
            "i8": [0, -1, 7, 127, -128, 2],
            "i16": [0, -1, 7, 2**15 - 1, -(2**15), 300],
            "i32": [0, -1, 7, 2**31 - 1, -(2**31), 2**24 + 1],
            "i64": [0, -1, 7, 2**63 - 1, -(2**63), 2**53 + 1],
        }
        floats = [0, 0.1, -0.3, 2.5, -3.5, 1e-7, 1e-40, 6e4, 7, "inf", "-inf", "nan"]
        return self.tensor(shape, pools.get(self.dtype, floats))

    def case(self, *show: str) -> Json:
        return {"name": self.name, "steps": self.steps, "show": list(show)}


def views(draft: Draft) -> Json:
    pick, below = draft.random.choice, draft.random.randrange
    x = draft.step("view", x=draft.step("arange", dtype=draft.dtype, end=45), shape=[3, 5, 3])
    choices: list[Callable[[], tuple[str, Json]]] = [
        lambda: ("transpose", {"dim0": below(2), "dim1": -1}),
        lambda: ("permute", {"dims": draft.random.sample(range(3), 3)}),
        lambda: ("movedim", {"source": -1, "destination": below(2)}),
        lambda: ("narrow", {"dim": below(2), "start": below(-1, 3), "length": pick([0, 1, 1, 3])}),
        lambda: ("slice", {"dim": below(-1, 2), "start": pick([None, -3, 2]), "end": pick([None, 9]), "step": 2}),
        lambda: ("select", {"dim": below(2), "at": below(-2, 3)}),
        lambda: ("unsqueeze", {"dim": below(-1, 2)}),
        lambda: ("squeeze", {"dim": below(-1, 2)}),
        lambda: ("diagonal", {"offset": pick([0, 2, -2]), "dim1": 0, "dim2": -1}),
        lambda: ("unfold", {"dim": below(2), "size": 3, "step": 2}),
        lambda: ("expand", {"shape": [3, -1, -1, -1]}),
        lambda: ("as_strided", {"shape": [3, 3], "strides": [below(9), below(4)], "offset": below(20)}),
    ]
    for _ in range(2):
        op, fields = pick(choices)()
        x = draft.step(op, x=x, **fields)
    last: list[tuple[str, Json]] = [
        ("view", {"shape": [-1]}),
        ("view", {"shape": [3, -1]}),
        ("reshape", {"shape": [-1, 3]}),
        ("flatten", {"start_dim": 0, "end_dim": -1}),
        ("contiguous", {}),
        ("clone", {}),
    ]
    op, fields = pick(last)
    return draft.case(draft.step(op, x=x, **fields))


def elementwise(draft: Draft, op: str) -> Json:
    x = draft.awkward([3, 3])
    if op == "where":
        return draft.case(draft.step(op, x=x, y=draft.awkward([3]), mask=draft.tensor([3, 1], dtype="bool")))
    return draft.case(draft.step(op, x=x, **({} if op in [*UNARY, *FUNCTIONS, "relu"] else {"y": draft.awkward([3])})))


def cast(draft: Draft, to: str) -> Json:
    # PyTorch leaves a float that the integer cannot hold undefined.
    is_narrowing = draft.dtype in FLOATS and to not in [*FLOATS, "bool"]
    x = draft.tensor([7], [0, 0.9, 1.5, 2.5, 200.7]) if is_narrowing else draft.awkward([7])
    return draft.case(draft.step("to_dtype", x=x, dtype=to))


def write(draft: Draft, op: str) -> Json:
    base = draft.step("arange", dtype=draft.dtype, end=13)
    strides = draft.random.choice([[1, 3], [4, 1], [1, 4], [1, 1]])
    x = draft.step("as_strided", x=base, shape=[3, 3], strides=strides, offset=1)
    if op in UPDATES:
        draft.step(op, x=x, y=draft.random.choice([draft.tensor([3]), draft.step("transpose", x=x, dim0=0, dim1=1)]))
    else:
        draft.step(op, x=x, value=2, **({"mask": draft.tensor([3], dtype="bool")} if op != "fill_" else {}))
    return draft.case(base)


def reduction(draft: Draft, op: str) -> Json:
    is_ordering = op in ("amax", "amin", "argmax", "argmin")
    x = draft.awkward([3, 5]) if is_ordering else draft.tensor([3, 5], [1, 2, 3] if op == "prod" else None)
    dim, keepdim = draft.random.choice([0, -1]), draft.random.random() < 0.5
    fields: Json = {"dim": dim} if op in ("argmax", "argmin", "cumsum") else {"dims": [dim]}
    fields |= {"var": {"correction": 1}, "std": {"correction": 0}, "norm": {"p": 2}}.get(op, {})
    return draft.case(draft.step(op, x=x, **fields, **({} if op == "cumsum" else {"keepdim": keepdim})))


def dense_product(draft: Draft) -> Json:
    left, right = draft.random.choice([([5], [5]), ([3, 5], [5]), ([5], [2, 5, 3]), ([2, 1, 3, 2], [3, 2, 1])])
    return draft.case(draft.step("matmul", x=draft.tensor(left, [1, 2, 3]), y=draft.tensor(right, [0, 1, 2])))


def sparse_product(draft: Draft) -> Json:
    entries = draft.random.choice([0, 5, 11])
    indices = draft.tensor([3, entries], [0, 1, 2], "i64")
    x = draft.step("sparse_coo", indices=indices, values=draft.tensor([entries], [1, 2, 5]), shape=[3, 3, 3])
    if draft.random.random() < 0.5:
        x = draft.step("transpose", x=x, dim0=1, dim1=2)
    product = draft.step("bmm", x=x, y=draft.tensor([3, 3, draft.random.choice([1, 3])], [1, 2, 3]))
    return draft.case(product, draft.step("indices", x=x), draft.step("values", x=x))


def indexing(draft: Draft, op: str) -> Json:
    dim = draft.random.choice([0, -1])
    x = draft.awkward([3, 41]) if op in ("sort", "argsort", "nonzero") else draft.tensor([3, 3])
    if op in ("cat", "stack"):
        return draft.case(draft.step(op, xs=[x, draft.tensor([3, 3])], dim=dim))
    if op == "unique":
        return draft.case(*(draft.step(op, x=x, part=part) for part in ("values", "inverse", "counts")))
    index = draft.tensor([3, 3] if op == "gather" else [3], [0, 1, 2], "i64")
    if op == "index_add_":
        draft.step(op, x=x, dim=dim, index=index, y=draft.tensor([3, 3]))
        return draft.case(x)
    fields: dict[str, Json] = {
        "nonzero": {},
        "flip": {"dims": [dim]},
        "repeat": {"repeats": [3, 1, 3]},
        "repeat_interleave": {"repeats": index, "dim": dim},
        "sort": {"dim": -1, "descending": dim == 0},
        "argsort": {"dim": dim, "descending": draft.random.random() < 0.5},
    }
    return draft.case(draft.step(op, x=x, **fields.get(op, {"dim": dim, "index": index})))


def sparse_form(draft: Draft) -> Json:
    x = draft.step("to_sparse", x=draft.tensor([3, 1, 5, 3], [0, 0, 1, 2]))
    swapped = draft.step("transpose", x=x, dim0=0, dim1=2)
    products = [draft.step("matmul", x=x, y=draft.tensor([3, 3, 1], [1, 2]))]
    products.append(draft.step("matmul", x=draft.tensor([3, 3], [1, 2]), y=swapped))
    return draft.case(*products, *(draft.step(op, x=swapped) for op in ("indices", "values", "to_dense")))


def takes(op: str, dtype: str) -> bool:
    """Whether both libraries have the op for the dtype."""
    if op in ("div", "div_", "sqrt", *INEXACT):
        return dtype in FLOATS
    return dtype != "bool" or op.startswith("logical") or op in ("add", "mul", "eq", "where", "sum", "any", "all")


def built_in() -> Iterator[Json]:
    for at in range(90):
        yield views(Draft(f"views/{at}", "f32"))
    families = [(elementwise, [*UNARY, *BINARY, "where"]), (write, [*UPDATES, "fill_", "masked_fill_"])]
    for family, ops in [*families, (reduction, REDUCTIONS)]:
        for op in ops:
            yield from (family(Draft(f"{op}/{dtype}", dtype), op) for dtype in DTYPES if takes(op, dtype))
    for dtype in DTYPES:
        yield from (cast(Draft(f"to_dtype/{dtype}/{to}", dtype), to) for to in DTYPES if to != dtype)
    for at in range(4):
        yield from (dense_product(Draft(f"matmul/{dtype}/{at}", dtype)) for dtype in list(DTYPES)[1:])
        yield from (sparse_product(Draft(f"sparse/{dtype}/{at}", dtype)) for dtype in ("i32", "i64", "f32", "f64"))
    yield from (sparse_form(Draft(f"to_sparse/{dtype}", dtype)) for dtype in list(DTYPES)[2:])
    for op in INDEXING:
        yield from (indexing(Draft(f"{op}/{dtype}", dtype), op) for dtype in DTYPES)
    for dtype in FLOATS:
        yield from (elementwise(Draft(f"{op}/{dtype}", dtype), op) for op in [*FUNCTIONS, "pow", "relu"])
        for op in ("softmax", "log_softmax"):
            draft = Draft(f"{op}/{dtype}", dtype)
            yield draft.case(draft.step(op, x=draft.tensor([5, 3], [0.1, -3.5, 7, 6e4, "-inf", "-inf"]), dim=-1))


def composed(count: int) -> Iterator[Json]:
    """With one case of each op and dtype, the seed is the name alone."""
    for op, dtype in composite_cases.pairs():
        for name in [f"{op}/{dtype}"] if count == 1 else [f"{op}/{dtype}/{at}" for at in range(count)]:
            draft = Draft(name, dtype)
            yield draft.case(*composite_cases.write(draft, op))


def is_sparse(steps: list[Json], name: str) -> bool:
    values: dict[str, torch.Tensor] = {}
    for step in steps:
        values[step.get("let", "")] = apply(step, values)
    return bool(values[name].is_sparse)


def gradients(count: int) -> Iterator[Json]:
    """The built-in suite has one case of each program in f32, and a sweep has many in f64."""
    dtype = "f32" if count == 1 else "f64"
    for number, program in enumerate(gradient_cases.PROGRAMS):
        for at in range(0 if any(map(gradient_cases.differs, program)) else count):
            draft = Draft(f"grad/{dtype}/{program[-1]['op']}/{number}" + f"/{at}" * (count > 1), dtype)
            yield draft.case(*gradient_cases.write(draft, program, is_sparse))


def main() -> None:
    warnings.simplefilter("ignore")
    cases: Iterator[Json] = itertools.chain(built_in(), composed(1), gradients(1))
    if len(sys.argv) > 1 and sys.argv[1].isdigit():
        cases = itertools.chain(composed(int(sys.argv[1])), gradients(int(sys.argv[1])))
    elif len(sys.argv) > 1:
        with open(sys.argv[1], encoding="utf-8-sig") as file:
            cases = iter([json.loads(line) for line in file if line.strip()])
    for case in cases:
        print(json.dumps(record(case), separators=(",", ":")))


if __name__ == "__main__":
    main()
