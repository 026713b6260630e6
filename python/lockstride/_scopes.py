"""The state of this thread's `with` blocks, which the extension module applies to each call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from . import _core
from ._core import Device


@dataclass(frozen=True)
class Scopes:
    forbids: bool | None = None
    defers: bool = False
    recorders: tuple[Callable[..., None], ...] = ()

    def _record(self, *copy: Any) -> None:
        for recorder in self.recorders:
            recorder(*copy)

    def apply(self) -> None:
        _thread.scopes = self
        _core.set_scopes(self.forbids, self.defers, self._record if self.recorders else None)


class _Thread(threading.local):
    scopes = Scopes()


_thread = _Thread()


@contextmanager
def changed(change: Callable[[Scopes], Scopes]) -> Iterator[None]:
    before = _thread.scopes
    change(before).apply()
    try:
        yield
    finally:
        before.apply()


def defer_checks() -> AbstractContextManager[None]:
    """In this block, a call does not wait to check its indices. A bad one raises `IndexError` at the next wait."""
    return changed(lambda scopes: replace(scopes, defers=True))


class ProfileEntry(NamedTuple):
    """A row of a profile. `seconds` is None on a device that has no clock."""

    device: Device
    kind: str
    name: str
    op: str
    calls: int
    launches: int
    bytes: int
    seconds: float | None
