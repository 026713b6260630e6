#!/usr/bin/env python3
"""Time lockstride beside PyTorch, on the same inputs. Needs torch, numpy and scipy.

PyTorch runs on CUDA if it can and the backend is not `cpu`, and otherwise on the CPU.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cases
import numpy as np
import scipy.io
import torch

RANDOM = np.random.default_rng(0)


def median_seconds(work: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 11 or sum(times) < 0.3:
        start = time.perf_counter()
        if work().is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Bench:
    def __init__(self, binary: str, backend: str, device: int) -> None:
        self.binary, self.backend, self.device = binary, backend, device
        self.peer = "cuda" if backend != "cpu" and torch.cuda.is_available() else "cpu"
        self.repeats = 300 if backend == "cpu" else 11

    def tensor(self, array: Any) -> Any:
        return torch.from_numpy(array).to(self.peer)

    def compare(self, name: str, arrays: dict[str, Any], steps: list[cases.Step], peers: dict[str, Any]) -> None:
        out, seconds = cases.run(self.binary, self.backend, arrays, steps, self.device)
        for peer, work in peers.items():
            want = work().cpu().numpy().reshape(out.shape)
            np.testing.assert_allclose(out, want, rtol=0, atol=100 * np.finfo(out.dtype).eps * np.abs(want).max())
            ours, theirs = seconds["out"], median_seconds(work)
            print(f"| {name} | {ours * 1e3:.3f} | {peer} | {theirs * 1e3:.3f} | {theirs / ours:.2f} |", flush=True)

    def group_sums(self, batches: int, rows: int, groups: int) -> None:
        codes, table = RANDOM.integers(groups, size=(batches, rows)), RANDOM.normal(size=(rows, batches + 2))
        arrays, steps = cases.group_sums(codes, table, batches, self.repeats)
        indices, ones = self.tensor(arrays["indices"]), self.tensor(arrays["ones"])
        g = torch.sparse_coo_tensor(indices, ones, (batches, rows, groups)).coalesce()
        x = self.tensor(table).narrow(1, batches, 1).expand(batches, -1, -1)
        places = torch.stack([indices[0] * groups + indices[2], indices[0] * rows + indices[1]])
        blocks = torch.sparse_coo_tensor(places, ones, (batches * groups, batches * rows)).to_sparse_csr()
        packed = x.reshape(-1)
        peers = {"torch.bmm": lambda: torch.bmm(g.transpose(1, 2), x), "ready-made CSR": lambda: blocks @ packed}
        self.compare(f"group sums, N={rows}", arrays, steps, peers)

    def copy(self, shape: list[int], dims: list[int]) -> None:
        x = RANDOM.random(shape, dtype=np.float32)
        steps: list[cases.Step] = [
            {"let": "y", "op": "permute", "x": "x", "dims": dims},
            {"let": "out", "op": "contiguous", "x": "y", "time": 11},
        ]
        peers = {"the same": self.tensor(x).permute(dims).contiguous}
        self.compare(f"f32 {shape} permuted {dims}", {"x": x}, steps, peers)

    def dense(self, name: str, side: int, step: cases.Step, peer: Callable[[Any], Any]) -> None:
        x = RANDOM.random((side, side), dtype=np.float32)
        steps: list[cases.Step] = [
            {"let": "xt", "op": "transpose", "x": "x", "dim0": 0, "dim1": 1},
            {"let": "out", "x": "x", "time": 11, **step},
        ]
        theirs = self.tensor(x)
        self.compare(f"f32 {side}² {name}", {"x": x}, steps, {"the same": lambda: peer(theirs)})

    def function(self, op: str, side: int) -> None:
        """PyTorch writes into a tensor that exists, since it has no cache to spare it the page faults."""
        x = RANDOM.standard_normal((side, side), dtype=np.float32)
        theirs, out = self.tensor(x), self.tensor(x.copy())
        steps: list[cases.Step] = [{"let": "out", "op": op, "x": "x", "time": self.repeats}]
        self.compare(f"f32 {side}² {op}", {"x": x}, steps, {"with `out`": lambda: getattr(torch, op)(theirs, out=out)})

    def sort(self, count: int) -> None:
        x = RANDOM.standard_normal(count, dtype=np.float32)
        theirs = self.tensor(x)
        steps: list[cases.Step] = [{"let": "out", "op": "sort", "x": "x", "dim": 0, "time": 11}]
        self.compare(f"f32 sort of {count}", {"x": x}, steps, {"stable": lambda: theirs.sort(stable=True).values})

    def matrix(self, path: Path, columns: int) -> None:
        csr = scipy.io.mmread(path, spmatrix=False).tocsr().astype(np.float32)
        x = RANDOM.normal(size=(csr.shape[1], columns)).astype(np.float32)
        steps: list[cases.Step] = [
            {"let": "a", "op": "load", "path": str(path.resolve()), "dtype": "f32"},
            {"let": "out", "op": "matmul", "x": "a", "y": "x", "time": self.repeats},
        ]
        a = torch.sparse_csr_tensor(csr.indptr, csr.indices, csr.data, csr.shape, device=self.peer)
        dense = self.tensor(x).squeeze(1)
        self.compare(f"f32 {path.stem} × {columns}", {"x": x}, steps, {"CSR": lambda: a @ dense})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of the lockstride command")
    parser.add_argument("matrices", nargs="*", type=Path, help="Matrix Market files to time as well")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--device", type=int, default=0)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    bench = Bench(args.binary, args.backend, args.device)
    print(f"PyTorch {torch.__version__} on {bench.peer}, {torch.get_num_threads()} threads\n")
    print("| Work | Ours, ms | PyTorch | ms | Speed ratio |\n|---|---|---|---|---|")
    bench.copy([4096, 4096], [1, 0])
    bench.copy([16, 64, 128, 128], [0, 2, 3, 1])
    bench.dense("x + x", 4096, {"op": "add", "y": "x"}, lambda x: x + x)
    bench.dense("x + x.t()", 4096, {"op": "add", "y": "xt"}, lambda x: x + x.t())
    bench.dense("row sums", 4096, {"op": "sum", "dims": [1], "keepdim": False}, lambda x: x.sum(1))
    bench.dense("column sums", 4096, {"op": "sum", "dims": [0], "keepdim": False}, lambda x: x.sum(0))
    bench.dense("x @ x", 512, {"op": "matmul", "y": "x"}, lambda x: x @ x)
    for op in ("exp", "tanh"):
        bench.function(op, 1024)
        bench.function(op, 4096)
    bench.sort(1_000_000)
    for path in args.matrices:
        for columns in (1, 64):
            bench.matrix(path, columns)
    # Last, since PyTorch's CUDA kernel may fault on these, which ends the process.
    bench.group_sums(50, 4125, 100)
    bench.group_sums(50, 41250, 100)


if __name__ == "__main__":
    main()
