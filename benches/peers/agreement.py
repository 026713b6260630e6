#!/usr/bin/env python3
"""Check products of real data against SciPy, and the backends against each other. Needs numpy and scipy.

Each .mtx file is multiplied by 1, 3 and 64 columns, in f32 and f64. Each .csv file, which has no header,
gives the sums of every numeric column within the groups of every other column.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cases
import numpy as np
import scipy.io
import scipy.sparse

# A name, the case's arrays and steps, then the same product as a SciPy matrix and a dense operand.
Product = tuple[str, dict[str, Any], list[cases.Step], Any, Any]


def matrix_products(path: Path) -> Iterator[Product]:
    coo = scipy.io.mmread(path, spmatrix=False)
    for name, dtype in (("f32", np.float32), ("f64", np.float64)):
        for columns in (1, 3, 64):
            x = np.random.default_rng(columns).normal(size=(coo.shape[1], columns)).astype(dtype)
            steps: list[cases.Step] = [
                {"let": "a", "op": "load", "path": str(path.resolve()), "dtype": name},
                {"let": "out", "op": "matmul", "x": "a", "y": "x"},
            ]
            yield f"{path.name} × {columns} in {name}", {"x": x}, steps, coo.astype(dtype).tocsr(), x


def table_products(path: Path) -> Iterator[Product]:
    with path.open(newline="") as lines:
        columns = np.array([row for row in csv.reader(lines, skipinitialspace=True) if row]).T
    numeric, categorical = [], []
    for column in columns:
        try:
            numeric.append(column.astype(np.float64))
        except ValueError:
            categorical.append(np.unique(column, return_inverse=True)[1])
    # A seventh is inexact, so that the order of a sum shows even in a table of integers.
    codes, table = np.stack(categorical), np.stack(numeric, axis=1) / 7
    batch, row = np.indices(codes.shape)
    groups = codes.max() + 1
    places = ((batch * groups + codes).ravel(), row.ravel())
    one_hot = scipy.sparse.csr_array((np.ones(codes.size), places), shape=(len(codes) * groups, len(table)))
    for at in range(table.shape[1]):
        yield f"{path.name}, numeric column {at}", *cases.group_sums(codes, table, at), one_hot, table[:, [at]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the lockstride command")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--backends", default="cpu,wgpu")
    args = parser.parse_args()
    passed = failed = 0
    for path in args.files:
        for name, arrays, steps, a, x in (table_products if path.suffix == ".csv" else matrix_products)(path):
            outs = [cases.run(args.binary, backend, arrays, steps) for backend in args.backends.split(",")]
            exact = a.astype(np.longdouble) @ x.astype(np.longdouble)
            # Four levels of 15 additions and a product cover rows of up to 65,536 entries.
            kind = np.finfo(x.dtype)
            bound = 61 * (kind.eps / 2 * (abs(a).astype(np.float64) @ abs(x)) + kind.smallest_subnormal)
            close = bool((abs(outs[0].reshape(exact.shape) - exact) <= bound).all())
            same = all(out.tobytes() == outs[0].tobytes() for out in outs)
            if close and same:
                passed += 1
            else:
                failed += 1
                print(f"{name}: within rounding of SciPy: {close}; same bits on all backends: {same}")
    print(f"{passed} passed, {failed} failed")
    raise SystemExit(failed > 0)


if __name__ == "__main__":
    main()
