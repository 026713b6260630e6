#!/usr/bin/env python3
"""Print a corpus of cases for a release, each with the digest of the results that this release gives.

    scripts/freeze-cases.py target/release/lockstride > releases/VERSION/cases.jsonl

Run it once, with the release's own binary. The file is never written again.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Case = dict[str, Any]
Step = dict[str, Any]

FLOATS = ["f16", "bf16", "f32", "f64"]
# The names of cases whose values are where arithmetic goes wrong.
HARD = re.compile("mixed|edges|hard|tiny|bits|masked", re.IGNORECASE)


def conform(binary: str, *flags: Any) -> str:
    return subprocess.run([binary, "conform", *flags], stdout=subprocess.PIPE, text=True, check=True).stdout


def exported(binary: str, folder: Path, suite: str, *flags: str) -> list[Case]:
    """A suite's cases without its refusals, which a later release may lift."""
    conform(binary, "--suite", suite, "--export", folder / "all.jsonl", *flags)
    cases = map(json.loads, (folder / "all.jsonl").read_text().splitlines())
    return [case for case in cases if "error" not in case.get("expect", {}) and not case.get("huge")]


def of_every_op(binary: str, folder: Path) -> Iterator[Case]:
    """For each op and dtype, the first built-in case and two more, which have hard values if any do."""
    suites = [line.split()[0] for line in conform(binary, "--list").splitlines()]
    for suite in suites:
        if suite in ("invariance", "faults", "corrections", "pytorch") or suite.startswith("release-"):
            continue
        groups: dict[tuple[str, ...], list[Case]] = {}
        for case in exported(binary, folder, suite, "--deep"):
            # A cast has a second dtype.
            key = case["steps"][-1]["dtype"] if suite == "casts" else ""
            groups.setdefault((*case["name"].split("/")[:2], key), []).append(case)
        for first, *rest in groups.values():
            hard = sorted((case for case in rest if HARD.search(case["name"])), key=lambda case: len(json.dumps(case)))
            for case in [first, *(hard or rest)[:2]]:
                prefix = "sparse_" if suite in ("formats", "sparse") and not case["name"].startswith("sparse_") else ""
                yield {"name": prefix + case["name"], "steps": case["steps"]}


def long_sums(dtype: str) -> Iterator[Case]:
    """Sums that reach past each level of their order. f32 and f64 go one level further."""
    seeds = itertools.count(1)

    def dense(name: str, *shape: int, **fields: Any) -> Step:
        return {"let": name, "op": "sample", "dtype": dtype, "shape": shape, "seed": next(seeds)} | fields

    def sparse(shape: list[int], lengths: list[int]) -> Step:
        return dense("x", *shape, op="sparse_sample", lengths=lengths)

    def case(op: str, label: Any, *steps: Step) -> Case:
        return {"name": f"{op}/{dtype}/long/{label}", "steps": steps}

    def result(op: str, **fields: Any) -> Step:
        return {"let": "r", "op": op, "x": "x"} | fields

    is_wide = dtype in ("f32", "f64")
    reductions: dict[str, Step] = {"sum": {}, "mean": {}, "prod": {}, "norm": {"p": 2}}
    for op, fields in (reductions | {"var": {"correction": 1}, "std": {"correction": 0}}).items():
        for shape, dim in [((3, 35_001), 1), ((1101, 17), 0)]:
            x = dense("x", *shape, values="factors" if op == "prod" else "ordinary")
            yield case(op, shape[dim], x, result(op, dims=[dim], keepdim=False, **fields))
    yield case("cumsum", 33_001, dense("x", 33_001), result("cumsum", dim=0))
    for op, shape in itertools.product(["softmax", "log_softmax"], [(9, 301), (1, 35_001)]):
        yield case(op, shape[1], dense("x", *shape, values="factors"), result(op, dim=1))
    products = [(13, 199, 83), (1, 199, 83), (19, 199, 1), (2, 8301, 3)] + [(1, 140_001, 1)] * is_wide
    for m, k, n in products:
        yield case("matmul", f"{m}x{k}x{n}", dense("x", m, k), dense("y", k, n), result("matmul", y="y"))
    rows = [4500, 300, 17, 40] + [66_001] * (dtype == "f32")
    for n in [1, 7]:
        steps = sparse([len(rows), max(rows)], rows), dense("y", max(rows), n), result("matmul", y="y")
        yield case("sparse_matmul", n, *steps)
    yield case("sparse_sum", 4500, sparse([4, 4500], rows[:4]), result("sum", dims=[1], keepdim=False))
    values = {"let": "v", "op": "values", "x": "r"}
    factors = dense("a", 2, 2101), dense("b", 2101, 3), result("sampled_matmul", left="a", right="b")
    yield case("sparse_sampled_matmul", 2101, sparse([2, 3], [2]), *factors, values)
    built = {"let": "r", "op": "sparse_coo", "indices": "i", "values": "y", "shape": [2]}
    yield case("sparse_coo", 9001, dense("i", 1, 9001, dtype="i64", below=2), dense("y", 9001), built, values)
    added = {"op": "index_add_", "x": "x", "dim": 0, "index": "i", "y": "y"}
    yield case("index_add_", 9001, dense("x", 2), dense("i", 9001, dtype="i64", below=2), dense("y", 9001), added)
    if dtype == "f32":
        yield case("sum", 1_050_001, dense("x", 1_050_001), result("sum", dims=[0], keepdim=False))


def main() -> None:
    (binary,) = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cases = [*of_every_op(binary, folder), *(case for dtype in FLOATS for case in long_sums(dtype))]
        cases.sort(key=lambda case: case["name"].split("/")[0])
        # A report has a digest for each file, so each case gets a file of its own.
        files = [folder / f"{number}.json" for number in range(len(cases))]
        for file, case in zip(files, cases, strict=True):
            file.write_text(json.dumps(case))
        conform(binary, *files, "--device", "cpu", "--json", folder / "report.json")
        for case, row in zip(cases, json.loads((folder / "report.json").read_text())["suites"], strict=True):
            print(json.dumps(case | {"digest": row["results"][0]["digest"]}, separators=(",", ":")))


if __name__ == "__main__":
    main()
