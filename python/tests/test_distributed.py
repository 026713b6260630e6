"""Sharded arrays on threads, and the example's jobs under both engines."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse
from conftest import opened

import lockstride as ls
from lockstride import distributed as dist

EXAMPLE = Path(__file__).parents[1] / "examples/sharded.py"


def launch(engine, count, *arguments):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--rdzv-backend", "c10d"]
    start = {
        "mpi": ["mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-n", str(count), sys.executable],
        "torch": [
            *torchrun,
            "--rdzv-endpoint",
            "127.0.0.1:0",
            "--local-addr",
            "127.0.0.1",
            "--nproc-per-node",
            str(count),
        ],
    }
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        [*start[engine], *arguments], env=environment, capture_output=True, text=True, timeout=600, check=False
    )


def first_digest(*command):
    return re.search(r"digest (\w{16})", subprocess.run(command, capture_output=True, text=True, check=True).stdout)[1]


@pytest.mark.parametrize("engine", ["mpi", "torch"])
@pytest.mark.parametrize(("count", "devices"), [(2, "cpu"), (3, "wgpu,cpu,cuda"), (5, "cpu")])
def test_the_jobs_give_the_digests_of_one_rust_process(engine, count, devices, graph, examples, tmp_path):
    for backend in devices.split(","):
        opened(backend)
    # The simulator takes a while for each element.
    rows, nodes, epochs = ("9000", 5000, "5") if devices == "cpu" else ("30", 2, "1")
    links, training = tmp_path / "links.mtx", [graph, "--seed", "3", "--epochs", epochs]
    scipy.io.mmwrite(links, scipy.sparse.random_array((nodes, nodes), density=2 / nodes, rng=1))
    jobs = ["--group-sums", rows, "--pagerank", links, "--gcn", *training]
    done = launch(engine, count, EXAMPLE, engine, "--devices", devices, *jobs)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"digest (\w{16})", done.stdout) == [
        first_digest(f"{examples}/group_sums", rows, "cpu"),
        first_digest(f"{examples}/pagerank", links, "cpu"),
        first_digest(f"{examples}/train_gnn", *training, "--device", "cpu"),
    ]


FAULTY = """
import sys
import lockstride as ls
group = getattr(ls.distributed, sys.argv[1])()
x = ls.distributed.rand(9, ls.Generator(1), group)
try:
    group.together(lambda: 1 / (group.rank - 1))
except Exception as why:
    sys.stdout.write(f"{group.rank} {why!r} {float(x.sum()) == float(ls.sum(x.to_whole()))}\\n")
try:
    if group.rank == 0:
        x.sum()
except RuntimeError as why:
    sys.stdout.write(f"{why}\\n")
"""


@pytest.mark.parametrize(("engine", "join"), [("mpi", "from_mpi4py"), ("torch", "from_torch")])
def test_an_exception_or_an_early_exit_reaches_the_other_process(engine, join, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    done = launch(engine, 2, tmp_path / "faulty.py", join)
    assert done.returncode == 0, done.stderr
    first, second, third = sorted(done.stdout.splitlines())
    assert re.fullmatch(r"0 RuntimeError.*rank 1 failed.*ZeroDivisionError: division by zero.* True", first)
    assert second == "1 ZeroDivisionError('division by zero') True"
    assert third == "sum: rank 1 has left the group"


def test_a_with_block_passes_its_exception_on():
    def member(group):
        with pytest.raises(KeyError if group.rank else RuntimeError, match="absent") as raised, group:
            {}["absent"] if group.rank else dist.rand(9, ls.Generator(1), group)
        return str(raised.value)

    assert "rank 1 failed" in dist.Group.threads(["cpu", "cpu"], member)[0]
    with pytest.raises(ZeroDivisionError):
        dist.Group.threads(["cpu", "cpu"], lambda group: 1 / (group.rank - 1))


def test_threads_may_share_a_generator():
    shared, own = ls.Generator(1), ls.Generator(1)
    found = dist.Group.threads(["cpu"] * 3, lambda group: [dist.randn(9, shared, group).digest() for _ in range(20)])
    assert found == [[ls.randn(9, own).digest() for _ in range(20)]] * 3


def test_a_lost_gradient_in_one_member_raises_in_all():
    def member(group):
        values = ls.autograd.variable(ls.ones(1)) if group.rank else ls.ones(1)
        with pytest.raises(RuntimeError, match="lose the gradient"):
            dist.from_coo(ls.zeros((2, 1), dtype=ls.int64), values, (1, 1), group)

    dist.Group.threads(["cpu"] * 2, member)


def test_a_narrower_whole_operand_gets_the_gradient_of_one_device():
    x, w = ls.randn((99, 3), ls.Generator(1)), ls.autograd.variable(ls.ones(3, dtype=ls.float32))
    found = dist.Group.threads(["cpu"] * 2, lambda group: (dist.from_whole(x, group) * w).sum().backward()[w].digest())
    assert found == [ls.sum(x * w).backward()[w].digest()] * 2


def test_methods_have_the_bits_and_the_dtypes_of_the_functions():
    x, small = (
        ls.randn((3000, 3), ls.Generator(1), dtype=ls.float32),
        ls.randint(0, 9, 50, ls.Generator(2), dtype=ls.uint8),
    )
    names = ["sum", "prod", "mean", "max", "min", "var", "std", "argmax", "argmin", "any", "all", "count_nonzero"]
    weight, a = ls.ones((3, 2)), ls.sparse.from_dense(ls.tril(x[:50] @ x[:50].T))
    want = [getattr(ls, name)(x, axis=0) for name in names]
    want += [
        ls.sum(small),
        ls.cumulative_sum(small),
        x.T @ x,
        x @ weight,
        1 - x / x[0],
        ls.take(x, small, axis=0),
        a.T @ x[:50],
    ]
    want += [-x > 0, ls.mean(small), x[ls.asarray([-1, 0])]]
    want += [abs(x) ** 0.5, 2**x, x.mT, ls.cumulative_prod(small), a.diagonal(-1)]

    def member(group):
        xs, smalls = dist.from_whole(x, group), dist.from_whole(small, group)
        found = [getattr(xs, name)(0) for name in names]
        found += [smalls.sum(), smalls.cumulative_sum(0), xs.T @ xs, xs @ weight, 1 - xs / x[0], xs.take(smalls)]
        found.append(dist.from_whole(a, group).matrix_transpose() @ dist.from_whole(x[:50], group))
        found += [-xs > 0, smalls.mean(), xs.take(dist.from_whole(ls.asarray([-1, 0]), group))]
        found += [abs(xs) ** 0.5, 2**xs, xs.mT, smalls.cumulative_prod(0), dist.from_whole(a, group).diagonal(-1)]
        assert (xs.ndim, xs.requires_grad) == (2, False)
        with pytest.raises(ValueError, match="as many axes"):
            xs + smalls
        with pytest.raises(TypeError, match="Array"):
            xs.map(lambda own: None)
        return [result.digest() for result in found]

    assert dist.Group.threads(["cpu"] * 3, member) == [[result.digest() for result in want]] * 3
