"""Fetching what a task will move next while it multiplies, when the memory would otherwise be idle."""

from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import U8
from sash.jit.values import Index, minimum, select
from sash.kernels.schedule import table_at


@dataclass(frozen=True)
class Lines:
    """The cache lines of a block of an array."""

    offsets: Index  # a table, in bytes from the block's start
    count: Index
    share: Index  # of each tile of registers


class Fetcher:
    def __init__(self, code: Builder, lines: Lines, start: Pointer, wanted: Index = True) -> None:
        self._code, self._lines, self._start = code, lines, start.of(U8)
        self._done = code.variable(select(wanted, 0, lines.count))

    def __call__(self) -> None:
        """Prefetch the next share."""
        begin = self._done.get()
        self._done.set(end := minimum(begin + self._lines.share, self._lines.count))
        with self._code.loop(begin, end) as line:
            (self._start + table_at(self._code, self._lines.offsets, line, 1)[0]).prefetch(level=2)
