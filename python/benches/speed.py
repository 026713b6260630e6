"""Times the Python package beside PyTorch, SciPy and NumPy on the CPU, in one run. The output is Markdown.

python python/benches/speed.py MATRIX.mtx...
"""

import argparse
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
import torch

import lockstride as ls
import lockstride.torch

Work = Callable[[], object]


def compare(name: str, ours: Work, peer: Work, rounds: int = 9) -> float:
    """The two take turns, for about 0.1 s each. It prints their median times, and returns the median of their ratios."""
    timers = [timeit.Timer(work) for work in (ours, peer)]
    counts = [max(1, timer.autorange()[0] // 2) for timer in timers]
    times = [[timer.timeit(count) / count for timer, count in zip(timers, counts)] for _ in range(rounds)]
    own, other = (statistics.median(column) * 1e6 for column in zip(*times))
    ratio = statistics.median(theirs / mine for mine, theirs in times)
    print(f"| {name} | {own:.5g} | {other:.5g} | {ratio:.2f} |", flush=True)
    return ratio


def group_sums(batches: int = 50, rows: int = 4125, groups: int = 100) -> None:
    codes = torch.randint(groups, (batches, rows))
    g = torch.nn.functional.one_hot(codes, groups).double().to_sparse().transpose(1, 2)
    column = torch.rand(rows, 1, dtype=torch.float64)
    x = column.expand(batches, -1, -1)
    learned, seed = x.clone().requires_grad_(), torch.rand(batches, groups, 1, dtype=torch.float64)
    torch.testing.assert_close(lockstride.torch.bmm(g, x), torch.bmm(g, x))

    def first() -> None:
        lockstride.torch.clear_cache()
        lockstride.torch.bmm(g, x)

    def with_backward(bmm: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> Work:
        return lambda: torch.autograd.grad(bmm(g, learned), learned, seed)

    torch.testing.assert_close(with_backward(lockstride.torch.bmm)(), with_backward(torch.bmm)())
    compare("Group sums, the first call", first, lambda: torch.bmm(g, x))
    compare("Again on the same tensor", lambda: lockstride.torch.bmm(g, x), lambda: torch.bmm(g, x))
    compare("That with backward", with_backward(lockstride.torch.bmm), with_backward(torch.bmm))
    compare("Again on an equal new tensor", lambda: lockstride.torch.bmm(g.detach(), x), lambda: torch.bmm(g, x))


def product(path: Path) -> float:
    theirs = scipy.io.mmread(path, spmatrix=False).tocsr().astype(np.float32)
    x = np.random.default_rng(0).random((theirs.shape[1], 64), np.float32)
    ours = ls.sparse.from_scipy(theirs)
    assert np.all(abs(ours @ x - theirs @ x) <= 1e-4 * (abs(theirs) @ x))
    return compare(f"{path.stem} × 64 columns", lambda: ours @ x, lambda: theirs @ x, 5)


def importing(module: str) -> Work:
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", nargs="*", type=Path)
    matrices = parser.parse_args().matrices
    torch.manual_seed(0)
    print("| Work | Ours, µs | The peer's, µs | Ratio |\n|---|---|---|---|")
    group_sums()
    if ratios := [product(path) for path in matrices]:
        print(f"| Their geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")
    ours, theirs = ls.ones(16, dtype=ls.float32), torch.ones(16)
    compare("An addition of 16 elements", lambda: ours + ours, lambda: theirs + theirs)
    compare("Starting Python and importing, against NumPy", importing("lockstride"), importing("numpy"))


if __name__ == "__main__":
    main()
