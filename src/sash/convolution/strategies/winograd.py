"""Winograd's strategy, F(m, 3), along the last one or two axes that have three taps at stride 1.

    patch --input transform--> points --microkernel, point by point--> products --output transform--> accumulators

A *square* is m outputs a side, and reads m + 2 cells a side. Its transform has (m + 2) ** axes *points*, and each point
is a small direct convolution over the remaining axes, with the squares as its rows. All of that stays in one task's
scratch. With a dilation d, a square's cells are d apart, and d squares interleave.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from math import prod
from operator import mul
from typing import NamedTuple

from sash.codegen.schedule import Arguments, call, link
from sash.convolution.blocking import MOST_CHANNELS, Blocking, filters_in_lanes
from sash.convolution.cells import TaskBlocks
from sash.convolution.contraction import AxisTaps, Contraction
from sash.convolution.indirection import SPARE_ENTRIES, Loop, list_offsets
from sash.convolution.microkernel import Microkernel
from sash.convolution.packing import Packing
from sash.convolution.staging import dense_pitches
from sash.convolution.strategies.direct import DirectStrategy, Runs
from sash.convolution.tile_loop import ChannelBlock, Indirection, Task, TileLoop, TileLoopWriter
from sash.convolution.winograd_matrices import OUTPUT_SIZES, shared_points
from sash.convolution.winograd_transforms import FindOutliers, SquaresCall, TransformInput, TransformOutput
from sash.geometry.axes import ceil_div
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.values import Index, Value, divide_up
from sash.runtime.lazy import cached_property
from sash.runtime.memory import CACHE_LINE

_WIDEST_DILATION = 8
_FEWEST_CHANNELS = 8
_ENOUGH_ROWS = 32  # With so many squares in a tile, the next point's weights arrive while it is multiplied.
_STEPS_AHEAD = 8  # A panel is read for few rows, mostly from L3, so it is prefetched so many steps ahead.

# The transforms take about so many cycles for each point of a vector: one for every load, store and two additions.
_TRANSFORMING_IN, _TRANSFORMING_OUT, _TRANSFORMING_WEIGHTS = 3.0, 2.2, 2.0


def candidates(
    contraction: Contraction, target: Target, most_kept_bytes: int | None = None
) -> list["WinogradStrategy"]:
    """If the packed weights will be kept, every m reads one copy: the largest that fits in so many bytes."""
    axes = [
        number
        for number, axis in enumerate(contraction.axes)
        if axis.kernel == 3 and axis.stride == 1 and axis.dilation <= _WIDEST_DILATION
        if not _may_be_causal(contraction, number)
    ][-2:]
    has_one_phase = all(axis.has_one_phase for axis in contraction.axes)
    if not axes or not has_one_phase or min(contraction.channels, contraction.filters) < _FEWEST_CHANNELS:
        return []
    # Summing at most so many channels in one chain also keeps the error from growing with their number.
    blocking = filters_in_lanes(contraction, target, MOST_CHANNELS)
    packings = {m: Packing.of(contraction, blocking, tuple(axis - 1 for axis in axes), m) for m in OUTPUT_SIZES}
    if most_kept_bytes is not None:
        fitting = [m for m, packing in packings.items() if packing.layout.size <= most_kept_bytes]
        packings = {m: packings[fitting[-1]] for m in fitting}
    return [WinogradStrategy(contraction, blocking, target, m, packing) for m, packing in packings.items()]


def _may_be_causal(contraction: Contraction, number: int) -> bool:
    """Whether an axis may be time, and its windows are not centred. Later cells must then not even affect rounding."""
    axis, kernel = contraction.axes[number], contraction.kernel
    may_be_time = prod(kernel) == axis.kernel or (len(kernel) == 3 and number == 1)
    return may_be_time and axis.left != axis.dilation


class WinogradStrategy(DirectStrategy):
    name = "winograd"
    fewest_rows = 24
    halos_a_tile = 4  # A halo along an axis that is not transformed is transformed again, as well as staged.
    may_read_in_place = may_write_in_place = False

    def __init__(
        self, contraction: Contraction, blocking: Blocking, target: Target, outputs: int, packing: Packing
    ) -> None:
        super().__init__(contraction, blocking, target)
        self.outputs, self.packing = outputs, packing
        self.axes = tuple(axis + 1 for axis in packing.winograd_axes)
        self.points = int((outputs + 2) ** len(self.axes))
        self.other_axes = {number: axis for number, axis in enumerate(contraction.axes) if number not in self.axes}

    def unit(self, number: int, axis: AxisTaps) -> int:
        return self.outputs * axis.dilation if number in self.axes else 1

    @cached_property
    def rows_a_unit(self) -> int:
        return prod(self.contraction.axes[number].dilation for number in self.axes)

    @cached_property
    def most_units(self) -> int:
        """The transforms should take half of L2. They are streamed through once, so for more rows they may spill."""
        blocks, staged = self.blocks(), self.cells_a_position[0]
        size = self.points * (staged * blocks.input.pitch + blocks.output.pitch) * self.contraction.accumulator.bytes
        rows = min(max(self.target.l2_bytes // 2 // size, _ENOUGH_ROWS), 5 * self.target.l2_bytes // 2 // size)
        return max(1, rows // self.rows_a_unit)

    @cached_property
    def weight_vectors(self) -> float:
        return (
            self.packing.layout.shape[0]
            / self.packing.taps
            * self.points
            * self.packing.taps_a_point
            / self.blocking.lanes
        )

    @cached_property
    def unit_cycles(self) -> float:
        blocking, lanes = self.blocking, self.target.vector_bytes // self.contraction.accumulator.bytes
        inputs = ceil_div(self.contraction.channels, lanes) * len(self.blocks().blocks) * self.cells_a_position[0]
        transforms = inputs * _TRANSFORMING_IN + blocking.width / blocking.lanes * _TRANSFORMING_OUT
        a_row = self.multiplying_cycles(self.points) + self.points * transforms * blocking.looped_groups
        return self.rows_a_unit * a_row + self.moving_cycles

    @cached_property
    def fixed_cycles(self) -> float:
        """Packing counts even if the weights are kept, so that binding a layer does not change its results."""
        return self.weight_vectors * _TRANSFORMING_WEIGHTS

    @cached_property
    def tables(self) -> Runs:
        plain = self.runs(self.other_axes)
        points = shared_points(self.outputs, self.packing.winograd_outputs, len(self.axes))
        chains = [
            chain._replace(point=point, packed_point=own, next_packed_point=following)
            for point, (own, following) in enumerate(pairwise([*points, 0]))
            for chain in plain.chains
        ]
        return plain._replace(chains=chains)

    def microkernel(self, width: int) -> Microkernel:
        return replace(super().microkernel(width), weights_ahead=_STEPS_AHEAD * width)

    def loop(self, blocks: TaskBlocks) -> "WinogradLoop":
        element, shape = self.contraction.accumulator, (self.outputs, len(self.axes))
        input_lanes = min(self.target.vector_bytes // element.bytes, blocks.input.narrowest)
        output_lanes = min(self.blocking.lanes, blocks.output.narrowest)
        return WinogradLoop(
            **vars(super().loop(blocks)),
            axes=self.axes,
            outputs=self.outputs,
            points=self.points,
            find_outliers=link(FindOutliers(element, *shape, input_lanes), self.target),
            transform_input=link(TransformInput(element, *shape, input_lanes), self.target),
            transform_output=link(TransformOutput(element, *shape, output_lanes), self.target),
        )


@dataclass(frozen=True)
class WinogradLoop(TileLoop):
    axes: tuple[int, ...]
    outputs: Index
    points: Index
    find_outliers: Index
    transform_input: Index
    transform_output: Index

    def regions(self, positions: Index, patch_cells: Index) -> dict[str, Index]:
        # A patch has a halo, so dividing its cells by those of a square's outputs overestimates its squares.
        a_square = reduce(mul, [self.outputs] * len(self.axes))
        inputs, products, spare = patch_cells // a_square, positions // a_square, 2 * CACHE_LINE
        return super().regions(positions, patch_cells) | {
            "points": self.points * (inputs * self.patch_cell_pitch * self.accumulator.bytes + spare),
            "products": self.points * (products * self.accumulator_cell_pitch * self.accumulator.bytes + spare),
            "corners": (patch_cells + positions + SPARE_ENTRIES) * 8,
        }

    def writer(self, code: Builder, arguments: Arguments) -> "_WinogradWriter":
        return _WinogradWriter(self, code, arguments)


class _Squares(NamedTuple):
    """A box of cells in scratch, and the box of its squares."""

    cells: list[Index]
    squares: list[Index]
    pitch: Index  # This leads from one cell to the next, and from one square's point to the next square's.


class _WinogradWriter(TileLoopWriter):
    loop: WinogradLoop

    def _squares(self, task: Task, cells: list[Index], pitch: Index) -> _Squares:
        """Along an axis that is not transformed, each cell is a square of its own."""
        counts = [
            own.positions // self.loop.outputs if number in self.loop.axes else length
            for number, (own, length) in enumerate(zip(task.tile, cells, strict=True))
        ]
        return _Squares(cells, counts, pitch)

    def _inputs(self, task: Task) -> _Squares:
        cells = [own.coverage.pieces * own.coverage.length for own in task.tile]
        return self._squares(task, cells, self.loop.patch_cell_pitch)

    def _products(self, task: Task) -> _Squares:
        return self._squares(task, [own.positions for own in task.tile], self.loop.accumulator_cell_pitch)

    def _point_pitch(self, box: _Squares) -> Index:
        """An odd number of cache lines, or all the points of a square would fall into one set of the cache."""
        line = CACHE_LINE // self.loop.accumulator.bytes
        return (divide_up(reduce(mul, box.squares, box.pitch), line) | 1) * line

    def _list_squares(self, task: Task, box: _Squares, cells: str, points: str, width: Index) -> SquaresCall:
        loops, steps = list[Loop](), list[Index]([0])
        for number, (own, count, pitch) in enumerate(
            zip(task.tile, box.squares, dense_pitches(box.cells, box.pitch), strict=True)
        ):
            if number in self.loop.axes:
                dilation, unit = own.footprint.gap, own.footprint.unit
                loops += Loop(own.positions // unit, unit * pitch), Loop(dilation, pitch)
                steps.append(dilation * pitch)
            else:
                loops.append(Loop(count, pitch))
        corners = self.scratch["corners"]
        squares = list_offsets(self.code, self.loop.lister, corners, loops)
        places = self.scratch[cells], corners, squares, (steps[-2], steps[-1]), self.scratch[points]
        return SquaresCall(*places, box.pitch, self._point_pitch(box), width)

    def _call_or_give_up(self, routine: Index, squares: SquaresCall) -> None:
        status = call(self.code, routine, squares)
        with self.code.when(status > 0):
            self.code.leave(status)

    def staged_places(self) -> tuple[Pointer, Pointer]:
        return self.scratch["points"], self.scratch["products"]

    def indirection(self, task: Task, reads_in_place: Value, writes_in_place: Value) -> Indirection:
        inputs, products = self._inputs(task), self._products(task)
        pitches = dense_pitches(inputs.squares, inputs.pitch)
        return Indirection(
            rows=products.squares,
            input_rows=[own.coverage.position_pitch * pitch for own, pitch in zip(task.tile, pitches, strict=True)],
            input_taps=[own.coverage.tap_pitch * pitch for own, pitch in zip(task.tile, pitches, strict=True)],
            accumulator_rows=dense_pitches(products.squares, products.pitch),
            accumulator_phases=[0] * len(pitches),
            input_point=self._point_pitch(inputs),
            accumulator_point=self._point_pitch(products),
        )

    def stage(self, task: Task, channels: ChannelBlock) -> None:
        super().stage(task, channels)
        squares = self._list_squares(task, self._inputs(task), "patch", "points", channels.width)
        self._call_or_give_up(self.loop.find_outliers, squares)
        call(self.code, self.loop.transform_input, squares)

    def store(self, task: Task) -> None:
        squares = self._list_squares(task, self._products(task), "accumulators", "products", task.filters.width)
        self._call_or_give_up(self.loop.transform_output, squares)
        super().store(task)
