"""Moving a block of an array to or from scratch, where cells are always channels last."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import add, and_

from sash.jit.builder import Builder, Chunk
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.types import Type
from sash.jit.values import Index, Value, as_value, clamp, constant, divide_up, maximum, minimum, pick, select
from sash.kernels.lanes import transposed
from sash.kernels.storing import add_into


@dataclass(frozen=True)
class Reach:
    """The cells of one axis that tile n holds: `pieces` runs, `gap` apart, of `length` cells, `step` apart."""

    size: Index
    pitch: Index
    first: Index
    advance: Index
    length: Index
    step: Index = 1
    pieces: Index = 1
    gap: Index = 0

    @property
    def cells(self) -> Index:
        return self.pieces * self.length

    def origin(self, tile: Index, piece: Index = 0) -> Index:
        return self.first + tile * self.advance + piece * self.gap


@dataclass(frozen=True)
class Block:
    """In scratch, a cell has `planes` runs of `width` channels: array channel w * planes + p is number w of run p."""

    element: Type
    working: Type
    axes: tuple[Reach, ...]  # the batch first
    planar: bool  # the array is channels first
    channel_pitch: Index
    width: int
    planes: int
    plane_pitch: int
    lanes: int

    @property
    def cell_pitch(self) -> int:
        return self.planes * self.plane_pitch

    @property
    def size(self) -> Index:
        """Elements of scratch, with room for a last square that runs past the end."""
        cells = reduce(lambda total, axis: total * axis.cells, self.axes[1:], self.axes[0].cells)
        return divide_up((cells + self._square) * self.cell_pitch + self.lanes, 32) * 32

    @property
    def _square(self) -> int:
        """The side of what is transposed at once. Wider vectors would need more shuffles that cross segments."""
        return self.lanes if self.cell_pitch == 1 else min(self.lanes, 32 // self.working.bytes)

    @contextmanager
    def _rows(self, code: Builder, tiles: Sequence[Index]) -> Iterator[tuple[Index, Index, Index, Index]]:
        """Loop over runs along the last axis: offsets in scratch and the array, the first cell, and if it exists."""
        with ExitStack() as loops:
            row: Index = 0
            offset: Index = 0
            inside = []
            for axis, tile in zip(self.axes, tiles, strict=True):
                single = isinstance(axis.pieces, int) and axis.pieces == 1
                piece = 0 if single else loops.enter_context(code.loop(0, axis.pieces))
                row, position = (row * axis.pieces + piece) * axis.length, axis.origin(tile, piece)
                if axis is not self.axes[-1]:
                    cell = loops.enter_context(code.loop(0, axis.length))
                    row, position = row + cell, position + cell * axis.step
                    offset += position * axis.pitch
                    inside.append((position >= 0) & (position < axis.size))
            yield row * self.cell_pitch, offset, position, reduce(and_, inside)

    def start(self, array: Pointer, tiles: Sequence[Index], channel: Index) -> Pointer:
        """Where the block starts in the array, or would if the padding were there."""
        offsets = (axis.origin(tile) * axis.pitch for axis, tile in zip(self.axes, tiles, strict=True))
        return array.of(self.element) + reduce(add, offsets, channel * self.channel_pitch)

    def is_inside(self, code: Builder, tiles: Sequence[Index]) -> Value:
        inside = []
        for axis, tile in zip(self.axes, tiles, strict=True):
            first = as_value(code, axis.origin(tile))
            last = axis.origin(tile, axis.pieces - 1) + (axis.length - 1) * axis.step
            inside.append((first >= 0) & (last < axis.size))
        return reduce(and_, inside)

    def _squares(self, code: Builder) -> Iterator[tuple[Index, list[Index], Chunk]]:
        """Loop over a cell's channels, a square's side at a time: where they start in scratch, and their numbers."""
        side = min(self._square, self.width)
        with code.loop(0, self.planes) as plane, code.loop(0, self.width, side) as fresh:
            start = minimum(fresh, self.width - side)
            channels: list[Index] = [(start + number) * self.planes + plane for number in range(side)]
            yield plane * self.plane_pitch + start, channels, Chunk(start, fresh)

    def load(self, code: Builder, array: Pointer, scratch: Pointer, tiles: Sequence[Index], channel: Index) -> None:
        """Copy the block in, from `channel` on. Cells outside the array are zero."""
        array, last = array.of(self.element) + channel * self.channel_pitch, self.axes[-1]
        with self._rows(code, tiles) as (row, offset, first, inside):
            for exists in code.cases(inside):
                if not exists:
                    self._clear(code, scratch + row, 0, last.length)
                elif self.planar:
                    self._load_planar(code, array + (offset + first), scratch + row, first)
                else:
                    edges = (minimum(divide_up(edge - first, last.step), last.length) for edge in (0, last.size))
                    start, stop = edges
                    self._clear(code, scratch + row, 0, start)
                    with code.loop(start, stop) as cell:
                        source = array + (offset + (first + cell * last.step) * last.pitch)
                        self._load_cell(code, source, scratch + (row + cell * self.cell_pitch))
                    self._clear(code, scratch + row, stop, last.length)

    def _clear(self, code: Builder, row: Pointer, start: Index, stop: Index) -> None:
        """It may run on by a vector, into what is written next."""
        with code.loop(start * self.cell_pitch, stop * self.cell_pitch, self.lanes) as offset:
            (row + offset).store(constant(code, self.working.by(self.lanes), 0))

    def _load_cell(self, code: Builder, source: Pointer, cell: Pointer) -> None:
        lanes, planes = min(self.lanes, self.width), self.planes
        for chunks in code.sweep(self.width, lanes, unroll=max(1, 8 // planes)):
            for start, _ in chunks:
                vector = convert((source + start * planes).load(lanes * planes), self.working)
                for plane in range(planes):
                    own = vector.shuffle(range(plane, lanes * planes, planes))
                    (cell + (plane * self.plane_pitch + start)).store(own)

    def _load_planar(self, code: Builder, source: Pointer, row: Pointer, first: Index) -> None:
        last, side = self.axes[-1], self._square
        for place, channels, _ in self._squares(code):
            with code.loop(0, last.length, side) as cell:
                low, high = -(first + cell), last.size - (first + cell)
                for whole in code.cases((low <= 0) & (high >= side)):
                    mask = None if whole else code.between(code.iota(side), low, high)
                    rows = [(source + (channel * self.channel_pitch + cell)).load(side, mask) for channel in channels]
                    rows = [convert(vector, self.working) for vector in rows]
                    if self.cell_pitch > 1:
                        rows = [column.shuffle(range(len(channels))) for column in transposed(rows, side)]
                    for number, vector in enumerate(rows):
                        (row + ((cell + number) * self.cell_pitch + place)).store(vector)

    def store(
        self, code: Builder, scratch: Pointer, array: Pointer, tiles: Sequence[Index], channels: Chunk, finish: "Finish"
    ) -> None:
        """Copy out the part of the block that lies in the array. Its cells must be adjacent, and none before 0."""
        array, last = array.of(self.element) + channels.start * self.channel_pitch, self.axes[-1]
        finish, repeated = finish.from_channel(channels.start), channels.fresh - channels.start
        with self._rows(code, tiles) as (row, offset, first, inside), code.when(inside):
            cells, target = clamp(last.size - first, 0, last.length), array + (offset + first * last.pitch)
            if self.planar:
                self._store_planar(code, scratch + row, target, cells, finish, repeated)
                return
            lanes, planes = min(self.lanes, self.width), self.planes
            order = [plane * lanes + lane for lane in range(lanes) for plane in range(planes)]
            with code.loop(0, cells) as cell:
                for chunks in code.sweep(self.width, lanes, unroll=max(1, 8 // planes)):
                    for start, fresh in chunks:
                        own = scratch + (row + cell * self.cell_pitch + start)
                        vector = pick([(own + plane * self.plane_pitch).load(lanes) for plane in range(planes)], order)
                        vector = finish.biased(vector, start * planes, lanes * planes)
                        skipped = maximum(fresh * planes, repeated) - start * planes
                        finish.put(code, target + (cell * last.pitch + start * planes), vector, skipped)

    def _store_planar(
        self, code: Builder, row: Pointer, target: Pointer, cells: Index, finish: "Finish", repeated: Index
    ) -> None:
        side = self._square
        for place, channels, chunk in self._squares(code):
            with code.loop(0, cells, side) as fresh:
                start = maximum(minimum(fresh, cells - side), 0)
                columns = [(row + ((start + number) * self.cell_pitch + place)).load(side) for number in range(side)]
                rows = transposed(columns, side) if self.cell_pitch > 1 else columns[:1]
                for short in code.cases(cells < side):
                    for number, (channel, vector) in enumerate(zip(channels, rows, strict=False)):
                        done = (chunk.start + number < chunk.fresh) | (channel < repeated)
                        skipped = select(done, side, fresh - start)
                        pointer = target + (channel * self.channel_pitch + start)
                        vector = finish.biased(vector, channel)
                        finish.put(code, pointer, vector, skipped, cells if short else None)


@dataclass(frozen=True)
class Finish:
    """What happens to results on their way out."""

    bias: Pointer | None
    accumulate: bool

    def from_channel(self, channel: Index) -> "Finish":
        return Finish(self.bias and self.bias + channel, self.accumulate)

    def biased(self, vector: Value, channel: Index, lanes: int = 0) -> Value:
        """With one channel's bias in all lanes, or those of so many."""
        return vector + (self.bias + channel).load(lanes) if self.bias else vector

    def put(self, code: Builder, pointer: Pointer, vector: Value, repeated: Index, stop: Index | None = None) -> None:
        """Only the lanes before `stop` exist. Another store covers the first `repeated`."""
        vector = convert(vector, pointer.element)
        if self.accumulate:
            add_into(code, pointer, vector, repeated, stop)
        else:
            pointer.store(vector, None if stop is None else code.between(code.iota(vector.lanes), 0, stop))
