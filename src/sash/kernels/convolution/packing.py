"""Weights to and from the order in which the register tile reads them: (block, panel, tap, channel, lane)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import mul

from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.types import Type
from sash.jit.values import Index, constant
from sash.kernels.convolution.blocks import Blocks, Position
from sash.kernels.convolution.transforms import apply, matrices
from sash.kernels.lanes import transposed
from sash.kernels.schedule import Arguments, Schedule, table_at


@dataclass(frozen=True)
class Squares:
    """Where a panel's rows lie next to each other in the weights, so many are read at once and transposed."""

    side: int
    table: Index  # of (offset in the weights, then the row of each of the `side` weights there)
    count: Index


@dataclass(frozen=True)
class Pack(Schedule):
    """The arrays are the weights, in any strides, and the packed weights."""

    element: Type
    working: Type
    width: int  # of a panel
    blocks: Blocks
    pitches: tuple[Index, ...]  # of the weights' groups, filters and channels
    lane_pitch: Index
    panels: Index  # table of (offset in the weights, lanes in use, offset in the block, first row, end row)
    panel_count: Index
    rows: Index  # table of offsets in the weights
    squares: Squares | None

    def tasks(self) -> Sequence[Index]:
        return *self.blocks.counts, self.panel_count

    @contextmanager
    def _each_panel(
        self, code: Builder, arguments: Arguments
    ) -> Iterator[tuple[Pointer, Pointer, Index, Index, Index]]:
        """Where the panel starts in both arrays, its lanes in use, and its range of rows."""
        weights, packed = arguments.arrays[0].of(self.element), arguments.arrays[1].of(self.working)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (group, filter, channel, panel):
            block: Position = self.blocks.position(group, filter, channel)
            offset, used, place, first, end = table_at(code, self.panels, panel, 5)
            for chunk, pitch in zip(block[:3], self.pitches, strict=True):
                offset += chunk.start * pitch
            yield weights + offset, packed + (block.packed + place), used, first, end

    @contextmanager
    def _each_weight(
        self, code: Builder, weights: Pointer, panel: Pointer, used: Index, first: Index, end: Index
    ) -> Iterator[tuple[Pointer, Pointer]]:
        with code.loop(0, used) as lane, code.loop(first, end) as row:
            (offset,) = table_at(code, self.rows, row, 1)
            yield weights + lane * self.lane_pitch + offset, panel + lane + (row - first) * self.width

    def _gather(self, code: Builder, weights: Pointer, panel: Pointer, used: Index, first: Index, end: Index) -> None:
        adjacent = isinstance(self.lane_pitch, int) and self.lane_pitch == 1
        for quick in code.cases(used >= self.width if adjacent or self.squares else False):
            if not quick:
                with code.when(used < self.width), code.loop(0, end - first) as row:
                    (panel + row * self.width).store(constant(code, self.working.by(self.width), 0))
                with self._each_weight(code, weights, panel, used, first, end) as (weight, place):
                    place.store(convert(weight.load(), self.working))
            elif self.squares:
                self._transpose(code, self.squares, weights, panel)
            else:
                with code.loop(first, end) as row:
                    vector = (weights + table_at(code, self.rows, row, 1)[0]).load(self.width)
                    (panel + (row - first) * self.width).store(convert(vector, self.working))

    def _transpose(self, code: Builder, squares: Squares, weights: Pointer, panel: Pointer) -> None:
        side = squares.side
        with code.loop(0, squares.count) as square:
            offset, *rows = table_at(code, squares.table, square, 1 + side)
            for start in range(0, self.width, side):
                lanes = range(start, min(start + side, self.width))
                runs = [convert((weights + offset + lane * self.lane_pitch).load(side), self.working) for lane in lanes]
                for row, column in zip(rows, transposed(runs, side), strict=True):
                    (panel + (row * self.width + start)).store(column.shuffle(range(len(lanes))))

    def emit(self, code: Builder, arguments: Arguments) -> None:
        with self._each_panel(code, arguments) as panel:
            self._gather(code, *panel)


@dataclass(frozen=True)
class PackTransformed(Pack):
    """For Winograd: a panel's rows begin with the transformed axes' taps, and a block holds one set for each point."""

    outputs: int
    axes: int
    lanes: int
    panel_size: Index  # for one tap, or one point

    def scratch_bytes(self) -> Index:
        return self.panel_size * int(3**self.axes) * self.working.bytes

    def emit(self, code: Builder, arguments: Arguments) -> None:
        gathered = arguments.scratch.of(self.working)
        with self._each_panel(code, arguments) as (weights, panel, *rows):
            self._gather(code, weights, gathered, *rows)
            with code.loop(0, self.panel_size, self.lanes) as offset:
                taps = [(gathered + offset + tap * self.panel_size).load(self.lanes) for tap in range(3**self.axes)]
                for point, vector in enumerate(apply(matrices(self.outputs).weight, taps, self.axes)):
                    (panel + offset + point * (self.panel_size * self.panel_count)).store(vector)


@dataclass(frozen=True)
class Unpack(Pack):
    """The other way, for a gradient: add the later slabs into the first, and write that out."""

    slabs: Index

    def emit(self, code: Builder, arguments: Arguments) -> None:
        slab_size = reduce(mul, self.blocks.counts) * self.blocks.packed_size
        with self._each_panel(code, arguments) as (weights, panel, used, first, end):
            with code.loop(1, self.slabs) as slab, code.loop(0, (end - first) * self.width, self.width) as offset:
                total = panel + offset
                total.store(total.load(self.width) + (total + slab * slab_size).load(self.width))
            with self._each_weight(code, weights, panel, used, first, end) as (weight, place):
                weight.store(convert(place.load(), self.element))
