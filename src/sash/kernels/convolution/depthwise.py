"""One small filter for each channel, straight from the input to the output.

With no sum over channels there is little arithmetic for each cell, so moving a patch into scratch would cost as much.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, mul
from typing import NamedTuple

from sash.jit.builder import Builder, Chunk, Variable
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.types import Type
from sash.jit.values import Index, Value, constant, divide_up, maximum, minimum
from sash.kernels.convolution.transfer import Finish
from sash.kernels.lanes import Vectors, in_order
from sash.kernels.rows import Block, Row, Stretch
from sash.kernels.schedule import Arguments, Schedule, tile

_CHAINS = 8  # of additions, side by side, to hide the latency of two FMA units


@dataclass(frozen=True)
class Slide:
    size: Index
    outputs: Index
    left: Index
    kernel: int
    stride: int
    dilation: int


class Spot(NamedTuple):
    """An output row."""

    code: Builder
    image: Pointer  # its plane, or with channels last its image
    weights: Pointer
    finish: Finish
    output: Pointer
    coordinates: Sequence[Index]


@dataclass(frozen=True)
class Depthwise(Schedule):
    """The arrays are the input, the packed weights, the bias in the working type, and the output."""

    element: Type
    working: Type
    lanes: int
    batch: Index
    planes: Index  # the channels, if they come first; else 1
    depth: int  # the channels, if they come last; else 1
    width: int  # channels of a block of packed weights: (block, tap, channel)
    axes: tuple[Slide, ...]  # two or more
    rows: Index  # of a task
    row: Row
    accumulate: bool

    def tasks(self) -> Sequence[Index]:
        *above, down, _ = (axis.outputs for axis in self.axes)
        return self.batch, self.planes, *above, divide_up(down, self.rows), self.row.segments

    def emit(self, code: Builder, arguments: Arguments) -> None:
        image, output = (arguments.arrays[number].of(self.element) for number in (0, 3))
        weights, bias = (arguments.arrays[number].of(self.working) for number in (1, 2))
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (sample, plane, *above, part, segment):
            number = sample * self.planes + plane
            cells = image + reduce(mul, (axis.size for axis in self.axes), number * self.depth)
            own_weights, finish = weights + plane * self._taps, Finish(bias + plane, self.accumulate)
            with code.loop(part * self.rows, minimum((part + 1) * self.rows, self.axes[-2].outputs)) as row:
                offset = number
                for axis, coordinate in zip(self.axes, [*above, row, 0], strict=True):
                    offset = offset * axis.outputs + coordinate
                spot = Spot(code, cells, own_weights, finish, output + offset * self.depth, [*above, row])
                for block, columns in self.row.each_block(code, segment):
                    (self._along_row if self.depth == 1 else self._across_channels)(spot, block, columns)

    @property
    def _taps(self) -> int:
        return reduce(mul, (axis.kernel for axis in self.axes))

    @contextmanager
    def _each_row(self, spot: Spot, column: Index) -> Iterator[tuple[Pointer, Pointer]]:
        """Loop over the real rows under an output: where its window starts in each, and that row's weights."""
        offset: Index = 0
        taps: Index = 0
        with ExitStack() as loops:
            for axis, coordinate in zip(self.axes, spot.coordinates, strict=False):
                start = coordinate * axis.stride - axis.left
                end = minimum(divide_up(axis.size - start, axis.dilation), axis.kernel)
                tap = loops.enter_context(spot.code.loop(divide_up(-start, axis.dilation), end))
                offset, taps = offset * axis.size + start + tap * axis.dilation, taps * axis.kernel + tap
            across = self.axes[-1]
            offset = offset * across.size + column * across.stride - across.left
            yield spot.image + offset * self.depth, spot.weights + taps * (across.kernel * self.width)

    def _totals(self, code: Builder, count: int) -> list[Variable]:
        return [code.variable(constant(code, self.working.by(self.lanes), 0)) for _ in range(count)]

    def _read(self, row: Pointer, offset: Index) -> Vectors:
        return (convert((row + offset).load(self.lanes), self.working),)

    def _along_row(self, spot: Spot, block: Block, columns: Chunk) -> None:
        code, across, chunks = spot.code, self.axes[-1], block.vectors(1, self.lanes)
        zero, order = constant(code, self.working.by(self.lanes), 0), list(range(self.lanes))
        # A long chain is split, since the CPU cannot look far enough ahead to overlap it with the next block's.
        totals = [self._totals(code, 1 + (self._taps > 9 and len(chunks) < _CHAINS - 2)) for _ in chunks]
        with self._each_row(spot, columns.start) as (row, weights):
            stretch = Stretch(partial(self._read, row), (zero,), block.low, block.high, anchor=block.low)
            for tap in range(across.kernel):
                weight = (weights + tap).load()
                for own, (start, _) in zip(totals, chunks, strict=True):
                    assert isinstance(start, int)
                    first = start * across.stride + tap * across.dilation
                    if across.stride == 1:
                        (cells,) = stretch.reread(first)
                    else:
                        (cells,), order = stretch.strided(first, across.stride)
                    _add_product(own[tap % len(own)], cells, weight)
        for own, chunk in zip(totals, chunks, strict=True):
            (total,) = in_order((spot.finish.biased(reduce(add, map(Variable.get, own)), 0),), order)
            repeated = maximum(chunk.fresh, columns.fresh - columns.start) - chunk.start
            kept = total.shuffle(range(min(block.outputs, self.lanes)))
            spot.finish.put(code, spot.output + (columns.start + chunk.start), kept, repeated)

    def _across_channels(self, spot: Spot, block: Block, columns: Chunk) -> None:
        code, across, depth, lanes = spot.code, self.axes[-1], self.depth, self.lanes
        uses = sorted(
            (cell, output, tap)
            for output in range(block.outputs)
            for tap in range(across.kernel)
            if block.low <= (cell := output * across.stride + tap * across.dilation) < block.high
        )
        with code.loop(0, divide_up(depth, self.width)) as number:
            channels = tile(number, self.width, depth)
            totals = {lane: self._totals(code, block.outputs) for lane in range(0, self.width, lanes)}
            with self._each_row(spot, columns.start) as (row, weights):
                row, weights = row + channels.start, weights + number * (self._taps * self.width)
                for lane, own in totals.items():
                    taps = [(weights + (tap * self.width + lane)).load(lanes) for tap in range(across.kernel)]
                    for cell, output, tap in uses:  # LLVM merges the loads of one cell
                        _add_product(own[output], self._read(row, cell * depth + lane)[0], taps[tap])
            for output in range(block.outputs):
                column = columns.start + output
                for lane, own in totals.items():
                    at = channels.start + lane
                    repeated = maximum(channels.fresh, (columns.fresh - column) * depth) - at
                    total = spot.finish.biased(own[output].get(), at, lanes)
                    spot.finish.put(code, spot.output + (column * depth + at), total, repeated)


def _add_product(total: Variable, cells: Value, weight: Value) -> None:
    total.set(cells.intrinsic("fmuladd", weight, total.get()))
