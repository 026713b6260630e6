#!/usr/bin/env python3
"""The worst error of each maths function in f64, and of those of two operands in f32, against MPFR. Needs numpy and gmpy2.

    benches/accuracy.py target/release/lockstride

The inputs are a million per function, chosen where it is hardest. `every_f32.rs` measures the rest.
"""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gmpy2
import numpy as np

sys.path.insert(0, str(Path(__file__).parent / "peers"))
import cases

RANDOM = np.random.default_rng(0)
EXACT: dict[str, Callable[..., Any]] = {
    "exp": gmpy2.exp,
    "log": gmpy2.log,
    "sin": gmpy2.sin,
    "cos": gmpy2.cos,
    "tanh": gmpy2.tanh,
    "sigmoid": lambda x: 1 / (1 + gmpy2.exp(-x)),
    "erf": gmpy2.erf,
    "pow": lambda x, y: x**y,
}
# These may be off by 3 ulp, and the others by 2.
FURTHER = ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
FURTHER += ["expm1", "log1p", "log2", "log10", "atan2", "hypot"]
EXACT |= {name: getattr(gmpy2, name) for name in FURTHER}
BINARY = ["pow", "atan2", "hypot"]


def any_bits(count: int, dtype: Any) -> Any:
    values = np.frombuffer(RANDOM.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isfinite(values), values, 1).astype(dtype)


def near(centres: Any, count: int) -> Any:
    """On either side of each centre, at every distance from its last digit to its first."""
    return RANDOM.choice(centres, count) * (1 + RANDOM.uniform(-1, 1, count) * 2.0 ** -RANDOM.integers(1, 54, count))


def arguments(name: str, count: int) -> Any:
    """A quarter each: any bits, ordinary values, the whole useful range, and the edges of the function's own method."""
    quarter = count // 4
    ends = {"exp": 746, "sigmoid": 746, "tanh": 20, "erf": 6, "log": 100, "sinh": 711, "cosh": 711, "expm1": 40}.get(
        name, 1e6
    )
    edges = {
        "log": [2.0**power * (1 + step / 32) for power in (-1070, -1, 0, 1) for step in range(32)],
        "tanh": [0.625, -0.625, 2.0**-40, 19.06],
        "erf": [1, -1, 5.92, 2.0**-991, 2.0**-1022, 2.0**-1060],
        "exp": [709.78, -708.4, -745.13, *(math.log(2) * (k + 0.5) for k in range(-40, 40))],
        "sigmoid": [-708.4, -745.13, 37, *(math.log(2) * k / 2 for k in range(-40, 40))],
        **{key: [0.6, -0.6, 0.7, -0.7, 1, -1, 1.2, 2**0.5, 0.5**0.5, 709, 2.0**53] for key in FURTHER[1:]},
    }.get(name, [6381956970095103 * 2.0**797, *(math.pi / 4 * k for k in range(1, 10_000))])
    parts = [RANDOM.uniform(-2, 2, quarter), RANDOM.uniform(-ends, ends, quarter), near(edges, quarter)]
    x = np.concatenate([any_bits(quarter, np.float64), *parts])
    # What lies outside a function's domain is folded into it.
    if name in ("asin", "acos", "atanh"):
        return np.where(np.abs(x) < 1, x, 1 / x)
    if name in ("acosh", "log1p"):
        lowest = 1 if name == "acosh" else -1
        return np.where(x > lowest, x, 2 * lowest - x)
    return np.abs(x) if name in ("log", "log2", "log10") else x


def powers(count: int, dtype: Any) -> list[Any]:
    """Bases of any size and near the edges of `log`, with exponents that take them anywhere from 0 to infinity."""
    x = np.abs(np.concatenate([any_bits(count // 2, dtype), near(np.arange(16, 64) / 32, count // 2).astype(dtype)]))
    x[(x == 0) | (x == 1)] = 3
    limits = np.finfo(dtype)
    logs = RANDOM.uniform(math.log(limits.smallest_subnormal), math.log(limits.max), count)
    y = (logs / np.log(x.astype(np.float64))).astype(dtype)
    is_negative = RANDOM.random(count) < 0.1
    return [np.where(is_negative, -x, x), np.where(is_negative, np.trunc(y), y)]


def report(binary: str, backend: str, name: str, inputs: list[Any]) -> float:
    arrays = dict(zip("xy", inputs))
    out = cases.run(binary, backend, arrays, [{"let": "out", "op": name, **{key: key for key in arrays}}])
    limits, worst, at = np.finfo(out.dtype), 0.0, []
    for got, *operands in zip(out.tolist(), *(column.tolist() for column in inputs)):
        exact = EXACT[name](*map(gmpy2.mpfr, operands))
        if math.isinf(got) or abs(exact) > float(limits.max):
            error = 0.0 if got == float(out.dtype.type(float(exact))) else math.inf
        else:
            exponent = max(gmpy2.get_exp(exact) - 1, limits.minexp) if exact else limits.minexp
            error = (
                math.inf
                if math.isnan(got)
                else float(gmpy2.mul_2exp(abs(got - exact), 1100) / 2 ** (1100 + exponent - limits.nmant))
            )
        if error > worst:
            worst, at = error, operands
    print(f"{name:<8} {out.dtype}  {worst:.3f} ulp, at {at}", flush=True)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a build of the lockstride command")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", metavar="FUNCTION")
    args = parser.parse_args()
    gmpy2.get_context().precision = 120
    np.seterr(over="ignore", divide="ignore")
    jobs = [(name, [arguments(name, args.count)]) for name in EXACT if name not in BINARY]
    for name in BINARY[1:]:
        x = arguments(name, args.count)
        y = np.where(RANDOM.random(x.size) < 0.5, x * RANDOM.uniform(-1, 1, x.size), RANDOM.permutation(x))
        jobs += [(name, [x, y]), (name, [np.nan_to_num(part.astype(np.float32)) for part in (x, y)])]
    jobs += [("pow", powers(args.count, dtype)) for dtype in (np.float64, np.float32)]
    jobs = [(name, inputs) for name, inputs in jobs if not args.only or name in args.only]
    errors = [report(args.binary, args.backend, name, inputs) - (name in FURTHER) for name, inputs in jobs]
    sys.exit(max(errors) > 2)


if __name__ == "__main__":
    main()
