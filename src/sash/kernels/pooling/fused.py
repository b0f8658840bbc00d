"""Small windows in one pass: a few rows are reduced into registers, and those along the row, straight into the output.

Nothing goes through scratch, so the input streams in evenly.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from operator import and_
from typing import NamedTuple

from sash.jit.builder import Builder, Chunk, Variable
from sash.jit.memory import Pointer
from sash.jit.types import POINTER
from sash.jit.values import Index, as_value, clamp, divide_up, maximum, minimum, pick, select, vector
from sash.kernels.lanes import Vectors, in_order
from sash.kernels.pooling.axes import Slide, Tap
from sash.kernels.pooling.frame import Frame, Place, Sink, Source
from sash.kernels.pooling.reducers import Reducer, State
from sash.kernels.rows import Block, Row, Stretch
from sash.kernels.schedule import Arguments, Schedule, table_start
from sash.runtime.memory import CACHE_LINE

Layer = list[tuple[Pointer, Tap]]  # where each row starts, and its key


class Band(NamedTuple):
    """The output rows that are computed together."""

    source: Source
    sink: Sink
    layers: list[Layer]  # the rows under them, for each tap of the axes above
    places: list[Place]
    repeats: Index  # whether the band before has written the first of them


@dataclass(frozen=True)
class Fused(Schedule):
    frame: Frame  # with two axes or more, all of small windows that hold a real cell
    lanes: int
    across_channels: bool  # else the row is in the lanes
    height: int  # of a band: 1, or 2 that share the rows under both
    rows: Index  # of a task; a multiple of the height
    row: Row
    zeros: Index  # a table that stands in for the rows of padding under a sum
    ahead: int  # prefetch so many elements past what is read

    def tasks(self) -> Sequence[Index]:
        *above, down, _ = (axis.outputs for axis in self.frame.axes)
        return self.frame.outer, *above, divide_up(down, self.rows), self.row.segments

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, down = self.frame, len(self.frame.axes) - 2
        source, sink = frame.source(code, arguments, self.lanes), Sink(code, frame, arguments.arrays[1:])
        outputs = frame.axes[down].outputs
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *above, part, segment):
            cells, place = source.cells + plane * frame.pitch(-1), frame.place(plane, above)
            if self._shared_rows and frame.reducer.watches_nan:
                with code.when(part + segment <= 0):
                    self._watch_first_rows(source, self._rows(code, cells, [*above, 0], [])[0])
            with code.loop(part * self.rows, minimum((part + 1) * self.rows, outputs), self.height) as fresh:
                first = fresh if self.height == 1 else minimum(fresh, outputs - self.height)
                places = [frame.advance(place, down, first + number) for number in range(self.height)]
                band = Band(source, sink, *self._rows(code, cells, [*above, first], places), first < fresh)
                (self._across_channels if self.across_channels else self._along_row)(band, segment)
        if frame.streams:
            code.fence()
        source.report()

    def _slide(self, number: int) -> tuple[Slide, int, int]:
        """The axis, its kernel and its stride."""
        axis = self.frame.axes[number]
        assert isinstance(axis, Slide) and isinstance(axis.kernel, int) and isinstance(axis.stride, int)
        return axis, axis.kernel, axis.stride

    @property
    def _depth(self) -> int:
        assert isinstance(self.frame.inner, int)
        return self.frame.inner

    @property
    def _shared_rows(self) -> int:
        """The first rows under a band, which lie under the band before it too."""
        down, kernel, stride = self._slide(-2)
        return max(kernel - stride, 0) if down.dilation == 1 else 0

    def _watch_first_rows(self, source: Source, layers: list[Layer]) -> None:
        """Each band looks for NaN in its new rows alone, and so the first needs this."""
        rows = [row for layer in layers for row, _ in layer[: self._shared_rows]]
        with source.code.loop(0, width := self.frame.pitch(len(self.frame.axes) - 2), self.lanes) as start:
            source.read_rows([(row + minimum(start, width - self.lanes), Tap()) for row in rows])
            source.watch()

    def _rows(
        self, code: Builder, plane: Pointer, outputs: Sequence[Index], places: list[Place]
    ) -> tuple[list[Layer], list[Place]]:
        """Clear of the edges, the rows and the divisors take little arithmetic. Only that is written twice."""
        slides = [self._slide(number) for number in range(len(outputs))]
        counts = [kernel for _, kernel, _ in slides]
        whole, counts[-1] = prod(counts), counts[-1] + slides[-1][2] * (self.height - 1)
        clear: Index = True
        for (axis, *_), output, count in zip(slides, outputs, counts, strict=True):
            if count > 1:
                clear &= (axis.start(output) >= 0) & (axis.start(output) + (count - 1) * axis.dilation < axis.size)

        def find(is_clear: bool) -> list[Index]:
            axes = [self._taps(number, output, counts[number], is_clear) for number, output in enumerate(outputs)]
            found: list[Index] = []
            for parts in product(*axes):
                tap, real = reduce(Tap.then, (tap for tap, _ in parts)), reduce(and_, (real for _, real in parts))
                found += [select(real, (plane + tap.offset).address, table_start(code, self.zeros).address), tap.key]
            return found + [whole if is_clear and self.frame.reducer.count_type else own.counted for own in places]

        found = iter(code.either(clear, find))

        def row(number: int) -> tuple[Pointer, Tap]:
            cells = Pointer(as_value(code, next(found), POINTER), plane.element)
            return cells, Tap(key=next(found), seen=number < self._shared_rows)

        layers = [[*map(row, range(counts[-1]))] for _ in range(prod(counts[:-1]))]
        return layers, [place._replace(counted=next(found)) for place in places]

    def _taps(self, number: int, output: Index, count: int, is_clear: bool) -> list[tuple[Tap, Index]]:
        """Each with whether to read it. None is left out: padding is the nearest real row, or for a sum zeros."""
        axis, pitch, taps = self._slide(number)[0], self.frame.pitch(number), list[Index](range(count))
        start, real = axis.start(output), list[Index]([True] * count)
        if not is_clear and count > 1 and self.frame.reducer.idempotent:
            lowest, highest = divide_up(-start, axis.dilation), (axis.size - 1 - start) // axis.dilation
            taps = [clamp(tap, lowest, highest) for tap in taps]
        elif not is_clear and count > 1:
            real = [(at >= 0) & (at < axis.size) for at in (start + tap * axis.dilation for tap in taps)]
        own = [Tap(start * pitch + tap * (axis.dilation * pitch), tap * axis.key_step) for tap in taps]
        return list(zip(own, real, strict=True))

    def _across_channels(self, band: Band, segment: Index) -> None:
        code, depth, (across, kernel, stride) = band.source.code, self._depth, self._slide(-1)
        vectors = min(max(1, CACHE_LINE // band.source.cells.element.bytes // self.lanes), 2)
        for block, columns in self.row.each_block(code, segment):
            for chunks in code.sweep(depth, self.lanes, unroll=vectors):
                stretches = [self._stretch(band, block, columns.start, channels.start) for channels in chunks]
                for (channels, stretch), output in product(zip(chunks, stretches, strict=True), range(block.outputs)):
                    cells = {tap: output * stride + tap * across.dilation for tap in range(kernel)}
                    taps = {tap: stretch.read(at * depth) for tap, at in cells.items() if block.low <= at < block.high}
                    chunk = Chunk(channels.start + output * depth, channels.fresh + output * depth)
                    self._write(band, block, columns, chunk, [output] * self.lanes, self._combined(taps))
                band.source.watch()

    def _along_row(self, band: Band, segment: Index) -> None:
        """An inner block hands the vectors that the next one shares with it on in registers."""
        code, lanes = band.source.code, self.lanes
        for block, columns, stop in self.row.each_run(code, segment):
            stretch = self._stretch(band, block, columns.start)
            if stop is None:
                self._emit_block(band, block, columns, stretch)
                continue
            advance = block.outputs * self._slide(-1)[2] * self._depth
            shared = range(stretch.high - advance - lanes, -lanes, -lanes)
            carried = {at: [*map(code.variable, stretch.reread(at))] for at in shared}
            band.source.watch()
            with code.loop(columns.start, stop, block.outputs) as first:
                stretch = replace(self._stretch(band, block, first), low=min([0, *shared]), anchor=stretch.high)
                stretch.known = {at: tuple(map(Variable.get, variables)) for at, variables in carried.items()}
                handed = [stretch.read(at + advance) for at in shared]
                self._emit_block(band, block, Chunk(first, first), stretch)
                for variables, vectors in zip(carried.values(), handed, strict=True):
                    for variable, own in zip(variables, vectors, strict=True):
                        variable.set(own)

    def _emit_block(self, band: Band, block: Block, columns: Chunk, stretch: Stretch) -> None:
        lanes, depth, (across, kernel, stride) = self.lanes, self._depth, self._slide(-1)
        origin, line = across.start(columns.start) * depth, CACHE_LINE // band.source.cells.element.bytes
        self._prefetch(band, [origin + at for at in range(0, block.outputs * stride * depth, line)])
        offsets = [tap * across.dilation * depth for tap in range(kernel)]

        @functools.cache
        def at_every_cell(start: int) -> Vectors:
            return self._combined({tap: stretch.shifted(start + offset) for tap, offset in enumerate(offsets)})

        for chunk in block.vectors(depth, lanes):
            assert isinstance(chunk.start, int)
            elements = range(chunk.start, chunk.start + lanes)
            if stride == 1:
                results = at_every_cell(chunk.start)
            elif depth == 1 and stride.bit_count() == 1 and stride <= lanes:
                phases = [stretch.strided(chunk.start * stride + offset, stride) for offset in offsets]
                results = in_order(self._combined({tap: own for tap, (own, _) in enumerate(phases)}), phases[0][1])
            else:  # keep the windows that the stride lands on
                wanted = [element // depth * stride * depth + element % depth for element in elements]
                first = wanted[0] - (wanted[0] - stretch.anchor) % lanes
                dense = [at_every_cell(start) for start in range(first, wanted[-1] + 1, lanes)]
                results = tuple(pick(parts, [at - first for at in wanted]) for parts in zip(*dense, strict=True))
            outputs = [min(element // depth, block.outputs - 1) for element in elements]
            self._write(band, block, columns, chunk, outputs, results)
        band.source.watch()

    def _prefetch(self, band: Band, offsets: list[Index]) -> None:
        """In the rows that no earlier output has read."""
        layers = band.layers[-self._slide(-3)[2] :] if len(band.layers) > 1 else band.layers
        for layer, offset in product(layers, offsets if self.ahead else []):
            for row, _ in layer[-self._slide(-2)[2] * self.height :]:
                (row + (offset + self.ahead)).prefetch()

    def _stretch(self, band: Band, block: Block, first: Index, channel: Index = 0) -> Stretch:
        """Its vectors are the states of each row of the band, one after another."""
        source, depth, (_, kernel, stride), across = band.source, self._depth, self._slide(-2), self._slide(-1)[0]
        origin = across.start(first) * depth + channel

        def combine(first: State, second: State) -> State:
            return source.reducer.combine(first, second, in_order=True)

        def reduce_rows(offset: int) -> Vectors:
            read = [source.read_rows([(row + origin + offset, tap) for row, tap in layer]) for layer in band.layers]
            if self.height == 1:
                return reduce(combine, (state for states in read for state in states))
            rows = [reduce(combine, states) for states in zip(*read, strict=True)]
            shared = [reduce(combine, rows[stride:kernel])]
            return *reduce(combine, rows[:stride] + shared), *reduce(combine, shared + rows[kernel:])

        reducer, low = source.reducer, block.low * depth
        repeats = depth == across.dilation == 1 and reducer.idempotent and reducer.key_type is None
        padding = reducer.empty(source.code, self.lanes) * self.height
        return Stretch(reduce_rows, padding, low, block.high * depth, low, repeats)

    def _combined(self, taps: dict[int, Vectors]) -> Vectors:
        reducer, key_step = self.frame.reducer, self._slide(-1)[0].key_step
        keyed = [[reducer.shifted(own, tap * key_step) for own in _states(reducer, taps[tap])] for tap in taps]
        return tuple(part for states in zip(*keyed, strict=True) for part in reduce(reducer.combine, states))

    def _write(
        self, band: Band, block: Block, columns: Chunk, chunk: Chunk, outputs: list[int], results: Vectors
    ) -> None:
        """`chunk` counts from the start of the block, and `outputs` says which of its outputs each lane holds."""
        code, reducer, (across, _, stride) = band.sink.code, self.frame.reducer, self._slide(-1)
        base = columns.start * self._depth
        start, fresh = base + chunk.start, maximum(base + chunk.fresh, columns.fresh * self._depth)
        for number, (row, state) in enumerate(zip(band.places, _states(reducer, results), strict=True)):
            counted, origin, counts = row.counted, row.origin, [block.counts[output] for output in outputs]
            if reducer.count_type:
                counted *= counts[0] if len(set(counts)) == 1 else vector(code, reducer.count_type, counts)
            if reducer.key_type:
                corner = as_value(code, origin + across.start(columns.start) * across.index_step, reducer.key_type)
                origin = vector(code, reducer.key_type, [at * stride for at in outputs]) * across.index_step + corner
            own = Chunk(start, fresh if number else select(band.repeats, start + self.lanes, fresh))
            keep = min(block.outputs * self._depth, self.lanes)
            band.sink.write(Place(row.offset, counted, origin), own, state, keep)


def _states(reducer: Reducer, vectors: Vectors) -> list[State]:
    parts = len(reducer.parts)
    return [vectors[start : start + parts] for start in range(0, len(vectors), parts)]
