"""Arrays that are split among several processes or devices, with the bits of one device.

>>> import lockstride as ls
>>> def total(group):
...     return float(ls.distributed.randn(5000, ls.Generator(1), group).sum())
>>> ls.distributed.Group.threads(["cpu"] * 3, total) == [float(ls.sum(ls.randn(5000, ls.Generator(1))))] * 3
True
"""

import importlib
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ._core import (
    Device,
    Group,
    ShardedArray,
    ShardedSparseArray,
    from_local,
    from_whole,
    load_sparse,
    sharded_from_coo as from_coo,
    sharded_load as load,
    sharded_rand as rand,
    sharded_randint as randint,
    sharded_randn as randn,
)

__all__ = [
    "Group",
    "ShardedArray",
    "ShardedSparseArray",
    "Transport",
    "from_coo",
    "from_local",
    "from_mpi4py",
    "from_torch",
    "from_whole",
    "load",
    "load_sparse",
    "rand",
    "randint",
    "randn",
]

_Choice = Device | str | Callable[[int], Device | str] | None
_Messages = Sequence[tuple[int, bytearray]]

# On Linux even `time.sleep(0)` takes 50 µs. On Windows, which has no `sched_yield`, it only yields.
_yield_processor: Callable[[], None] = getattr(os, "sched_yield", lambda: time.sleep(0))


class Transport(Protocol):
    """An engine that moves bytes between the members of a `Group`."""

    rank: int
    size: int

    def exchange(self, sends: _Messages, receives: _Messages, /) -> None:
        """Sends each message to its rank, and fills each buffer with the next message from its rank. All must proceed together."""


class _Mpi:
    def __init__(self, communicator: Any) -> None:
        self.communicator = communicator
        self.rank: int = communicator.Get_rank()
        self.size: int = communicator.Get_size()

    def exchange(self, sends: _Messages, receives: _Messages, /) -> None:
        # The requests own the buffers, which MPI may still use after Ctrl-C.
        self.requests = [self.communicator.Irecv(buffer, rank) for rank, buffer in receives]
        self.requests += [self.communicator.Isend(message, rank) for rank, message in sends]
        # MPI's own wait would keep the processor from a member that shares it.
        start = time.monotonic()
        for request in self.requests:
            while not request.Test():
                if time.monotonic() < start + 0.02:
                    _yield_processor()
                else:
                    time.sleep(1e-4)


class _Torch:
    def __init__(self, torch: Any) -> None:
        self.torch, self.group = torch, torch.distributed.new_group(backend="gloo")
        self.rank: int = self.group.rank()
        self.size: int = self.group.size()

    def exchange(self, sends: _Messages, receives: _Messages, /) -> None:
        starts = [(self.torch.distributed.irecv, receives), (self.torch.distributed.isend, sends)]
        requests = [
            start(self.torch.frombuffer(data, dtype=self.torch.uint8), rank, self.group)
            for start, messages in starts
            for rank, data in messages
        ]
        for request in requests:
            request.wait()


def from_mpi4py(communicator: Any = None, /, *, device: _Choice = None) -> Group:
    """Joins the processes of a communicator of mpi4py's. By default those are all that `mpiexec` started."""
    if communicator is None:
        communicator = importlib.import_module("mpi4py.MPI").COMM_WORLD
    return Group(_Mpi(communicator.Dup()), device=device)


def from_torch(*, device: _Choice = None) -> Group:
    """Joins the processes of `torch.distributed`, such as those that `torchrun` started. The messages go through gloo."""
    torch = importlib.import_module("torch")
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    return Group(_Torch(torch), device=device)
