"""Rows of partial results in scratch memory, between the two passes of the separable strategy."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index
from sash.pooling.axes import Tap
from sash.pooling.reducers import Reducer, State


@dataclass
class LineBuffer:
    """States in memory, each part in an array of its own. A vector may be read past the end of a row."""

    code: Builder
    reducer: Reducer
    lanes: int
    parts: Sequence[Pointer]
    in_order = False  # a later column may hold an earlier row

    def __add__(self, offset: Index) -> "LineBuffer":
        return LineBuffer(self.code, self.reducer, self.lanes, [part + offset for part in self.parts])

    def load(self, lanes: int = 0) -> State:
        return tuple(part.load(lanes or self.lanes) for part in self.parts)

    def load_to_replace(self, lanes: int) -> State:
        return tuple(part.load_to_replace(lanes) for part in self.parts)

    def store(self, state: State) -> None:
        for part, vector in zip(self.parts, state, strict=True):
            part.store(vector)

    def fill(self, start: Index, stop: Index, state: State | None = None) -> None:
        """Put a state, by default the empty one, into [start, stop) and up to a vector more."""
        with self.code.loop(start, stop, self.lanes) as offset:
            (self + offset).store(state or self.reducer.empty(self.code, self.lanes))

    def read(self, taps: Sequence[Tap], offsets: Sequence[Index]) -> list[list[State]]:
        return [
            [self.reducer.shifted((self + offset + tap.offset).load(), tap.key) for tap in taps] for offset in offsets
        ]
