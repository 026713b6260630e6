"""Recording and forbidding the copies that the library makes. Blocks nest, and each belongs to its thread.

>>> import lockstride as ls
>>> x = ls.zeros((2, 3)).T
>>> with ls.copies.record() as report:
...     flat = ls.reshape(x, -1)
>>> report.count, report.bytes
(1, 48)
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import NamedTuple

from ._core import DType
from ._scopes import Scope, entered

__all__ = ["Record", "Report", "allow", "forbid", "record"]

_PACKAGE = os.path.dirname(__file__) + os.sep


class Record(NamedTuple):
    """One kind of copy: the library's op, why it copied, the line that called it, and what was copied."""

    op: str
    reason: str
    location: str
    dtype: DType
    shape: tuple[int, ...]
    bytes_each: int


class Report:
    """The copies that a block made. It prints them with the largest total first."""

    def __init__(self) -> None:
        self.records: Counter[Record] = Counter()
        """How often each copy was made."""

    @property
    def count(self) -> int:
        """The number of copies."""
        return self.records.total()

    @property
    def bytes(self) -> int:
        """The bytes in all of them."""
        return sum(copy.bytes_each * count for copy, count in self.records.items())

    def _add(self, op: str, reason: str, dtype: DType, shape: tuple[int, ...], bytes_each: int, count: int) -> None:
        frame: FrameType = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        self.records[Record(op, reason, f"{frame.f_code.co_filename}:{frame.f_lineno}", dtype, shape, bytes_each)] += (
            count
        )

    def __repr__(self) -> str:
        rows = sorted(self.records.items(), key=lambda row: -row[0].bytes_each * row[1])
        lines = (
            f"{copy.location}: {copy.op} made {count} × {copy.bytes_each} bytes of {copy.dtype.name} {copy.shape}, "
            f"because {copy.reason}"
            for copy, count in rows
        )
        return "\n".join(lines) or "no copy"


@contextmanager
def record() -> Iterator[Report]:
    """Gives a report, which gets each copy that the library makes in this block."""
    report = Report()
    with entered(Scope(recorders=(report._add,))):
        yield report


def forbid() -> AbstractContextManager[None]:
    """In this block, a call raises `ValueError` where it would copy. Copies that are asked for by name still pass."""
    return entered(Scope(forbids=True))


def allow() -> AbstractContextManager[None]:
    """In this block, copies pass again inside `forbid`."""
    return entered(Scope(forbids=False))
