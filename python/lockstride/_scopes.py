"""The state of this thread's `with` blocks, which the extension module applies to each call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from . import _core
from ._core import Device


@dataclass(frozen=True, eq=False)
class Scope:
    """What one block asks for, or what all open ones do together."""

    forbids: bool | None = None
    defers: bool = False
    recorders: tuple[Callable[..., None], ...] = ()

    def record(self, *copy: Any) -> None:
        for recorder in self.recorders:
            recorder(*copy)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[Scope] = []


_thread = _Thread()


def current() -> Scope:
    forbids = next((scope.forbids for scope in reversed(_thread.open) if scope.forbids is not None), None)
    recorders = tuple(recorder for scope in _thread.open for recorder in scope.recorders)
    return Scope(forbids, any(scope.defers for scope in _thread.open), recorders)


def _apply() -> None:
    together = current()
    _core.set_scopes(together.forbids, together.defers, together.record if together.recorders else None)


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    """Blocks may end in any order, as those of asynchronous tasks do."""
    _thread.open.append(scope)
    _apply()
    try:
        yield
    finally:
        _thread.open.remove(scope)
        _apply()


def defer_checks() -> AbstractContextManager[None]:
    """In this block, a call does not wait to check its indices. A bad one raises `IndexError` at the next wait."""
    return entered(Scope(defers=True))


@dataclass(frozen=True)
class ProfileEntry:
    """A row of a profile. `seconds` is None on a device that has no clock."""

    device: Device
    kind: str
    name: str
    op: str
    count: int
    launches: int
    bytes: int
    seconds: float | None
