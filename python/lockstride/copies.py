"""Recording and forbidding the copies that the library makes. Blocks nest, and each belongs to its thread.

>>> import lockstride as ls
>>> x = ls.zeros((2, 3)).T
>>> with ls.copies.record() as report:
...     flat = ls.reshape(x, -1)
>>> report.count, report.bytes, report.records[0].reason
(1, 48, 'reshape')
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from types import FrameType

from ._core import DType
from ._scopes import Scope, entered

__all__ = ["Record", "Report", "allow", "forbid", "record"]

_PACKAGE = os.path.dirname(__file__) + os.sep


@dataclass(frozen=True, kw_only=True)
class Record:
    """A copy that the library's `op` made `count` times for the line at `location`.

    `reason` is a name such as `"reshape"` or `"not_contiguous"`, and `explanation` says the same in words that may change.
    """

    op: str
    reason: str
    explanation: str
    location: str
    dtype: DType
    shape: tuple[int, ...]
    bytes_each: int
    count: int


class Report:
    """The copies that a block made. It prints them with the largest total first."""

    def __init__(self) -> None:
        self._counts: Counter[Record] = Counter()

    @property
    def records(self) -> list[Record]:
        """Each distinct copy, with the largest total first."""
        records = (replace(copy, count=count) for copy, count in self._counts.items())
        return sorted(records, key=lambda copy: -copy.bytes_each * copy.count)

    @property
    def count(self) -> int:
        """The number of copies."""
        return self._counts.total()

    @property
    def bytes(self) -> int:
        """The bytes in all of them."""
        return sum(copy.bytes_each * copy.count for copy in self.records)

    def _add(
        self, op: str, reason: tuple[str, str], dtype: DType, shape: tuple[int, ...], bytes_each: int, count: int
    ) -> None:
        frame: FrameType = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        variant, explanation = reason
        copy = Record(
            op=op,
            reason=re.sub(r"\B([A-Z])", r"_\1", variant).lower(),
            explanation=explanation,
            location=f"{frame.f_code.co_filename}:{frame.f_lineno}",
            dtype=dtype,
            shape=shape,
            bytes_each=bytes_each,
            count=1,
        )
        self._counts[copy] += count

    def __repr__(self) -> str:
        lines = (
            f"{copy.location}: {copy.op} made {copy.count} × {copy.bytes_each} bytes of {copy.dtype.name} {copy.shape}, "
            f"because {copy.explanation}"
            for copy in self.records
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
