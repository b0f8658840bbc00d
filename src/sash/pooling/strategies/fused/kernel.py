"""The loop nest of the fused strategy.

    for each band of one or two output rows:
        for each block of outputs along the row:
            combine the band's input rows, for each vector of cells that the block reads      (_column_states)
            combine those along the row, and write the results

A *column state* is a reducer's state for the cells of one input column under one output row. A band of two rows has
two, which travel together as one tuple of vectors, so that every shuffle treats them alike.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from sash.codegen.borders import repeated_once
from sash.codegen.rows import BlockCells, Lane, RowBlock, RowSplit
from sash.codegen.schedule import Arguments, Schedule, known
from sash.codegen.vectors import Vectors, in_order
from sash.geometry.borders import Mode
from sash.jit.builder import Builder, Chunk, Variable
from sash.jit.values import Index, as_value, divide_up, maximum, pick, select, vector
from sash.pooling.frame import Frame, Sink
from sash.pooling.reducers import State
from sash.pooling.strategies.fused.bands import Band, Bands
from sash.runtime.memory import CACHE_LINE


@dataclass(frozen=True)
class Fused(Schedule):
    bands: Bands
    row: RowSplit
    lanes: int
    across_channels: bool  # The channels are in the lanes. Otherwise the row is.

    @property
    def frame(self) -> Frame:
        return self.bands.frame

    @property
    def _depth(self) -> int:
        """The elements of one cell."""
        return known(self.frame.inner)

    @property
    def _cell_pitch(self) -> int:
        return known(self.frame.pitch(len(self.frame.axes) - 1))

    def tasks(self) -> Sequence[Index]:
        *above, down, _ = (axis.outputs for axis in self.frame.axes)
        return self.frame.outer, *above, divide_up(down, self.bands.rows_a_task), self.row.segments

    def emit(self, code: Builder, arguments: Arguments) -> None:
        source, sink = self.frame.source(code, arguments, self.lanes), Sink(code, self.frame, arguments)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *above, part, segment):
            for band in self.bands.each(source, sink, plane, above, part, segment):
                (self._across_channels if self.across_channels else self._along_row)(band, segment)
        sink.close()
        source.report()

    def _across_channels(self, band: Band, segment: Index) -> None:
        """Each vector lies within one cell, so a window just combines the column states of its cells."""
        code, (across, kernel, stride) = band.source.code, self.bands.window(-1)
        vectors_a_line = min(max(1, CACHE_LINE // band.source.cells.element.bytes // self.lanes), 2)
        for block, columns in self.row.each_block(code, segment):
            for chunks in code.sweep(self._depth, self.lanes, unroll=vectors_a_line):
                states = [self._column_states(band, block, columns.start, channels.start) for channels in chunks]
                for (channels, own), output in product(zip(chunks, states, strict=True), range(block.outputs)):
                    cells = {tap: output * stride + tap * across.dilation for tap in range(kernel)}
                    real = {tap: cell for tap, cell in cells.items() if block.low <= cell < block.high}
                    results = self._combine_taps({tap: own.read(cell * self._cell_pitch) for tap, cell in real.items()})
                    column = columns.start + output
                    chunk = Chunk(channels.start, maximum(channels.fresh, (columns.fresh - column) * self._depth))
                    self._write(band, block, columns.start, [output] * self.lanes, results, column, chunk)
                band.source.watch()

    def _along_row(self, band: Band, segment: Index) -> None:
        """Neighbouring blocks share some cells. An inner block hands their states on to the next one in registers.

        this block    | carried | computed here |
        next block                    | carried | computed there |
                      <--- advance --->
        """
        code, lanes = band.source.code, self.lanes
        for block, columns, stop in self.row.each_stretch(code, segment):
            states = self._column_states(band, block, columns.start)
            if stop is None:
                self._block_along_row(band, block, columns, states)
                continue
            advance = block.outputs * self.bands.window(-1).stride * self._depth
            shared = range(states.high - advance - lanes, -lanes, -lanes)  # The shared vectors start at these elements.
            # No block comes before the first inner one, so its shared vectors are read from memory.
            carried = {start: [*map(code.variable, states.reread(start))] for start in shared}
            band.source.watch()
            with code.loop(columns.start, stop, block.outputs) as first:
                # The block's vectors are aligned to its end, so that those it hands on are whole ones. It is told
                # of the carried vectors as if it had computed them, and so reads only the rest.
                states = replace(self._column_states(band, block, first), low=min([0, *shared]), anchor=states.high)
                states.known = {start: tuple(map(Variable.get, variables)) for start, variables in carried.items()}
                handed_on = [states.read(start + advance) for start in shared]
                self._block_along_row(band, block, Chunk(first, first), states)
                for variables, vectors in zip(carried.values(), handed_on, strict=True):
                    for variable, own in zip(variables, vectors, strict=True):
                        variable.set(own)

    def _block_along_row(self, band: Band, block: RowBlock, columns: Chunk, states: BlockCells) -> None:
        lanes, depth, (across, kernel, stride) = self.lanes, self._depth, self.bands.window(-1)
        origin, line = across.start(columns.start) * depth, CACHE_LINE // band.source.cells.element.bytes
        self.bands.prefetch(band, [origin + offset for offset in range(0, block.outputs * stride * depth, line)])
        tap_offsets = [tap * across.dilation * depth for tap in range(kernel)]

        @functools.cache
        def at_stride_one(start: int) -> Vectors:
            """The windows that begin at each element of a vector."""
            return self._combine_taps({tap: states.shifted(start + offset) for tap, offset in enumerate(tap_offsets)})

        for chunk in block.vectors(depth, lanes):
            start = known(chunk.start)
            elements = range(start, start + lanes)
            if stride == 1:
                results = at_stride_one(start)
            elif depth == 1 and stride.bit_count() == 1 and stride <= lanes:  # Each tap picks out its own cells.
                phases = [states.strided(start * stride + offset, stride) for offset in tap_offsets]
                results = in_order(self._combine_taps({tap: own for tap, (own, _) in enumerate(phases)}), phases[0][1])
            else:  # Compute a window at every cell, and keep those that the stride lands on.
                wanted = [element // depth * stride * depth + element % depth for element in elements]
                first = wanted[0] - (wanted[0] - states.anchor) % lanes
                dense = [at_stride_one(own) for own in range(first, wanted[-1] + 1, lanes)]
                results = tuple(pick(parts, [own - first for own in wanted]) for parts in zip(*dense, strict=True))
            outputs = [min(element // depth, block.outputs - 1) for element in elements]
            fresh = maximum(chunk.fresh, (columns.fresh - columns.start) * depth)
            self._write(band, block, columns.start, outputs, results, columns.start, Chunk(start, fresh))
        band.source.watch()

    def _column_states(self, band: Band, block: RowBlock, first_output: Index, channel: Index = 0) -> BlockCells:
        """The column states under a block. Each vector of them is computed when it is first read."""
        source, reducer, depth = band.source, band.source.reducer, self._depth
        down, across = self.bands.window(-2), self.bands.window(-1).axis
        origin = across.start(first_output) * self._cell_pitch + channel

        def combine(first: State, second: State) -> State:
            return reducer.combine(first, second, in_order=True)

        def combine_rows(offset: Index) -> Vectors:
            slices = [source.read_rows([(row + origin + offset, tap) for row, tap in own]) for own in band.slices]
            if self.bands.height == 1:
                return reduce(combine, (state for states in slices for state in states))
            rows = [reduce(combine, states) for states in zip(*slices, strict=True)]
            shared = [reduce(combine, rows[down.stride : down.kernel])]
            return *reduce(combine, rows[: down.stride] + shared), *reduce(combine, shared + rows[down.kernel :])

        padding, low = reducer.empty(source.code, self.lanes) * self.bands.height, block.low * depth
        states = BlockCells(combine_rows, padding, low, block.high * depth, anchor=low)
        if (border := self.frame.border) is None:
            # A plain maximum is not changed by seeing a cell twice, so the cell at the edge may stand in for padding.
            states.nearest_pads = depth == across.dilation == 1 and reducer.idempotent and reducer.key_type is None
        elif border.mode == "constant":
            states.padding = source.constant_column(border, self.lanes) * self.bands.height
        else:
            repeated = self._repeated_elements(border.mode, block)
            states.border = self._lanes_of(repeated, lambda element: combine_rows(element - origin))
        return states

    def _repeated_elements(self, mode: Mode, block: RowBlock) -> dict[int, int]:
        """Map the border under a block to the row's elements. As in Python, a negative one counts from the end."""
        depth = self._depth

        def before_the_row(distance: int) -> int:
            return known(repeated_once(mode, -distance, edge=0, inward=1, size=0))

        cells = {cell: before_the_row(block.low - cell) for cell in range(block.low)}
        # The other end is the mirror image, in which the cell n becomes -1 - n.
        cells |= {cell: -1 - before_the_row(cell - block.high + 1) for cell in range(block.high, block.reach)}
        return {cell * depth + part: real * depth + part for cell, real in cells.items() for part in range(depth)}

    def _lanes_of(self, repeated: dict[int, int], read: Callable[[Index], Vectors]) -> dict[int, Lane]:
        """Read the fewest vectors at the row's two ends that hold those elements, and say where each one is."""
        lanes, width = self.lanes, self.bands.window(-1).axis.size * self._depth
        lowest, highest = min([-lanes, *repeated.values()]), max([lanes - 1, *repeated.values()])
        # The vector that is furthest from an end is moved back, so that it stays within the row.
        starts = {real: min(max(real - real % lanes, lowest), highest + 1 - lanes) for real in repeated.values()}
        vectors = {start: read(start + width if start < 0 else start) for start in sorted({*starts.values()})}
        return {element: Lane(vectors[starts[real]], real - starts[real]) for element, real in repeated.items()}

    def _combine_taps(self, taps: dict[int, Vectors]) -> Vectors:
        """Combine the column states at some taps of the row, for each row of the band."""
        reducer, key_step = self.frame.reducer, self.bands.window(-1).axis.key_step
        keyed = [[reducer.shifted(own, tap * key_step) for own in self._by_row(taps[tap])] for tap in taps]
        return tuple(part for states in zip(*keyed, strict=True) for part in reduce(reducer.combine, states))

    def _by_row(self, vectors: Vectors) -> list[State]:
        parts = len(self.frame.reducer.parts)
        return [vectors[start : start + parts] for start in range(0, len(vectors), parts)]

    def _write(
        self,
        band: Band,
        block: RowBlock,
        first_output: Index,
        outputs: list[int],
        results: Vectors,
        column: Index,
        chunk: Chunk,
    ) -> None:
        """Write a vector for each row of the band. `outputs` says which of the block's outputs each lane belongs to.

        The block starts at `first_output`, and the chunk counts elements from the output `column`.
        """
        code, reducer, (across, _, stride) = band.sink.code, self.frame.reducer, self.bands.window(-1)
        last, counts = len(self.frame.axes) - 1, [block.counts[output] for output in outputs]
        for number, (row, state) in enumerate(zip(band.places, self._by_row(results), strict=True)):
            counted, origin = row.counted, row.origin
            if reducer.count_type:
                counted *= counts[0] if len(set(counts)) == 1 else vector(code, reducer.count_type, counts)
            if reducer.key_type:
                corner = as_value(code, origin + across.start(first_output) * across.index_step, reducer.key_type)
                origin = vector(code, reducer.key_type, [own * stride for own in outputs]) * across.index_step + corner
            place = self.frame.moved(row, last, column)._replace(counted=counted, origin=origin)
            fresh = chunk.fresh if number else select(band.repeats_a_row, chunk.start + self.lanes, chunk.fresh)
            keep, along = min(block.outputs * self._depth, self.lanes), None if self.across_channels else last
            band.sink.write(place, Chunk(chunk.start, fresh), state, keep, along)
