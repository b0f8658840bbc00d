"""The clipped strategy, for windows that lie mostly in the padding: each tap is multiplied only where it sees a cell.

    tap 0   . . . . # # # # #       A chain is one tap, or one row of taps. It has indirection buffers of its own, which
    tap 1   # # # # # # # # #       list only the positions (#) where it is not padding. The accumulators start at zero.
    tap 2   # # # # # . . . .

If every axis is clipped, no padding is ever read, and so even a tile at an edge can read the source where it lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, prod
from operator import add, mul

from sash.codegen.records import Records
from sash.codegen.schedule import Arguments
from sash.convolution.blocking import Blocking
from sash.convolution.cells import TaskBlocks
from sash.convolution.contraction import AxisSizes, AxisTaps, Contraction, ImageSizes
from sash.convolution.indirection import Loop, list_offsets
from sash.convolution.microkernel import USUAL_ROWS
from sash.convolution.staging import SpanKind, fill
from sash.convolution.strategies.direct import DirectStrategy
from sash.convolution.strategies.groups import SlidingStrategy, sliding_rows
from sash.convolution.tile_loop import Chain, Indirection, RunTaps, Task, TileLoop, TileLoopWriter
from sash.geometry.axes import ceil_div
from sash.jit.builder import Builder
from sash.jit.target import Target
from sash.jit.values import Index, Value, as_value, divide_up, maximum, minimum
from sash.runtime.lazy import cached_property

_FEWEST_CHANNELS = 16  # With fewer, one tap is too little work for a call of the microkernel.
_MOST_TAPS = 256  # An estimate goes through an axis's taps one by one.
_LISTING_CYCLES = 300  # A chain's positions are found with divisions, and then listed.
_MOST_REAL = 0.9  # With a larger share of real products, the further calls cost more than the padding.
_FEWEST_CYCLES = 2**15  # A shorter call could not save enough to pay for compiling more kernels.
_MOST_SPANS = 6  # On an axis that is longer than so many windows, too little is padding.


def candidates(contraction: Contraction, blocking: Blocking, target: Target) -> list["ClippedStrategy"]:
    axes = contraction.axes
    if any(axis.border or axis.kernel > _MOST_TAPS for axis in axes) or all(axis.kernel == 1 for axis in axes):
        return []
    if blocking.lanes_hold == "filters" and contraction.words >= _FEWEST_CHANNELS:
        return [ClippedStrategy(contraction, blocking, target, len(axes))]
    if axes[-1].kernel * contraction.words < _FEWEST_CHANNELS or len(axes) <= 2:
        return []
    heights = sliding_rows(contraction, target) if blocking.lanes_hold == "groups" else []
    sliding = [ClippedSlidingStrategy(contraction, blocking, target, rows) for rows in heights]
    return [*sliding, ClippedStrategy(contraction, blocking, target, len(axes) - 1)]


def _may_lie_much_in_the_padding(axis: AxisTaps, sizes: AxisSizes) -> bool:
    return axis.kernel > 1 and sizes.inputs < _MOST_SPANS * axis.kernel * axis.dilation


def _share_of_real_cells(axis: AxisTaps, sizes: AxisSizes) -> tuple[float, float]:
    """The share of all products that are not padding, and that of the taps which have any."""
    positions, stride = ceil_div(sizes.outputs, axis.phases), axis.input_stride
    counts = [
        min(positions, ceil_div(sizes.inputs - tap.shift, stride)) - max(0, ceil_div(-tap.shift, stride))
        for phase in axis.taps
        for tap in phase
    ]
    real = [count for count in counts if count > 0]
    return sum(real) / (positions * axis.kernel), len(real) / axis.kernel


class ClippedStrategy(DirectStrategy):
    name = "clipped"
    may_write_in_place = False

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target, clipped: int) -> None:
        """So many of the first axes are clipped: all, or all but the last."""
        super().__init__(contraction, blocking, target)
        self.clipped = clipped

    @cached_property
    def _clips_every_axis(self) -> bool:
        return self.clipped == len(self.contraction.axes)

    @property
    def reads_mostly_in_place(self) -> bool:
        return self.may_read_in_place and self._clips_every_axis

    @cached_property
    def _saves_staging(self) -> bool:
        """Where padded windows do not overlap, staging is a copy that nothing reads twice."""
        axes = self.contraction.axes
        is_padded = any(axis.left > 0 for axis in axes) and not self.contraction.transposed
        return self.reads_mostly_in_place and is_padded and all(axis.kernel <= axis.stride for axis in axes)

    def runs_a_chain(self, runs: int, runs_a_row: int, additions: int = 0) -> int:
        longest = 1 if self._clips_every_axis else super().runs_a_chain(runs_a_row, runs_a_row)
        return next(length for length in range(longest, 0, -1) if runs_a_row % length == 0)

    def taps_a_run(self) -> int:
        return 1 if self._clips_every_axis else super().taps_a_run()

    def span_kinds(self) -> list[SpanKind]:
        return [replace(kind, reads_padding=axis >= self.clipped) for axis, kind in enumerate(super().span_kinds())]

    def loop(self, blocks: TaskBlocks) -> "ClippedLoop":
        return ClippedLoop(**vars(super().loop(blocks)), clips_every_axis=self._clips_every_axis)

    def cycles(self, sizes: ImageSizes) -> float:
        pairs = [*zip(self.contraction.axes[: self.clipped], sizes.axes, strict=False)]
        pairs = [(axis, own) for axis, own in pairs if _may_lie_much_in_the_padding(axis, own)]
        if not pairs and not self._saves_staging:
            return inf
        products, taps = map(prod, zip((1, 1), *(_share_of_real_cells(*pair) for pair in pairs), strict=True))
        units, blocking = prod(self.tiler.units(sizes)), self.blocking
        if (products > _MOST_REAL and not self._saves_staging) or units * self.unit_cycles < _FEWEST_CYCLES:
            return inf
        tiles, chains = (
            ceil_div(units, self.most_units),
            prod(axis.kernel for axis in self.contraction.axes[: self.clipped]),
        )
        # A chain's last register tile is half empty, and its accumulators are loaded as well as stored.
        rows = units * self.rows_a_unit * products + tiles * taps * USUAL_ROWS / 2
        listings = tiles * chains * blocking.looped_groups * len(blocking.channel_blocks) * len(self.blocks().blocks)
        # Staging would wait for memory, which makes up for the further calls.
        arithmetic = rows * self.multiplying_cycles(1 if self._saves_staging else chains) + listings * _LISTING_CYCLES
        return self.overlapped(arithmetic + units * self.moving_cycles, tiles * taps * self.streaming_cycles)


class ClippedSlidingStrategy(ClippedStrategy, SlidingStrategy):
    """The last axis is not clipped, so its rows are listed whole, and a register tile can slide along them."""

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target, rows: int) -> None:
        SlidingStrategy.__init__(self, contraction, blocking, target, rows)
        self.clipped = len(contraction.axes) - 1


@dataclass(frozen=True)
class ClippedLoop(TileLoop):
    clips_every_axis: bool

    def writer(self, code: Builder, arguments: Arguments) -> "_ClippedWriter":
        return _ClippedWriter(self, code, arguments)


class _ClippedWriter(TileLoopWriter):
    loop: ClippedLoop

    def reads_in_place(self, task: Task) -> Value:
        if self.loop.clips_every_axis:
            return as_value(self.code, self.loop.may_read_in_place) > 0
        return super().reads_in_place(task)

    def list_rows(self, task: Task, indirection: Indirection, writes_in_place: Value) -> Value:
        """The rows are listed for each chain. This only clears their accumulators."""
        rows = as_value(self.code, reduce(mul, indirection.rows))
        fill(self.code, self.scratch["accumulators"], rows * self.loop.phases * self.loop.accumulator_cell_pitch, 0.0)
        return rows

    def rows_of(self, task: Task, chain: Chain, indirection: Indirection, rows: Value) -> Iterator[tuple[Chain, Value]]:
        code, loop, rank = self.code, self.loop, len(task.tile)
        with code.when(chain.end_run > chain.first_run):
            gaps = Records(code, RunTaps, loop.run_taps)[chain.first_run].gaps[-rank:]
            firsts, counts = list[Index]([0] * rank), [*indirection.rows]
            for number in range(1, rank if loop.clips_every_axis else rank - 1):
                own = task.tile[number]
                cell, stride = own.span.first + gaps[number] * own.footprint.gap, own.footprint.stride
                firsts[number] = divide_up(-cell, stride)
                end = minimum(divide_up(own.axis.inputs - cell, stride), own.positions)
                counts[number] = maximum(end - firsts[number], 0)
            with code.when(reduce(mul, counts) > 0):
                for name in "input_rows", "accumulator_rows":
                    pitches = getattr(indirection, name)
                    loops, start = [*map(Loop, counts, pitches)], reduce(add, map(mul, firsts, pitches))
                    rows = list_offsets(code, loop.lister, self.scratch[name], loops, start)
                yield chain._replace(continues=1), rows
