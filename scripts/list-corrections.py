#!/usr/bin/env python3
"""Print the frozen cases whose results differ between two builds, with each changed element's old, new and exact value.

    scripts/list-corrections.py OLD/lockstride NEW/lockstride > releases/corrections-VERSION.jsonl

Run it when `NUMERICS_VERSION` rises. It fails if anything changed that it has no exact value for.
"""

import itertools
import json
import math
import struct
import subprocess
import sys
import tempfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def run(binary: str, cases: list[Json], folder: Path) -> list[Json]:
    """The inputs and results of each case's last step."""
    file = folder / "cases.jsonl"
    file.write_text("".join(json.dumps(case) + "\n" for case in cases))
    done = subprocess.run([binary, "run", file, "--backend", "cpu"], stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line)["values"] for line in done.stdout.splitlines()]


def digests(binary: str, cases: list[Json], folder: Path) -> list[str]:
    """Each case's digest. A report has one for each file."""
    files = [folder / f"{number}.json" for number in range(len(cases))]
    for file, case in zip(files, cases, strict=True):
        file.write_text(json.dumps({"name": case["name"], "steps": case["steps"]}))
    report = folder / "report.json"
    subprocess.run([binary, "conform", *files, "--device", "cpu", "--json", report], capture_output=True, check=True)
    return [row["results"][0]["digest"] for row in json.loads(report.read_text())["suites"]]


def rationals(tensor: Json) -> list[Fraction | None]:
    """The exact elements, with `None` for those that are not finite. Narrow floats are printed as f32."""

    def exact(element: Any) -> Fraction | None:
        if isinstance(element, str):
            return None
        is_single = tensor["dtype"] in ("f16", "bf16", "f32")
        return Fraction(struct.unpack("f", struct.pack("f", element))[0] if is_single else element)

    return [exact(element) for element in tensor["data"]]


def terms_by_result(tensor: Json, dims: list[int]) -> list[list[Fraction | None]]:
    shape = tensor["shape"]
    reduced = {dim % len(shape) for dim in dims} or set(range(len(shape)))
    groups: dict[tuple[int, ...], list[Fraction | None]] = {}
    for index, element in zip(itertools.product(*map(range, shape)), rationals(tensor), strict=True):
        groups.setdefault(tuple(at for dim, at in enumerate(index) if dim not in reduced), []).append(element)
    return list(groups.values())


def exact_result(step: Json, terms: list[Fraction | None]) -> str:
    """One result to 20 digits."""
    finite = [term for term in terms if term is not None]
    assert len(finite) == len(terms), f"a result that is not finite has changed in {step}"
    if step["op"] == "to_dtype":
        (value,) = finite
    elif step["op"] == "norm":
        value = sum((term**2 for term in finite), Fraction())
    else:
        assert step["op"] in ("var", "std"), f"there is no exact value for {step}"
        mean = sum(finite, Fraction()) / len(finite)
        value = sum(((term - mean) ** 2 for term in finite), Fraction()) / (len(finite) - step["correction"])
    decimal = Decimal(value.numerator) / Decimal(value.denominator)
    return f"{decimal.sqrt() if step['op'] in ('norm', 'std') else decimal:.20g}"


def changes(step: Json, old: Json, new: Json) -> list[Json]:
    assert old[step["x"]] == new[step["x"]], f"the input has changed in {step}"
    x = new[step["x"]]
    terms = [[term] for term in rationals(x)] if step["op"] == "to_dtype" else terms_by_result(x, step["dims"])
    assert len(terms) == math.prod(new[step["let"]]["shape"])
    pairs = enumerate(zip(old[step["let"]]["data"], new[step["let"]]["data"], strict=True))
    return [
        {"at": at, "old": before, "new": after, "exact": exact_result(step, terms[at])}
        for at, (before, after) in pairs
        if repr(before) != repr(after)
    ]


def main() -> None:
    old, new = sys.argv[1:]
    releases = Path(__file__).parent.parent / "releases"
    files = sorted(releases.glob("*/cases.jsonl"))
    cases = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        both = zip(cases, digests(old, cases, folder), digests(new, cases, folder), strict=True)
        for case, old_digest, digest in both:
            if old_digest != digest:
                step = case["steps"][-1]
                shown = {"name": case["name"], "steps": case["steps"], "show": [step["x"], step["let"]]}
                (before,), (after,) = (run(binary, [shown], folder) for binary in (old, new))
                line = {"name": case["name"], "old_digest": old_digest, "digest": digest}
                print(json.dumps(line | {"elements": changes(step, before, after)}, separators=(",", ":")))


if __name__ == "__main__":
    main()
