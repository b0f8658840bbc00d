"""The arrays of a pooling kernel: one view of memory, (outer, axes..., inner), and the ways in and out of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add, mul
from typing import NamedTuple

from sash.jit.builder import Builder, Chunk
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.values import Index, Value, constant
from sash.kernels.pooling.axes import Tap, Walk
from sash.kernels.pooling.reducers import Reducer, State
from sash.kernels.schedule import Arguments
from sash.kernels.storing import add_into
from sash.runtime.memory import CACHE_LINE

FOUND_NAN = 1  # the status of a kernel whose reducer assumed that there was none


class Place(NamedTuple):
    """What the coordinates of an output say about it, as far as they are known."""

    offset: Index  # in the output, in elements
    counted: Index = 1  # taps in an average's divisor
    origin: Index = 0  # the index of the window's first tap


@dataclass(frozen=True)
class Frame:
    outer: Index
    axes: tuple[Walk, ...]
    inner: Index
    reducer: Reducer
    accumulate: bool
    ahead: int = 0  # prefetch so many bytes past what is read; 0 leaves it to the CPU
    streams: bool = False  # every store is an aligned vector, and goes past the cache

    def source(self, code: Builder, arguments: Arguments, lanes: int) -> "Source":
        return Source(code, self, arguments, lanes)

    def pitch(self, axis: int) -> Index:
        """Source elements from one cell of an axis to the next; axis -1 is the outer one."""
        return reduce(mul, (later.size for later in self.axes[axis + 1 :]), self.inner)

    def output_pitch(self, axis: int) -> Index:
        return reduce(mul, (later.outputs for later in self.axes[axis + 1 :]), self.inner)

    def place(self, plane: Index, coordinates: Sequence[Index]) -> Place:
        """For outputs along the leading axes."""
        place = Place(plane * self.output_pitch(-1))
        for number, output in enumerate(coordinates):
            place = self.advance(place, number, output)
        return place

    def advance(self, place: Place, number: int, output: Index) -> Place:
        axis = self.axes[number]
        return Place(
            place.offset + output * self.output_pitch(number),
            place.counted * axis.count(output) if self.reducer.count_type else 1,
            place.origin + axis.start(output) * axis.index_step,
        )


class Source:
    """Reads the input as states. x86's maximum drops NaN, so it also looks out for one where the reducer asks."""

    in_order = True

    def __init__(self, code: Builder, frame: Frame, arguments: Arguments, lanes: int) -> None:
        reducer = frame.reducer
        self.code, self.reducer, self.lanes, self._ahead = code, reducer, lanes, frame.ahead // reducer.source.bytes
        self.cells = arguments.arrays[0].of(reducer.source)
        # A sum is NaN if a term is, and adders are idle in a maximum. Inf - Inf is a harmless false alarm.
        self._alarm = code.variable(constant(code, reducer.working.by(lanes), 0))
        self._unwatched: list[Value] = []

    def read(self, taps: Sequence[Tap], offsets: Sequence[Index]) -> list[list[State]]:
        """For each offset, the state of each tap."""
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

    def watch(self) -> None:
        """Only this addition waits for the loop's turn before."""
        if self._unwatched:
            self._alarm.set(self._alarm.get() + self._unwatched.pop())

    def report(self) -> None:
        if self.reducer.watches_nan:
            with self.code.when(self._alarm.get().is_nan().any()):
                self.code.leave(FOUND_NAN)


class Sink:
    """Finishes states and writes them out."""

    def __init__(self, code: Builder, frame: Frame, arrays: Sequence[Pointer]) -> None:
        self.code, self.reducer, self.accumulate = code, frame.reducer, frame.accumulate
        self._streams = frame.streams
        self.arrays = [array.of(element) for array, element in zip(arrays, self.reducer.outputs, strict=False)]

    def write(self, place: Place, chunk: Chunk, state: State, keep: int | None = None) -> None:
        """Store the first `keep` lanes at `chunk.start` past the place."""
        for number, result in enumerate(self.reducer.finish(state, place.counted, place.origin)):
            result = result if keep in (None, result.lanes) else result.shuffle(range(keep or 0))
            pointer = self.arrays[number] + place.offset + chunk.start
            if self.accumulate and number == 0:
                add_into(self.code, pointer, result, chunk.fresh - chunk.start)
            elif self._streams:
                pointer.stream(result)
            else:
                pointer.store(result)
