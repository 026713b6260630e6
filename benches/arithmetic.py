#!/usr/bin/env python3
"""Time one wgpu device at each level of trust in its arithmetic. Needs only the standard library."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

LEVELS = ("native", "guarded", "integer")
ROUNDS = 5
Step = dict[str, Any]


def workloads(dtype: str) -> dict[str, list[Step]]:
    def rand(name: str, *shape: int) -> Step:
        return {"let": name, "op": "rand", "dtype": dtype, "shape": shape, "seed": ord(name)}

    def randint(name: str, high: int, *shape: int) -> Step:
        return {"let": name, "op": "randint", "dtype": "i64", "shape": shape, "low": 0, "high": high, "seed": 1}

    def timed(op: str, **fields: Any) -> Step:
        return {"let": "out", "op": op, "x": "x", "time": 7, **fields}

    pair = [rand("x", 1 << 22), rand("y", 1 << 22)]
    sparse = {"let": "x", "op": "sparse_coo", "indices": "i", "values": "v", "shape": [20_000, 20_000]}
    graph = [randint("i", 20_000, 2, 200_000), rand("v", 200_000), sparse, rand("y", 20_000, 16)]
    return {
        "add, 4M": [*pair, timed("add", y="y")],
        "div, 4M": [*pair, timed("div", y="y")],
        "sqrt, 4M": [*pair, timed("sqrt")],
        "sum, 4M": [*pair, timed("sum", dims=[0], keepdim=False)],
        "matmul, 256³": [rand("x", 256, 256), rand("y", 256, 256), timed("matmul", y="y")],
        "sparse, 200k × 16": [*graph, timed("matmul", y="y")],
    }


def seconds(binary: str, cases: Path, level: str) -> list[float]:
    command = [binary, "run", str(cases), "--backend", "wgpu"]
    done = subprocess.run(command, env=os.environ | {"LOCKSTRIDE_ARITHMETIC": level}, capture_output=True, check=True)
    return [json.loads(line)["seconds"]["out"] for line in done.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of the lockstride command")
    binary = parser.parse_args().binary
    cases = {f"{dtype} {name}": steps for dtype in ("f32", "f64") for name, steps in workloads(dtype).items()}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases.jsonl")
        path.write_text("".join(json.dumps({"name": name, "steps": steps}) + "\n" for name, steps in cases.items()))
        # The levels take turns, and the best round counts, so that a busy moment favours none of them.
        rounds = [[seconds(binary, path, level) for level in LEVELS] for _ in range(ROUNDS)]
    times = [[min(tries) for tries in zip(*level, strict=True)] for level in zip(*rounds, strict=True)]
    print("| Work | Native, ms | Guarded | Integer |\n|---|---|---|---|")
    for name, native, guarded, integer in zip(cases, *times, strict=True):
        print(f"| {name} | {native * 1e3:.1f} | {guarded / native:.1f}× | {integer / native:.1f}× |")


if __name__ == "__main__":
    main()
