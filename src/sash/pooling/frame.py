"""The arrays of a pooling kernel: one view of memory, (outer, axes..., inner), and the ways in and out of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add, mul
from typing import NamedTuple

from sash.codegen.epilogue import EpilogueOperands, TypedEpilogue
from sash.codegen.schedule import Arguments
from sash.geometry.borders import Mode
from sash.jit.builder import Builder, Chunk
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.values import Index, Value, constant
from sash.pooling.axes import FrameAxis, Tap
from sash.pooling.reducers import Reducer, State
from sash.runtime.memory import CACHE_LINE

# A kernel returns one of these to have its step's fallback do the work.
_FOUND_NAN, _MISALIGNED = 1, 2


class Place(NamedTuple):
    """What the coordinates of an output say about it, as far as they are known."""

    offset: Index  # This and the next two count elements of the destination, the residual and the channels' operands.
    residual: Index = 0
    channel: Index = 0
    counted: Index = 1  # So many taps count in an average's divisor.
    origin: Index = 0  # This is the index of the window's first tap.


@dataclass(frozen=True)
class Pitches:
    """For each operand, the pitch of the outer axis and then of each other. None says that it has no gaps."""

    source: tuple[Index, ...] | None = None
    destination: tuple[Index, ...] | None = None  # The indices have the same.
    residual: tuple[Index, ...] | None = None
    # The epilogue's bias, scale and slopes change along this axis. -1 is the outer one, and the last one's number plus
    # 1 is the inner one.
    channel_axis: int | None = None


@dataclass(frozen=True)
class RowBorder:
    """The border of the last axis, for a strategy that first reduces the other axes, one column at a time.

    A column of the border then has the same state as the real column that it repeats. Strips at the sides would
    instead fetch both ends of every row again, and leave the interior's stores unaligned.
    """

    mode: Mode
    constants: Index = 0  # A constant border has a vector of its cells at this address,
    taps: Index = 0  # and so many of them in each column.


@dataclass(frozen=True)
class Frame:
    outer: Index
    axes: tuple[FrameAxis, ...]
    inner: Index
    reducer: Reducer
    epilogue: TypedEpilogue
    pitches: Pitches
    ahead: int = 0  # The kernel prefetches so many bytes past what it reads. 0 leaves that to the CPU.
    streams: bool = False  # Every store is an aligned vector, and goes past the cache.
    border: RowBorder | None = None  # The kernel reads this border. It takes all other padding for empty.

    def source(self, code: Builder, arguments: Arguments, lanes: int) -> "Source":
        return Source(code, self, arguments, lanes)

    def pitch(self, axis: int) -> Index:
        """The source's elements from one cell of an axis to the next. Axis -1 is the outer one."""
        if self.pitches.source:
            return self.pitches.source[axis + 1]
        return reduce(mul, (later.size for later in self.axes[axis + 1 :]), self.inner)

    def output_pitch(self, axis: int) -> Index:
        return self.pitches.destination[axis + 1] if self.pitches.destination else self._dense_output_pitch(axis)

    def _dense_output_pitch(self, axis: int) -> Index:
        return reduce(mul, (later.outputs for later in self.axes[axis + 1 :]), self.inner)

    def place(self, plane: Index, coordinates: Sequence[Index]) -> Place:
        """The place of an output whose coordinates along the leading axes are given."""
        place = self.moved(Place(0), -1, plane)
        for number, output in enumerate(coordinates):
            place = self.advance(place, number, output)
        return place

    def advance(self, place: Place, number: int, output: Index) -> Place:
        """Add one more coordinate to a place."""
        axis = self.axes[number]
        return self.moved(place, number, output)._replace(
            counted=place.counted * axis.count(output) if self.reducer.count_type else 1,
            origin=place.origin + axis.start(output) * axis.index_step,
        )

    def moved(self, place: Place, axis: int, cells: Index) -> Place:
        """Move only the place's offsets along an axis, which may be the outer or the inner one."""
        destination, residual = (
            (1, 1) if axis == len(self.axes) else (self.output_pitch(axis), self._residual_pitch(axis))
        )
        channel = place.channel + cells if axis == self.pitches.channel_axis else place.channel
        offsets = (
            place.offset + cells * destination,
            place.residual + cells * residual if self.epilogue.epilogue.residual else 0,
        )
        return Place(*offsets, channel, place.counted, place.origin)

    def _residual_pitch(self, axis: int) -> Index:
        if not self.epilogue.epilogue.residual:
            return 0
        return self.pitches.residual[axis + 1] if self.pitches.residual else self._dense_output_pitch(axis)


class Source:
    """Reads the input as states. x86's maximum drops NaN, so it also looks out for one where the reducer asks."""

    in_order = True

    def __init__(self, code: Builder, frame: Frame, arguments: Arguments, lanes: int) -> None:
        reducer = frame.reducer
        self.code, self.reducer, self.lanes, self._ahead = code, reducer, lanes, frame.ahead // reducer.source.bytes
        self.cells = arguments.operands["source"].of(reducer.source)
        # A sum is NaN if a term is, and adders are idle in a maximum. Inf - Inf is a harmless false alarm.
        self._alarm = code.variable(constant(code, reducer.working.by(lanes), 0))
        self._unwatched: list[Value] = []

    def read(self, taps: Sequence[Tap], offsets: Sequence[Index]) -> list[list[State]]:
        """Give the state of each tap, at each offset."""
        if self._ahead:
            in_a_line = max(1, CACHE_LINE // (self.lanes * self.reducer.source.bytes))
            for tap, offset in product((tap for tap in taps if not tap.seen), offsets[::in_a_line]):
                (self.cells + tap.offset + offset + self._ahead).prefetch()
        states = [self.read_rows([(self.cells + tap.offset + offset, tap) for tap in taps]) for offset in offsets]
        self.watch()
        return states

    def read_rows(self, rows: Sequence[tuple[Pointer, Tap]]) -> list[State]:
        """The state of the vector at each pointer. Call `watch` before the loop or the branch ends."""
        vectors = [(convert(row.load(self.lanes), self.reducer.working), tap) for row, tap in rows]
        if self.reducer.watches_nan:
            self._unwatched = [reduce(add, [*(vector for vector, tap in vectors if not tap.seen), *self._unwatched])]
        return [self.reducer.lift(vector, tap.key) for vector, tap in vectors]

    def constant_column(self, border: RowBorder, lanes: int) -> State:
        """The state of a column of a constant border, in every lane."""
        (state,) = self.read_rows([(self.code.pointer(border.constants, self.cells.element), Tap())])
        self.watch()
        times = 1 if self.reducer.idempotent else border.taps
        return tuple((part.lane(0) * times).splat(lanes) for part in state)

    def watch(self) -> None:
        """Add what was read to the alarm. This is the only addition that waits for the loop's previous turn."""
        if self._unwatched:
            self._alarm.set(self._alarm.get() + self._unwatched.pop())

    def report(self) -> None:
        """End the kernel with a status, if it has seen a NaN."""
        if self.reducer.watches_nan:
            with self.code.when(self._alarm.get().is_nan().any()):
                self.code.leave(_FOUND_NAN)


class Sink:
    """Finishes states, and writes them out through the epilogue."""

    def __init__(self, code: Builder, frame: Frame, arguments: Arguments) -> None:
        self.code, self.frame, self.reducer = code, frame, frame.reducer
        self.destination = arguments.operands["destination"].of(frame.epilogue.destination)
        self._indices, self._operands = (
            arguments.operands.get("indices"),
            EpilogueOperands.among(code, arguments.operands),
        )
        if frame.streams:
            with code.when(self.destination.as_integer() % CACHE_LINE > 0):
                code.leave(_MISALIGNED)

    def write(
        self, place: Place, chunk: Chunk, state: State, keep: int | None = None, along: int | None = None
    ) -> None:
        """Store the first `keep` lanes, `chunk.start` elements past the place.

        The lanes lie within one cell, unless they run along the axis `along`, which must then have no gaps.
        """
        frame, inner_axis = self.frame, len(self.frame.axes)
        results = self.reducer.finish(state, place.counted, place.origin)
        values, *indices = (own if keep in (None, own.lanes) else own.shuffle(range(keep or 0)) for own in results)
        channel, lanes_are_channels = (
            place.channel,
            frame.pitches.channel_axis in (inner_axis, inner_axis if along is None else along),
        )
        if lanes_are_channels:
            # Where a vector spans several cells, the planner has repeated the channels' operands.
            channel += chunk.start if along in (None, frame.pitches.channel_axis) else chunk.start % frame.inner
        residual, offset = place.residual + chunk.start, place.offset + chunk.start
        values = frame.epilogue.apply(self._operands, values, channel, residual, lanes_are_channels=lanes_are_channels)
        if frame.streams:
            (self.destination + offset).stream(values)
        else:
            frame.epilogue.store(self.code, self.destination + offset, values, chunk.fresh - chunk.start)
        for own in indices:
            assert self._indices
            (self._indices.of(own.type.scalar) + offset).store(own)

    def close(self) -> None:
        if self.frame.streams:
            self.code.fence()
