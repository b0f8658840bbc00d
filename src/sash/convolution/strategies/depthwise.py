"""The depthwise strategy: one small filter on each channel, straight from the source to the destination.

With no sum over channels there is little arithmetic for each cell, so staging a patch would cost as much as the work.
With channels first, a block of one row lies in the lanes. With channels last, the channels do.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, prod
from operator import add
from typing import NamedTuple

from sash.codegen.borders import repeated_cell, repeated_once
from sash.codegen.epilogue import EpilogueOperands, Result, TypedEpilogue
from sash.codegen.parameters import RunTime
from sash.codegen.rows import BlockCells, Lane, RowBlock, RowSplit, split_across_lanes, split_along_lanes
from sash.codegen.schedule import Arguments, Schedule, known, tile
from sash.codegen.sizes import balanced, power_of_two_below
from sash.codegen.vectors import in_order
from sash.convolution.blocking import Blocking, Panel
from sash.convolution.contraction import AxisSizes, AxisTaps, Contraction, ImageSizes
from sash.convolution.factors import Factors
from sash.convolution.microkernel import LONGEST_CHAIN, Accumulators
from sash.convolution.packing import Packing
from sash.convolution.strategies.base import Strategy
from sash.geometry.axes import Axis, ceil_div
from sash.geometry.borders import Border
from sash.jit.builder import Builder, Chunk, Variable
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import Type
from sash.jit.values import Index, Value, constant, divide_up, maximum, minimum
from sash.runtime.memory import CACHE_LINE
from sash.runtime.steps import Operand, Step

_WIDEST = 11  # The taps along the row are unrolled, so there may be at most so many.
_FEWEST_LANES = 2
_SHORT_BLOCK = 4
_TASK_ELEMENTS = 8 * 1024
_TASKS_A_CORE = 2

# Finding a row takes about so many cycles, and so does writing a vector.
_STARTING_A_ROW, _WRITING_A_VECTOR = 5, 4


def candidates(contraction: Contraction, target: Target) -> list["DepthwiseStrategy"]:
    axes, channels_last = contraction.axes, contraction.source_channels_last
    lanes = target.vector_bytes // contraction.accumulator.bytes
    if channels_last:
        lanes = min(lanes, power_of_two_below(contraction.groups))
    applies = (
        contraction.filters == contraction.channels == 1
        and all(axis.has_one_phase and (axis.border is None or axis.border.repeats_cells) for axis in axes)
        and prod(contraction.kernel) <= LONGEST_CHAIN
        and axes[-1].kernel <= _WIDEST
        and channels_last == contraction.destination_channels_last
        and (lanes >= _FEWEST_LANES if channels_last else axes[-1].input_stride in (1, 2, 4))
    )
    return [DepthwiseStrategy(contraction, target, lanes)] if applies else []


def _as_forward(taps: AxisTaps, sizes: AxisSizes) -> Axis:
    """At stride 1, a transposed convolution is a forward one with a flipped kernel."""
    span = taps.dilation * (taps.kernel - 1) + 1
    left = span - 1 - taps.left if taps.transposed else taps.left
    right = (sizes.outputs - 1) * taps.stride + span - left - sizes.inputs
    return Axis(sizes.inputs, taps.kernel, taps.stride, taps.dilation, left, right)


class DepthwiseStrategy(Strategy):
    name = "depthwise"
    is_preferred = True

    def __init__(self, contraction: Contraction, target: Target, lanes: int) -> None:
        self.contraction, self.target, self._lanes, groups = contraction, target, lanes, contraction.groups
        if contraction.source_channels_last:
            # Two vectors use a whole cache line at once, but a wide filter gains more from a long block.
            self._width = width = lanes * (2 if groups >= 2 * lanes and contraction.axes[-1].kernel <= 3 else 1)
            panels = tuple(Panel(min(first, groups - width), 0, width, width) for first in range(0, groups, width))
            blocking = Blocking("groups", lanes, 1, panels, (range(1),))
        else:
            self._width, blocking = 1, Blocking("cells", lanes, groups, (Panel(0, 0, 1, 1),), (range(1),))
        self.packing = Packing.of(contraction, blocking)

    def _split(self, sizes: ImageSizes) -> tuple[RowSplit, int] | None:
        """The blocks of a row and their lanes, or None if the row does not suit."""
        taps, groups, target = self.contraction.axes[-1], self.contraction.groups, self.target
        row = _as_forward(taps, sizes.axes[-1])
        if not row.is_occupied or (taps.border and max(row.left, row.right) >= row.size):  # A border is mirrored once.
            return None
        if not self.contraction.source_channels_last:
            found = split_along_lanes(row, 1, self._lanes, target.fma_chains // 2)
            is_mostly_edge = groups >= self._lanes and 2 * row.kernel >= row.size  # Groups in the lanes shuffle less.
            return None if found is None or is_mostly_edge or row.stride > found[1] else found
        vectors = self._width // self._lanes
        # Most planes are 7 * 2**n cells wide.
        outputs = 7 if vectors == 1 and row.outputs % 7 == 0 else target.fma_chains // vectors
        # The weights, a cell and a product take some of the registers.
        free = target.registers - row.kernel - (1 if target.fuses else 3)
        # A block twice as long reads less for each product. It pays for a wide filter, if no output is computed twice.
        is_long = row.kernel > 3 and row.outputs % (2 * outputs) == 0 and 2 * outputs <= free
        # At a long stride a usual block would read too many cells. Its loads set the pace, so a short one does as well.
        short = [min(outputs, free, _SHORT_BLOCK)] if row.stride > 2 else []
        lengths = [2 * outputs] * is_long + [min(outputs, free)] + short
        split = next(filter(None, (split_across_lanes(row, groups, length) for length in lengths)), None)
        return None if split is None else (split, self._lanes)

    def cycles(self, sizes: ImageSizes) -> float:
        if (found := self._split(sizes)) is None:
            return inf
        block, row, contraction = found[0].blocks[0], self.contraction.axes[-1], self.contraction
        vectors = -(-block.outputs * self._width // found[1])
        a_product = self.target.fma_cycles if self._width > 1 else self.target.load_bound_fma_cycles * row.stride
        a_row = _STARTING_A_ROW + vectors * row.kernel * a_product
        a_block = self.packing.taps // row.kernel * a_row + vectors * _WRITING_A_VECTOR
        return (
            a_block * contraction.groups * prod([axis.outputs for axis in sizes.axes]) / (block.outputs * self._width)
        )

    def schedule(self, sizes: ImageSizes) -> "DepthwiseKernel":
        contraction, found = self.contraction, self._split(sizes)
        assert found
        depth = contraction.groups if contraction.source_channels_last else 1
        planes = AxisSizes(contraction.groups // depth, contraction.groups // depth, *sizes[1:])
        pairs = [*zip(contraction.axes, sizes.axes, strict=True)]
        pairs.insert(1, (AxisTaps(), planes))
        if len(pairs) == 3:  # The kernel has a loop over rows, so a signal is a plane of one row.
            pairs.insert(2, (AxisTaps(), AxisSizes(1, 1, 0, 0, 0)))
        axes = [_KernelAxis.of(*pair) for pair in pairs]
        # The row's left padding and pitches are compiled in, so that a block's cells lie at constant offsets.
        row, pitches = sizes.axes[-1], sizes.axes[-1][2:] if contraction.source_channels_last else (1, 1, 1)
        axes[-1] = replace(axes[-1], left=int(axes[-1].left), pitches=pitches)  # type: ignore[arg-type]
        rows = balanced(pairs[-2][1].outputs, _TASK_ELEMENTS // (row.outputs * depth))
        # A small plane has too few rows for many cores, so its channels are shared out too.
        tasks = prod(own.outputs for _, own in pairs[:-2]) * ceil_div(pairs[-2][1].outputs, rows)
        panels = ceil_div(ceil_div(depth, self._width), ceil_div(_TASKS_A_CORE * self.target.cores, tasks))
        types, task = (Factors.of(contraction), contraction.epilogue), map(RunTime, (rows, panels))
        return DepthwiseKernel(*types, found[1], depth, self._width, tuple(axes), found[0], *task)

    def step(self, sizes: ImageSizes, operands: Mapping[str, Operand]) -> Step:
        names = "source", "packed", "destination", *self.contraction.epilogue.epilogue.operands
        names += ("zero_point",) * self.contraction.has_zero_point
        return self.schedule(sizes).step({name: operands[name] for name in names}, self.target, self.cycles(sizes))


@dataclass(frozen=True)
class _KernelAxis:
    size: Index
    outputs: Index
    left: Index
    kernel: int
    stride: int
    dilation: int
    border: Border | None
    pitches: tuple[Index, Index, Index]  # These are the source's, the destination's and the residual's.

    @staticmethod
    def of(taps: AxisTaps, sizes: AxisSizes) -> "_KernelAxis":
        left = taps.dilation * (taps.kernel - 1) - taps.left if taps.transposed else taps.left
        inputs, outputs, source, destination, residual = map(RunTime, sizes)
        window = taps.kernel, taps.stride, taps.dilation, taps.border
        return _KernelAxis(inputs, outputs, RunTime(left), *window, (source, destination, residual))


class _OutputRow(NamedTuple):
    """What the blocks of one row of the output have in common."""

    code: Builder
    source: Pointer  # This is the start of the row's plane, or with channels last of its image.
    zero_point: Index
    weights: Pointer
    destination: Pointer
    residual_offset: Index
    operands: EpilogueOperands
    plane: Index
    coordinates: Sequence[Index]  # These lie along the spatial axes before the row's own.
    panels: tuple[Index, Index]  # With channels last, the task has this range of them.


class _Sum(NamedTuple):
    values: Value
    column: Index
    channel: Index
    repeated: Index  # So many of its first lanes belong to a neighbour too.


@dataclass(frozen=True)
class DepthwiseKernel(Schedule):
    factors: Factors
    epilogue: TypedEpilogue
    lanes: int
    depth: int  # This is the number of channels if they come last, and otherwise 1.
    width: int  # A panel of the packed weights has so many channels.
    axes: tuple[_KernelAxis, ...]  # These are the batch, the planes, and two or more spatial axes.
    row: RowSplit
    rows_a_task: Index
    panels_a_task: Index

    @property
    def accumulator(self) -> Type:
        return self.factors.products.accumulator

    def tasks(self) -> Sequence[Index]:
        *outer, down, _ = (axis.outputs for axis in self.axes)
        return *outer, divide_up(down, self.rows_a_task), self.row.segments, divide_up(self._panels, self.panels_a_task)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        source, zero_point = (
            arguments.operands["source"].of(self.factors.source),
            self.factors.zero_point(arguments.operands),
        )
        packed = arguments.operands["packed"].of(self.accumulator)
        destination = arguments.operands["destination"].of(self.epilogue.destination)
        operands = EpilogueOperands.among(code, arguments.operands)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (sample, plane, *above, part, segment, share):
            panels = share * self.panels_a_task, minimum((share + 1) * self.panels_a_task, self._panels)
            image, weights = source + self._offset(0, [sample, plane]), packed + plane * self._taps
            with code.loop(
                part * self.rows_a_task, minimum((part + 1) * self.rows_a_task, self.axes[-2].outputs)
            ) as down:
                place = [sample, plane, *above, down]
                outputs = destination + self._offset(1, place), self._offset(2, place)
                row = _OutputRow(code, image, zero_point, weights, *outputs, operands, plane, place[2:], panels)
                for block, columns in self.row.each_block(code, segment):
                    (self._along_row if self.width == 1 else self._across_channels)(row, block, columns)

    @property
    def _panels(self) -> int:
        return ceil_div(self.depth, self.width)

    @property
    def _taps(self) -> int:
        return prod(axis.kernel for axis in self.axes)

    def _offset(self, operand: int, coordinates: Sequence[Index]) -> Index:
        return reduce(add, (own * axis.pitches[operand] for own, axis in zip(coordinates, self.axes, strict=False)))

    @contextmanager
    def _each_input_row(self, row: _OutputRow, column: Index) -> Iterator[tuple[Pointer, Pointer]]:
        """Loop over the rows under an output, and give where its window starts in each, and that row's weights."""
        code, across = row.code, self.axes[-1]
        offset, taps = (column * across.stride - across.left) * across.pitches[0], list[Index]([0])
        with ExitStack() as loops:
            for axis, coordinate in zip(self.axes[2:], row.coordinates, strict=False):
                start = coordinate * axis.stride - axis.left
                if axis.border:
                    tap = loops.enter_context(code.loop(0, axis.kernel))
                    cell = repeated_cell(code, axis.border, start + tap * axis.dilation, axis.size)
                else:  # Rows of padding are left out.
                    end = minimum(divide_up(axis.size - start, axis.dilation), axis.kernel)
                    tap = loops.enter_context(code.loop(divide_up(-start, axis.dilation), end))
                    cell = start + tap * axis.dilation
                offset += cell * axis.pitches[0]
                taps.append(taps[-1] * axis.kernel + tap)
            yield row.source + offset, row.weights + taps[-1] * (across.kernel * self.width)

    def _real_cell(self, block: RowBlock, cell: int) -> Index | None:
        """The cell that stands for this one, counted from the block's first tap. Empty padding has none."""
        across = self.axes[-1]
        if block.low <= cell < block.high:
            return cell
        if across.border is None:
            return None
        edge, inward = (block.low, 1) if cell < block.low else (block.high - 1, -1)
        return repeated_once(across.border.mode, cell, edge, inward, across.size)

    def _read(self, row: _OutputRow, cells: Pointer, lanes: int) -> Value:
        return self.factors.made_from(cells.load(lanes), row.zero_point)

    def _write(self, row: _OutputRow, sums: Sequence[_Sum]) -> None:
        _, destination_pitch, residual_pitch = self.axes[-1].pitches
        results = [
            Result(values, row.plane + channel, row.residual_offset + (column * residual_pitch + channel))
            for values, column, channel, _ in sums
        ]
        finished = self.epilogue.apply_to_each(row.operands, results, lanes_are_channels=self.width > 1)
        for (_, column, channel, repeated), values in zip(sums, finished, strict=True):
            self.epilogue.store(row.code, row.destination + (column * destination_pitch + channel), values, repeated)

    def _along_row(self, row: _OutputRow, block: RowBlock, columns: Chunk) -> None:
        code, across, lanes, chunks = row.code, self.axes[-1], self.lanes, block.vectors(1, self.lanes)
        zero, order = constant(code, self.accumulator.by(lanes), 0), list(range(lanes))
        # A long chain is split in two, since the CPU cannot look far enough ahead to overlap it with the next block's.
        chains = 1 + (self._taps > 9 and len(chunks) < code.target.fma_chains - 2)
        totals = Accumulators(code, self.factors.products, len(chunks) * chains, 1, lanes)
        # A load as wide as a cache line nearly always spans two, so neighbouring taps shuffle the same loads instead.
        shuffles = lanes * self.factors.source.bytes == CACHE_LINE and 2 * across.dilation <= lanes
        with self._each_input_row(row, columns.start) as (cells, weights):
            outside = {
                cell: self._real_cell(block, cell) for cell in [*range(block.low), *range(block.high, block.reach)]
            }
            border = {
                cell: Lane((self._read(row, cells + real, 0).splat(lanes),), 0)
                for cell, real in outside.items()
                if real is not None
            }
            own = BlockCells(
                lambda at: (self._read(row, cells + at, lanes),),
                (zero,),
                block.low,
                block.high,
                block.low,
                border=border,
            )
            for tap in range(across.kernel):
                weight = (weights + tap).load()
                for number, (start, _) in enumerate(chunks):
                    first = known(start) * across.stride + tap * across.dilation
                    if across.stride == 1:
                        (values,) = own.shifted(first) if shuffles else own.reread(first)
                    else:
                        (values,), order = own.strided(first, across.stride)
                    totals.add_products(number * chains + tap % chains, weight, [values])
        sums = []
        for number, chunk in enumerate(chunks):
            parts: list[Variable] = [total for (total,) in totals.rows[number * chains : (number + 1) * chains]]
            (total,) = in_order((reduce(add, map(Variable.get, parts)),), order)
            repeated = maximum(chunk.fresh, columns.fresh - columns.start) - chunk.start
            sums.append(_Sum(total.shuffle(range(min(block.outputs, lanes))), columns.start + chunk.start, 0, repeated))
        self._write(row, sums)

    def _across_channels(self, row: _OutputRow, block: RowBlock, columns: Chunk) -> None:
        code, across, depth, lanes = row.code, self.axes[-1], self.depth, self.lanes
        uses = sorted(
            (output * across.stride + tap * across.dilation, output, tap)
            for output in range(block.outputs)
            for tap in range(across.kernel)
        )
        real = {cell: self._real_cell(block, cell) for cell, _, _ in uses}
        with code.loop(*row.panels) as panel:
            channels = tile(panel, self.width, depth)
            totals = {
                lane: Accumulators(code, self.factors.products, block.outputs, 1, lanes)
                for lane in range(0, self.width, lanes)
            }
            with self._each_input_row(row, columns.start) as (cells, weights):
                cells, weights = cells + channels.start, weights + panel * (self._taps * self.width)
                for lane, own in totals.items():
                    taps = [(weights + (tap * self.width + lane)).load(lanes) for tap in range(across.kernel)]
                    for cell, output, tap in uses:  # LLVM merges the loads of one cell.
                        if (place := real[cell]) is not None:
                            own.add_products(
                                output, self._read(row, cells + (place * across.pitches[0] + lane), lanes), [taps[tap]]
                            )
            sums = []
            for output in range(block.outputs):
                column = columns.start + output
                for lane, own in totals.items():
                    repeated = maximum(channels.fresh, (columns.fresh - column) * depth) - (channels.start + lane)
                    sums.append(_Sum(own.rows[output][0].get(), column, channels.start + lane, repeated))
            self._write(row, sums)
