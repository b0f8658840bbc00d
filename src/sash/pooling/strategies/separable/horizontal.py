"""The second pass of the separable strategy: reduce along the lines, into the output."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from sash.codegen.vectors import in_order, phase
from sash.jit.builder import Chunk
from sash.jit.types import I32
from sash.jit.values import Index, Value, as_value, divide_up, maximum, pick
from sash.pooling.axes import SlidingWindows, Tap, Taps
from sash.pooling.frame import Place, Sink
from sash.pooling.lanes import fold, only
from sash.pooling.line_buffers import LineBuffer
from sash.pooling.reducers import State
from sash.pooling.strategies.separable.columns import Columns
from sash.pooling.windows import RunningStates, WindowTaps


class BufferedRow(NamedTuple):
    """One output row of a tile."""

    levels: Sequence[LineBuffer]  # These are the line, and then the rungs of its ladder.
    columns: Columns
    sink: Sink
    place: Place  # This is the place of the tile's first output.
    depth: int  # A cell in a line has so many channels.
    repeated_channels: Index  # The block before has written so many of them too.

    @property
    def last_axis(self) -> int:
        return len(self.sink.frame.axes) - 1


@dataclass(frozen=True, slots=True)
class Ladder:
    """A wide window as a few terms. Each rung combines `radix` neighbouring runs of taps into one longer run."""

    radix: int
    rungs: int
    terms: tuple[tuple[int, int], ...]  # Each is a level and a first tap. A run of level n has radix ** n taps.

    def emit(self, levels: Sequence[LineBuffer], length: Index, axis: SlidingWindows, depth: int) -> None:
        """Rows lie end to end, so a rung is one flat loop. What it computes between them is never used."""
        for level in range(self.rungs):
            below, run = levels[level], self.radix**level
            taps = [self.tap(axis, depth, number * run) for number in range(self.radix)]
            with below.code.loop(0, length, 2 * below.lanes) as start:
                offsets = [start, start + below.lanes]
                for offset, state in zip(offsets, WindowTaps(below, [], taps).reduce(offsets), strict=True):
                    (levels[level + 1] + offset).store(state)

    @staticmethod
    def tap(axis: SlidingWindows, depth: int, number: int) -> Tap:
        return Tap(number * axis.dilation * depth, number * axis.key_step)

    def reduce(self, row: BufferedRow, offset: Index) -> State:
        """The windows that start at each lane from `offset`."""
        axis = row.columns.axis
        assert isinstance(axis, SlidingWindows)
        states = [row.levels[level].read([self.tap(axis, row.depth, tap)], [offset])[0][0] for level, tap in self.terms]
        return reduce(row.sink.reducer.combine, states)


@dataclass(frozen=True)
class AlongRow:
    """Puts the row in the lanes, which suits small strides."""

    ladder: Ladder
    stride: int
    width: int  # So many elements are stored at once if the stride is 1, and otherwise so many cells.

    def emit(self, row: BufferedRow) -> None:
        code, columns = row.sink.code, row.columns
        unit = 1 if self.stride == 1 else row.depth
        for chunks in code.sweep(columns.number * (row.depth // unit), self.width, unroll=2):
            for start, fresh in chunks:
                state = self._reduce(row, start * (self.stride * unit))
                place = columns.places(row.place, start * unit, state[0].lanes)
                chunk = Chunk(start * unit, maximum(fresh * unit, columns.repeated * row.depth))
                row.sink.write(place, chunk, state, keep=self.width * unit, along=row.last_axis)

    def _reduce(self, row: BufferedRow, offset: Index) -> State:
        stride, depth, lanes = self.stride, row.depth, row.levels[0].lanes
        if stride == 1:
            return self.ladder.reduce(row, offset)
        if depth == 1 and stride.bit_count() == 1:
            return self._reduce_phases(row, offset)
        # Compute the window at every cell, and keep those that the stride lands on.
        dense = [self.ladder.reduce(row, offset + vector * lanes) for vector in range(stride * depth)]
        kept = [cell * stride * depth + channel for cell in range(lanes) for channel in range(depth)]
        return tuple(pick(parts, kept) for parts in zip(*dense, strict=True))

    def _reduce_phases(self, row: BufferedRow, offset: Index) -> State:
        axis, reducer, lanes = row.columns.axis, row.sink.reducer, row.levels[0].lanes
        states = []
        for level, tap in self.ladder.terms:
            steps, remainder = divmod(tap * axis.dilation, self.stride)
            line = row.levels[level] + offset + steps * self.stride
            state, order = phase([(line + vector * lanes).load() for vector in range(self.stride)], remainder)
            states.append(reducer.shifted(state, tap * axis.key_step))
        return in_order(reduce(reducer.combine, states), order)


@dataclass(frozen=True)
class AcrossChannels:
    """Puts a cell's channels in the lanes, and takes any windows. Without a ladder, the taps are a loop."""

    ladder: Ladder | None

    def emit(self, row: BufferedRow) -> None:
        code, columns, line = row.sink.code, row.columns, row.levels[0]
        lanes = min(line.lanes, row.depth)
        with code.loop(columns.repeated, columns.number) as column:
            start, length = columns.window(column)
            place = row.sink.frame.moved(columns.place(row.place, column), row.last_axis, column)
            for chunks in code.sweep(row.depth, lanes, unroll=4):
                offsets = [start * row.depth + chunk.start for chunk in chunks]
                if self.ladder is None:
                    step = columns.axis.dilation * row.depth
                    taps = Taps(length, lambda tap: Tap(tap * step, tap * columns.axis.key_step))  # noqa: B023
                    states = WindowTaps(line, [taps]).reduce(offsets)
                else:
                    states = [self.ladder.reduce(row, offset) for offset in offsets]
                for chunk, state in zip(chunks, states, strict=True):
                    row.sink.write(place, Chunk(chunk.start, maximum(chunk.fresh, row.repeated_channels)), state, lanes)


@dataclass(frozen=True)
class AcrossTaps:
    """Loads a window's taps as vectors, and reduces several windows at once, for long strides and adaptive pools."""

    lanes: int
    width: int  # So many outputs are stored at once.
    vectors: int | None  # So many cover the longest window. None asks for a loop.

    def emit(self, row: BufferedRow) -> None:
        code, columns = row.sink.code, row.columns
        with code.loop(0, columns.number, self.width) as fresh:
            start = columns.number - maximum(columns.number - fresh, self.width)
            state = fold(row.sink.reducer, [self._reduce(row, start + column) for column in range(self.width)])
            place = columns.places(row.place, start, self.lanes)
            row.sink.write(
                place, Chunk(start, maximum(fresh, columns.repeated)), state, keep=self.width, along=row.last_axis
            )

    def _reduce(self, row: BufferedRow, column: Index) -> State:
        code, reducer, lanes = row.sink.code, row.sink.reducer, self.lanes
        start, length = row.columns.window(column)
        line, numbers = row.levels[0] + start, code.iota(lanes)

        def read(first: Index, *, whole: bool = False) -> State:
            state = (line + first).load(lanes)
            if reducer.key_type:
                state = reducer.shifted(state, (numbers + first).to(reducer.key_type) * row.columns.axis.key_step)
            wanted: Value | bool = whole or numbers < as_value(code, length - first, I32)
            return only(reducer, state, wanted)

        if self.vectors is not None:
            # Adaptive windows differ by one cell at most, so the first vectors are always full.
            return reduce(reducer.combine, [read(n * lanes, whole=n < self.vectors - 1) for n in range(self.vectors)])
        last = (divide_up(length, lanes) - 1) * lanes
        total = RunningStates(code, reducer, [read(last)])
        with code.loop(0, last, lanes) as first:
            total.combine([read(first, whole=True)])
        return total.get()[0]
