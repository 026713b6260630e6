"""For `record-cases.py`: PyTorch's form of the ops that lockstride composes of others, and a random case of each."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

Json = dict[str, Any]

FLOATS = ["f32", "f64", "f16", "bf16"]
MATHS = "expm1 log1p log2 log10 tan asin acos atan sinh cosh asinh acosh atanh reciprocal rsqrt"
# For each op: where PyTorch has it, and the step's fields that are its positional arguments. The others are keywords.
SIGNATURES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(f"{MATHS} square trunc signbit isfinite bitwise_not t trace ones_like".split(), (torch, "x")),
    **dict.fromkeys(
        ["logaddexp", "atan2", "hypot", "copysign", "nextafter", "floor_divide", "remainder", "fmod"], (torch, "x y")
    ),
    **dict.fromkeys(
        ["logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "searchsorted", "isin", "outer"], (torch, "x y")
    ),
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift", "tensordot"], (torch, "x y")),
    **dict.fromkeys(
        ["cumprod", "diff", "tile", "roll", "topk", "unbind", "masked_select", "take_along_dim"], (torch, "x")
    ),
    **dict.fromkeys(["gelu", "silu", "elu", "leaky_relu", "layer_norm", "rms_norm"], (F, "x")),
    **dict.fromkeys(["linear", "embedding", "conv1d", "conv2d", "pad"], (F, "x")),
    **dict.fromkeys(["max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d"], (F, "x")),
    **dict.fromkeys(["scatter", "scatter_add", "scatter_reduce", "index_reduce"], (torch, "x dim index y")),
    "logsumexp": (torch, "x dims"),
    "full_like": (torch, "x value"),
    "vecdot": (torch.linalg, "x y"),
    "cross_entropy": (F, "x y"),
    "scaled_dot_product_attention": (F, "x y value"),
}
INEXACT = {
    *f"{MATHS} logaddexp atan2 hypot gelu silu elu leaky_relu logsumexp linspace layer_norm rms_norm".split(),
    *["avg_pool1d", "avg_pool2d", "cross_entropy", "scaled_dot_product_attention"],
    *["scatter_reduce", "index_reduce", "matmul_reduce"],
}
ONLY_FLOATS = INEXACT - {"linspace"} | {"copysign", "nextafter", "conv1d", "conv2d", "linear", "max_pool1d", "vecdot"}
SPARSE = "softmax log_softmax amax amin mean t index_select map_values with_batched_values matmul_reduce sparse_matmul"
OTHERS = "pow index index_put_ linspace count_nonzero meshgrid broadcast_tensors out_dtype scatter_ scatter_add_"


def on_sparse(step: Json, fields: Json) -> torch.Tensor | None:
    op, x = step["op"], fields["x"].coalesce()
    is_stored = torch.sparse_coo_tensor(x.indices(), torch.ones_like(x.values(), dtype=torch.bool), x.shape).to_dense()
    match op:
        case "softmax" | "log_softmax":
            return getattr(torch.sparse, op)(x, step["dim"])
        case "amax" | "amin" | "mean":
            found = getattr(torch.masked, op)(x.to_dense(), step["dims"], keepdim=step["keepdim"], mask=is_stored)
            return found.where(is_stored.any(step["dims"], step["keepdim"]), 0)
        case "map_values":
            return torch.sparse_coo_tensor(x.indices(), getattr(torch, step["function"])(x.values()), x.shape)
        case "with_batched_values":
            return torch.stack([torch.sparse_coo_tensor(x.indices(), row, x.shape) for row in fields["y"]])
        case "matmul" if "reduce" in step:
            return torch.sparse.mm(x.to_sparse_csr(), fields["y"], step["reduce"])
        case "matmul" if fields["y"].is_sparse:
            return torch.sparse.mm(x, fields["y"])
    return None


def apply(step: Json, values: dict[str, torch.Tensor], dtypes: Json) -> torch.Tensor | None:
    """The step's result, or None if it is none of these ops."""

    def resolved(field: Any) -> Any:
        if isinstance(field, list):
            return [resolved(item) for item in field]
        return values.get(field, field) if isinstance(field, str) else field

    op, part = step["op"], step.get("part")
    fields = {name: resolved(field) for name, field in step.items() if name not in ("op", "let", "part")}
    if "x" in fields and fields["x"].is_sparse and (result := on_sparse(step, fields)) is not None:
        return result
    match op:
        case "linspace":
            exact = torch.linspace(step["start"], step["end"], step["steps"], dtype=torch.float64)
            return exact.to(dtypes[step["dtype"]])
        case "meshgrid" | "broadcast_tensors":
            return getattr(torch, op)(*fields["xs"])[part]
        case "count_nonzero":
            return fields["x"].bool().sum(step["dims"], step["keepdim"])
        case "index" | "index_put_":
            indices = [
                index if index is None or index.dtype == torch.bool else index.long() for index in fields["indices"]
            ]
            if op == "index":
                return torch.ops.aten.index(fields["x"], indices)
            return torch.ops.aten.index_put_(fields["x"], indices, fields["y"], step["accumulate"])
        case "matmul" if "out_dtype" in step:
            return fields["x"].to(dtypes[step["out_dtype"]]) @ fields["y"].to(dtypes[step["out_dtype"]])
    if op.rstrip("_") not in SIGNATURES:
        return None
    module, positional = SIGNATURES[op.rstrip("_")]
    arguments = [fields.pop(name) for name in positional.split()]
    result = getattr(module, op.rstrip("_"))(*arguments, **fields)
    if op.endswith("_"):
        return arguments[0].copy_(result)
    return result if part is None else getattr(result, part) if isinstance(part, str) else result[part]


def pairs() -> Iterator[tuple[str, str]]:
    """Each op, with each dtype in which both libraries compute it alike."""
    for op in [*SIGNATURES, *OTHERS.split(), "scatter_reduce_", "index_reduce_"]:
        if op == "out_dtype":
            dtypes = ["f16", "bf16", "i8", "i16"]
        elif op.startswith("bitwise") or op == "pow":
            dtypes = ["i32", "i64", "i8", "i16"] if op != "pow" else ["i32", "i8"]
        elif op.rstrip("_") in ONLY_FLOATS:
            dtypes = ["f32", "f64", "f16"] if SIGNATURES[op.rstrip("_")][1] in ("x", "x y") else ["f32", "f64"]
        else:
            dtypes = ["f32", "f64", "i64", "i8"]
        yield from ((op, dtype) for dtype in dtypes)
    yield from ((f"sparse-{op}", dtype) for op in SPARSE.split() for dtype in ("f32", "f64"))


def write_sparse(draft: Any, op: str) -> list[str]:
    def matrix(shape: list[int]) -> str:
        return str(draft.step("to_sparse", x=draft.tensor(shape, [0, 0, 0, 1, -2, 0.5, 3])))

    x, dim = matrix([5, 7]), draft.random.choice([0, 1])
    if op == "with_batched_values":
        x = draft.step("to_sparse", x=draft.step("tensor", dtype=draft.dtype, shape=[2, 2], data=[1, 0, 1, 1]))
        x = draft.step("t", x=x) if dim else x
    match op:
        case "amax" | "amin" | "mean":
            return [draft.step(op, x=x, dims=[dim], keepdim=dim == 0)]
        case "matmul_reduce":
            return [draft.step("matmul", x=x, y=draft.tensor([7, 3]), reduce=draft.random.choice(["amax", "amin"]))]
        case "sparse_matmul":
            result = draft.step("matmul", x=x, y=matrix([7, 3]))
        case "index_select":
            result = draft.step(op, x=x, dim=dim, index=draft.tensor([7], [0, 1, 4], "i64"))
        case "map_values":
            result = draft.step(op, x=x, function="square")
        case "with_batched_values":
            result = draft.step(op, x=x, y=draft.tensor([3, 3]))
        case _:
            result = draft.step(op, x=x, **({} if op == "t" else {"dim": dim}))
    return [draft.step("values", x=result), draft.step("indices", x=result)]


def write_windows(draft: Any, op: str) -> str:
    """A convolution or a pooling."""
    pick, dims = draft.random.choice, int(op[-2])

    def each(choices: list[int]) -> list[int]:
        return [pick(choices) for _ in range(dims)]

    size, groups = each([2, 3]), pick([1, 3])
    x = draft.tensor([*pick([[], [1], [3]]), 3, *each([5, 7, 8])], [-1, 0, 1, 2])
    fields: Json = {"stride": each([1, 2, 3]), "padding": each([0, 1])}
    fields |= {"count_include_pad": pick([False, True])} if op.startswith("avg") else {"dilation": each([1, 2])}
    if "pool" in op:
        return str(draft.step(op, x=x, kernel_size=size, ceil_mode=pick([False, True]), **fields))
    weight, bias = draft.tensor([3, 3 // groups, *size]), draft.tensor([3])
    return str(draft.step(op, x=x, weight=weight, bias=bias, groups=groups, **fields))


def write_indexing(draft: Any, op: str) -> Json:
    """The fields of an op that indexes a tensor of shape [3, 5, 3]."""
    pick = draft.random.choice

    def index(shape: list[int], pool: tuple[int, ...] = (0, 1, 2)) -> str:
        return str(draft.tensor(shape, list(pool), "i64"))

    dim, either = pick([0, 1, -1]), (-3, -1, 0, 1, 2)
    how: Json = {"reduce": pick(["prod", "mean", "amax", "amin"]), "include_self": pick([False, True])}
    if op.startswith("scatter"):
        own = (
            index([3, pick([1, 5]), 3])
            if pick([False, True])
            else draft.step("expand", x=index([3, 1, 1]), shape=[3, 5, 3])
        )
        return {"dim": dim, "index": own, "y": draft.tensor([3, 7, 3])} | (how if "reduce" in op else {})
    if op.startswith("index_reduce"):
        return {"dim": -1, "index": index([7]), "y": draft.tensor([3, 5, 7])} | how
    if op == "take_along_dim":
        return {"indices": index(pick([[3, 5, 3], [3, 1, 3]])), "dim": dim}
    if op == "masked_select":
        return {"mask": draft.tensor(pick([[5, 1], [3, 5, 3]]), dtype="bool")}
    forms = [
        lambda: [index([2, 1], either), None, index([3], either)],
        lambda: [None, index([3, 1], either), index([1], either)],
        lambda: [None, draft.tensor([5, 3], dtype="bool")],
        lambda: [draft.tensor([3], dtype="bool"), index([], either)],
        lambda: [None, None, index([2, 3], either)],
    ]
    return {"indices": pick(forms)()} | ({} if op == "index" else {"y": draft.tensor([]), "accumulate": dim == 0})


def write(draft: Any, op: str) -> list[str]:
    """Add the steps of one case to a draft, and return the names to show."""
    pick, tensor, is_float = draft.random.choice, draft.tensor, draft.dtype in FLOATS
    if op.startswith("sparse-"):
        return write_sparse(draft, op.removeprefix("sparse-"))
    if op[-2:] in ("1d", "2d"):
        return [write_windows(draft, op)]
    if op.startswith(("scatter", "index", "masked", "take")):
        x = tensor([3, 5, 3])
        result = draft.step(op, x=x, **write_indexing(draft, op))
        return [x if op.endswith("_") else result]
    dim, flag = pick([0, -1]), pick([False, True])
    fields: Json = {}
    match op:
        case "linspace":
            return [draft.step(op, start=pick([-3, 0.5]), end=pick([9, -7]), steps=pick([1, 2, 9]), dtype=draft.dtype)]
        case "meshgrid" | "broadcast_tensors":
            return [draft.step(op, xs=[tensor([3]), tensor([5] if op == "meshgrid" else [5, 1])], part=int(flag))]
        case "out_dtype":
            wide = "f32" if is_float else "i32"
            return [draft.step("matmul", x=tensor([3, 5], [100, -99]), y=tensor([5, 3], [7, 120]), out_dtype=wide)]
        case "outer":
            return [draft.step(op, x=tensor([3]), y=tensor([5]))]
        case "embedding":
            return [draft.step(op, x=tensor(pick([[], [3], [3, 2]]), [0, 2], "i64"), weight=tensor([3, 5]))]
        case "searchsorted":
            x = draft.step("sort", x=tensor(pick([[7], [3, 7]])), dim=-1)
            return [draft.step(op, x=x, y=tensor([3, 5], [-9, -1, 0, 2, 9]), right=flag)]
        case "topk":  # PyTorch does not say which of equal elements it takes.
            data = draft.random.sample(range(-128, 128), 3 * 85)
            x = draft.step("tensor", dtype=draft.dtype, shape=[3, 85], data=data)
            fields = {"k": pick([0, 1, 3]), "dim": dim, "largest": flag}
            return [draft.step(op, x=x, part=part, **fields) for part in ("values", "indices")]
        case "floor_divide" | "remainder" | "fmod":
            x = tensor([9, 1], [7.5, -7.5, 0.1, 1e30, -3, 1e-30]) if is_float else tensor([9, 1], [0, 7, -7, 127, -127])
            return [draft.step(op, x=x, y=tensor([5], [0.3, -0.3, 7, -1e-3] if is_float else [1, -1, 2, -3, 100]))]
        case "pow" | "bitwise_left_shift" | "bitwise_right_shift":
            return [draft.step(op, x=draft.awkward([9, 1]), y=tensor([5], [0, 1, 3, 7, 15, 31, 64, 100, -1]))]
        case "gelu":
            fields = {"approximate": pick(["none", "tanh"])}
        case "elu" | "leaky_relu":
            fields = {"alpha" if op == "elu" else "negative_slope": 0.25}
        case "logsumexp" | "count_nonzero":
            fields = {"dims": [dim], "keepdim": flag}
        case "cumprod" | "diff" | "unbind":
            fields = {"dim": dim} | {"diff": {"n": pick([1, 2, 9])}, "unbind": {"part": 2}}.get(op, {})
        case "full_like":
            fields = {"value": 7}
        case "tile":
            fields = {"dims": pick([[2], [2, 1, 3]])}
        case "roll":
            fields = pick([{"shifts": [-7, 1], "dims": [1, 0]}, {"shifts": [4]}, {"shifts": [1, 1], "dims": [0, 0]}])
        case "tensordot":
            fields = {"y": tensor([5, 3, 3]), "dims": pick([1, [[0, 1], [2, 0]]])}
        case "vecdot" | "isin":
            fields = {"y": tensor([5] if op == "isin" else [3, 5])} | ({"dim": dim} if op == "vecdot" else {})
        case "linear":
            fields = {"weight": tensor([7, 5]), "bias": tensor([7])}
        case "layer_norm" | "rms_norm":
            shape = pick([[5], [3, 5]])
            fields = {"normalized_shape": shape, "weight": tensor(shape), "eps": 1e-3}
            fields |= {"bias": tensor(shape)} if op == "layer_norm" else {}
        case "pad":
            fields = {"pad": [pick([-1, 0, 3]), pick([0, 1, 4])]}
            fields |= pick([{"value": 9}, {"mode": "reflect"}, {"mode": "replicate"}, {"mode": "circular"}])
        case "cross_entropy":
            fields = {"y": tensor([3], [0, 1, 4, 4, -100], "i64"), "reduction": pick(["mean", "sum", "none"])}
            fields |= {"label_smoothing": pick([0, 0.1])} | pick([{}, {"weight": tensor([5], [0.5, 1, 3])}])
            fields |= pick([{}, {}, {"y": tensor([3, 5], [0, 0.25, 0.5])}])
        case "scaled_dot_product_attention":
            fields = {"y": tensor([1, 7, 5], [0.5, -1]), "value": tensor([3, 7, 3])}
            fields |= pick([{"is_causal": True}, {"attn_mask": tensor([7])}, {"scale": 0.3}])
            fields |= {"attn_mask": tensor([5, 1], dtype="bool")} if "scale" in fields else {}
            return [draft.step(op, x=tensor([3, 5, 5]), **fields)]
    if fields or op in ("t", "trace", "silu"):
        return [draft.step(op, x=tensor([3, 5]), **fields)]
    operands = {"y": draft.awkward([9, 1])} if SIGNATURES[op][1] == "x y" else {}
    return [draft.step(op, x=draft.awkward([9] if operands else [21]), **operands)]
