"""Small windows in one pass: a few rows are reduced into registers, and those along the row, straight into the output.

Nothing goes through scratch, so the input streams in evenly.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from sash.jit.builder import Builder, Chunk, Variable
from sash.jit.values import Index, as_value, divide_up, maximum, pick, select, vector
from sash.kernels.lanes import Vectors, in_order
from sash.kernels.pooling.bands import Band, Bands
from sash.kernels.pooling.frame import Frame, Place, Sink
from sash.kernels.pooling.reducers import Reducer, State
from sash.kernels.rows import Block, Row, Stretch
from sash.kernels.schedule import Arguments, Schedule
from sash.runtime.memory import CACHE_LINE


@dataclass(frozen=True)
class Fused(Schedule):
    bands: Bands
    row: Row
    lanes: int
    across_channels: bool  # else the row is in the lanes

    @property
    def frame(self) -> Frame:
        return self.bands.frame

    def tasks(self) -> Sequence[Index]:
        *above, down, _ = (axis.outputs for axis in self.frame.axes)
        return self.frame.outer, *above, divide_up(down, self.bands.rows), self.row.segments

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame = self.frame
        source, sink = frame.source(code, arguments, self.lanes), Sink(code, frame, arguments.arrays[1:])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *above, part, segment):
            for band in self.bands.each(source, sink, plane, above, part, segment):
                (self._across_channels if self.across_channels else self._along_row)(band, segment)
        if frame.streams:
            code.fence()
        source.report()

    @property
    def _depth(self) -> int:
        assert isinstance(self.frame.inner, int)
        return self.frame.inner

    def _across_channels(self, band: Band, segment: Index) -> None:
        code, depth, (across, kernel, stride) = band.source.code, self._depth, self.bands.slide(-1)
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
            advance = block.outputs * self.bands.slide(-1)[2] * self._depth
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
        lanes, depth, (across, kernel, stride) = self.lanes, self._depth, self.bands.slide(-1)
        origin, line = across.start(columns.start) * depth, CACHE_LINE // band.source.cells.element.bytes
        self.bands.prefetch(band, [origin + at for at in range(0, block.outputs * stride * depth, line)])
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

    def _stretch(self, band: Band, block: Block, first: Index, channel: Index = 0) -> Stretch:
        """Its vectors are the states of each row of the band, one after another."""
        source, depth, (_, kernel, stride), across = (
            band.source,
            self._depth,
            self.bands.slide(-2),
            self.bands.slide(-1)[0],
        )
        origin = across.start(first) * depth + channel

        def combine(first: State, second: State) -> State:
            return source.reducer.combine(first, second, in_order=True)

        def reduce_rows(offset: int) -> Vectors:
            read = [source.read_rows([(row + origin + offset, tap) for row, tap in layer]) for layer in band.layers]
            if self.bands.height == 1:
                return reduce(combine, (state for states in read for state in states))
            rows = [reduce(combine, states) for states in zip(*read, strict=True)]
            shared = [reduce(combine, rows[stride:kernel])]
            return *reduce(combine, rows[:stride] + shared), *reduce(combine, shared + rows[kernel:])

        reducer, low = source.reducer, block.low * depth
        repeats = depth == across.dilation == 1 and reducer.idempotent and reducer.key_type is None
        padding = reducer.empty(source.code, self.lanes) * self.bands.height
        return Stretch(reduce_rows, padding, low, block.high * depth, low, repeats)

    def _combined(self, taps: dict[int, Vectors]) -> Vectors:
        reducer, key_step = self.frame.reducer, self.bands.slide(-1)[0].key_step
        keyed = [[reducer.shifted(own, tap * key_step) for own in _states(reducer, taps[tap])] for tap in taps]
        return tuple(part for states in zip(*keyed, strict=True) for part in reduce(reducer.combine, states))

    def _write(
        self, band: Band, block: Block, columns: Chunk, chunk: Chunk, outputs: list[int], results: Vectors
    ) -> None:
        """`chunk` counts from the start of the block, and `outputs` says which of its outputs each lane holds."""
        code, reducer, (across, _, stride) = band.sink.code, self.frame.reducer, self.bands.slide(-1)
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
