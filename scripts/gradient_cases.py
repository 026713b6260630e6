"""For `record-cases.py`: the programs of the `gradients` suite as cases, on values that meet ties and kinks."""

import json
import math
from pathlib import Path
from typing import Any

import torch

Json = dict[str, Any]

LISTED = Path(__file__).parent.parent / "src/conformance/suites/gradients.jsonl"
PROGRAMS: list[list[Json]] = [json.loads(line) for line in LISTED.read_text().splitlines()]
TIES = [-2, -1, -1, 0, 0, 0.5, 1, 1, 1.5]


def differs(step: Json) -> bool:
    """Whether PyTorch lacks the step, or `docs/gradients.md` lists its gradient as another. Finite differences check these."""
    is_sparse = any(str(field).lstrip("['").startswith("sparse ") for field in step.values())
    if is_sparse and step["op"] not in ("to_dense", "t", "transpose", "neg", "add", "sub", "softmax", "log_softmax"):
        is_of_matrices = step.get("x") in ("sparse 5x7", "floats 3x5") and step.get("y") != "sparse 3x7x3"
        return not (step["op"] == "matmul" and is_of_matrices and "reduce" not in step)
    return (
        step["op"] in ("dropout", "sparse_csr", "sparse_csc", "with_values", "with_batched_values")
        or "key_ranges" in step
        or step.get("step", 1) < 0
        or step.get("accumulate") is False
        or (step["op"] == "scatter" and step["index"] != "below 3x1 5")
    )


def operand(draft: Any, words: list[str], inputs: list[str], is_distinct: bool) -> str:
    shape, bounds = [int(size) for size in words[1].split("x")], [float(word) for word in words[2:]]
    match words[0]:
        case "below":
            return str(draft.tensor(shape, list(range(int(bounds[0]))), "i64"))
        case "mask":
            return str(draft.tensor(shape, dtype="bool"))
        case "sparse":
            entries = torch.tensor([at for at in range(math.prod(shape)) if at * 2 % 5 < 2])
            data = torch.stack(torch.unravel_index(entries, shape)).flatten().tolist()
            indices = draft.step("tensor", dtype="i64", shape=[len(shape), len(entries)], data=data)
            values = operand(draft, ["floats", str(len(entries))], inputs, is_distinct)
            return str(draft.step("sparse_coo", indices=indices, values=values, shape=shape))
    if is_distinct:
        data = [at / 16 for at in draft.random.sample(range(-32, 32), math.prod(shape))]
        data = [value + len(inputs) / 64 for value in data]
        name = draft.step("tensor", dtype=draft.dtype, shape=shape, data=data)
    else:
        name = draft.tensor(shape, [bounds[0], sum(bounds) / 2, bounds[1]] if bounds else TIES)
    inputs += [name] if words[0] == "floats" else []
    return str(name)


def write(draft: Any, program: list[Json], is_sparse: Any) -> list[str]:
    """Add a program, its loss and its gradients to a draft, and return the names to show."""
    inputs: list[str] = []
    result = ""

    def resolved(field: Any) -> Any:
        if isinstance(field, list):
            return [resolved(item) for item in field]
        if isinstance(field, str) and " " in field:
            # PyTorch does not say which of equal elements `topk` takes, and counts an element that a scatter leaves out as a tie.
            is_distinct = step["op"] == "topk" or (step.get("reduce"), step.get("include_self")) == ("amin", False)
            return operand(draft, field.split(), inputs, is_distinct)
        return result if field == "$" else field

    for step in program:
        fields = {name: resolved(field) for name, field in step.items() if name not in ("op", "lazy", "fused")}
        name = draft.step(step["op"], **fields)
        result = result if step["op"].endswith("_") else name
    if is_sparse(draft.steps, result):
        result = draft.step("values", x=result)
    squares = draft.step("square", x=draft.step("add", x=result, value=1))
    loss = draft.step("sum", x=squares, dims=[], keepdim=False)
    return [draft.step("grad", of=loss, wrt=name) for name in inputs]
