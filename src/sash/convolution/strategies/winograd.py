"""Winograd's strategy, F(m, r), along one or two axes.

    patch --input transform--> points --microkernel, point by point--> products --output transform--> accumulators

A *square* is m outputs a side, and reads m + r - 1 cells a side. Its transform has as many *points* as it has cells.
Each point is a small direct convolution, with the squares as its rows and the kernel's pieces as its taps. All of that
stays in one task's scratch. With a dilation or a stride d, a square's cells are d apart, and d squares interleave. The
outputs of a transposed convolution interleave in the same way, with one square for each phase.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise, product
from math import prod
from operator import mul
from typing import NamedTuple

from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, call, link
from sash.codegen.sizes import power_of_two_below
from sash.convolution.blocking import filters_in_lanes
from sash.convolution.cells import TaskBlocks
from sash.convolution.contraction import AxisTaps, Contraction
from sash.convolution.indirection import SPARE_ENTRIES, Loop, list_offsets
from sash.convolution.microkernel import Microkernel
from sash.convolution.packing import PackedTaps, Packing
from sash.convolution.staging import dense_pitches
from sash.convolution.strategies.direct import DirectStrategy, RunTables
from sash.convolution.tile_loop import Chain, ChannelBlock, Indirection, Task, TileLoop, TileLoopWriter
from sash.convolution.tiling import Footprint
from sash.convolution.winograd_matrices import most_points
from sash.convolution.winograd_outliers import FindOutliers, OutliersCall, SquareWindows
from sash.convolution.winograd_pieces import Cut, best_cut, weights_by_point
from sash.convolution.winograd_transforms import SquaresCall, TransformInput, TransformOutput
from sash.geometry.axes import ceil_div
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.values import Index, Value, divide_up
from sash.runtime.lazy import cached_property
from sash.runtime.memory import CACHE_LINE

_OUTPUT_SIZES = (4, 3, 2)
_MOST_CHANNELS = 128  # Summing at most so many in one chain keeps the error from growing with their number.
_WIDEST_DILATION = 8
_LONGEST_STRIDE = 4
_LONGEST_KERNEL = 64
_FEWEST_FILTERS = _FEWEST_STEPS = 8
_MARGIN = 1.1  # Its operands come from further away than those of a direct sum, which is also more accurate.
_CALLING_CYCLES = 120  # Each point of a tile takes a call of the microkernel.
_FEWEST_TERMS = 21  # In a window of fewer numbers, ordinary data would now and then be small enough to be dwarfed.
_ENOUGH_ROWS = 32  # With so many squares in a tile, the next point's weights arrive while it is multiplied.
_STEPS_AHEAD = 8  # A panel is read for few rows, mostly from L3, so it is prefetched so many steps ahead.

# The transforms take about so many cycles for each point of a vector: one for every load, store and two additions.
_TRANSFORMING_IN, _TRANSFORMING_OUT, _TRANSFORMING_WEIGHTS = 4.0, 2.8, 3.0
_SEARCHING = 1.2  # This is for each staged vector, to look for outliers.


def candidates(
    contraction: Contraction, target: Target, most_kept_bytes: int | None = None
) -> list["WinogradStrategy"]:
    """If the packed weights will be kept, they fit in so many bytes, and the forms share a copy where they can."""
    axes = [number for number in range(len(contraction.axes)) if _may_be_transformed(contraction, number)][-2:]
    if not axes or contraction.filters < _FEWEST_FILTERS or not all(all(axis.taps) for axis in contraction.axes):
        return []
    if contraction.source.is_integer:  # Its fractions would not be exact.
        return []
    blocking, found = filters_in_lanes(contraction, target, _MOST_CHANNELS), list[WinogradStrategy]()
    # One axis alone saves less, but its weights and its transforms are smaller.
    for count, outputs in product(range(len(axes), 0, -1), _OUTPUT_SIZES):
        cuts = [
            best_cut(axis, outputs, most_points(count)) if number in axes[:count] else Cut.whole(axis)
            for number, axis in enumerate(contraction.axes[1:], 1)
        ]
        terms = prod(_window(contraction.axes[number]) for number in axes[:count]) * min(
            map(len, blocking.channel_blocks)
        )
        if not all(cuts) or terms < _FEWEST_TERMS:
            continue
        own = packing = Packing.of(contraction, blocking, tuple(filter(None, cuts)))
        if most_kept_bytes is not None:
            if own.layout.size > most_kept_bytes:
                continue
            packing = next(
                (other.packing for other in found if all(map(Cut.serves, other.packing.cuts, own.cuts))), own
            )
        strategy = WinogradStrategy(contraction, target, own.cuts, packing)
        if strategy.steps_a_run >= _FEWEST_STEPS:
            found.append(strategy)
    return found


def _may_be_transformed(contraction: Contraction, number: int) -> bool:
    axis = contraction.axes[number]
    is_regular = axis.dilation <= _WIDEST_DILATION if axis.stride == 1 else axis.dilation == 1
    overlaps = axis.stride < axis.kernel <= _LONGEST_KERNEL and axis.stride <= _LONGEST_STRIDE
    return is_regular and overlaps and not _may_be_causal(contraction, number)


def _may_be_causal(contraction: Contraction, number: int) -> bool:
    """Whether an axis may be time, and its windows are not centred. Later cells must then not even affect rounding."""
    axis, kernel = contraction.axes[number], contraction.kernel
    may_be_time = prod(kernel) == axis.kernel or (len(kernel) == 3 and number == 1)
    span = axis.dilation * (axis.kernel - 1) + 1
    # A window is centred on one cell, or on a stride's cells. One that ends with the stride's last cell is causal.
    is_centred = 2 * axis.left in (span - 1, span - axis.stride) and axis.left != span - axis.stride
    return may_be_time and not is_centred


def _window(axis: AxisTaps) -> int:
    """The taps of the shortest phase."""
    return min(map(len, axis.taps))


class WinogradStrategy(DirectStrategy):
    name = "winograd"
    fewest_rows = 24
    halos_a_tile = 4  # A halo along an axis that is not transformed is transformed again, as well as staged.
    may_read_in_place = may_write_in_place = False

    def __init__(self, contraction: Contraction, target: Target, cuts: tuple[Cut, ...], packing: Packing) -> None:
        """The packing may be that of a larger m."""
        super().__init__(contraction, packing.blocking, target)
        self.cuts, self.packing = (Cut.whole(contraction.axes[0]), *cuts), packing
        self.axes = tuple([number for number, cut in enumerate(self.cuts) if cut.is_transformed])
        self.points = prod(cut.form.points for cut in cuts)
        # A copy that is too large for L3 is written to memory.
        writing = self.weight_bytes / target.memory_bytes_a_cycle if self.weight_bytes > target.l3_bytes else 0
        self.transforming_cycles = self.weight_vectors * _TRANSFORMING_WEIGHTS + writing

    def unit(self, number: int, axis: AxisTaps) -> int:
        return self.cuts[number].form.outputs * axis.dilation if number in self.axes else 1

    def _later_squares(self, number: int) -> int:
        """Along this axis, the last piece reads so many squares past a position's own."""
        return max(piece.shift for piece in self.cuts[number].pieces) // self.contraction.axes[number].input_stride

    def footprints(self) -> list[Footprint]:
        """The last piece may be short, but its square is read whole."""
        found = super().footprints()
        for number in self.axes:
            form = self.cuts[number].form
            taps = self._later_squares(number) * form.outputs + form.taps
            found[number] = replace(found[number], taps=taps * found[number].stride)
        return found

    def taps_a_run(self) -> int:
        return 1 if self.cuts[-1].is_transformed else super().taps_a_run()

    @cached_property
    def rows_a_unit(self) -> int:
        return prod(self.contraction.axes[number].dilation for number in self.axes)

    @cached_property
    def most_units(self) -> int:
        """The transforms should take half of L2. They are streamed through once, so for more rows they may spill."""
        blocks, (staged, stored) = self.blocks(), self.cells_a_position
        elements = self.points * (staged * blocks.input.pitch + stored * blocks.output.pitch)
        size = elements * self.contraction.accumulator.bytes
        rows = min(max(self.target.l2_bytes // 2 // size, _ENOUGH_ROWS), 5 * self.target.l2_bytes // 2 // size)
        return max(1, rows // self.rows_a_unit)

    @cached_property
    def weight_vectors(self) -> float:
        share = prod(cut.products for cut in self.cuts) / self.packing.taps
        return self.packing.layout.shape[0] * share / self.blocking.lanes

    @cached_property
    def staging_cycles(self) -> float:
        """The patch is also searched for outliers, and transformed."""
        lanes, channels = self.target.vector_bytes // self.contraction.accumulator.bytes, self.contraction.channels
        vectors = channels / lanes if self.taps_a_run() > 1 else ceil_div(channels, lanes)
        vectors *= self.cells_a_position[0] * self.blocking.looped_groups
        searching = self.halo_factor * self.positions_a_unit * _SEARCHING
        # A halo is transformed too, except for the part of it that lies within the squares.
        within = prod(cut.form.points / cut.form.outputs for cut in self.cuts) ** 0.5
        transforming = max(self.halo_factor / within, 1) * self.rows_a_unit * self.points * _TRANSFORMING_IN
        return self.copying_in_cycles + vectors * (searching + transforming)

    @cached_property
    def unit_cycles(self) -> float:
        blocking, points = self.blocking, self.points * self.cells_a_position[1]
        transforming = points * blocking.looped_groups * blocking.width / blocking.lanes * _TRANSFORMING_OUT
        a_row = self.multiplying_cycles(points) + transforming
        calls = points * blocking.looped_groups * len(blocking.panels) * len(blocking.channel_blocks)
        return _MARGIN * (self.rows_a_unit * a_row + self.moving_cycles + calls * _CALLING_CYCLES / self.most_units)

    @cached_property
    def tables(self) -> RunTables:
        found, packed, axes = RunTables([], [], []), weights_by_point(self.packing.cuts), self.contraction.axes
        pairs = zip(self.cuts[1:], self.packing.cuts, strict=True)
        used = [packed[point] for point in product(*(own.form.points_among(other.form) for own, other in pairs))]
        weights = [PackedTaps(first, prod(kernel)) for first, kernel in used]
        points = product(*(range(cut.form.points) for cut in self.cuts))
        for number, (point, pair) in enumerate(zip(points, pairwise([*weights, weights[0]]), strict=True)):
            taps = [*map(Cut.taps_at, self.cuts, point, [axis.phases for axis in axes])]
            self.list_runs(found, taps, (1, *used[number].kernel), Chain.of(number, *pair))
        return found

    def microkernel(self, width: int) -> Microkernel:
        return replace(super().microkernel(width), weights_ahead=_STEPS_AHEAD * width)

    def loop(self, blocks: TaskBlocks) -> "WinogradLoop":
        element, axes, target = self.contraction.accumulator, self.contraction.axes, self.target
        forms, lanes = tuple([self.cuts[number].form for number in self.axes]), target.vector_bytes // element.bytes
        cell_lanes, together = min(lanes, blocks.input.narrowest), self.taps_a_run()
        input_lanes = min(lanes, power_of_two_below(together * blocks.input.pitch)) if together > 1 else cell_lanes
        output_lanes = min(self.blocking.lanes, blocks.output.narrowest)
        return WinogradLoop(
            **vars(super().loop(blocks)),
            axes=self.axes,
            later_squares=tuple([RunTime(self._later_squares(number)) for number in self.axes]),
            windows=tuple([RunTime(_window(axes[number])) for number in self.axes]),
            joins_cells=together > 1,
            outputs=tuple([RunTime(cut.form.outputs) if cut.is_transformed else 1 for cut in self.cuts]),
            points=self.points,
            find_outliers=link(FindOutliers(element, cell_lanes), target),
            transform_input=link(TransformInput(element, forms, input_lanes), target),
            transform_output=link(TransformOutput(element, forms, output_lanes), target),
        )


@dataclass(frozen=True)
class WinogradLoop(TileLoop):
    axes: tuple[int, ...]  # These are transformed, and the next two have an entry for each.
    later_squares: tuple[Index, ...]
    windows: tuple[Index, ...]
    joins_cells: bool  # A cell has few channels, so a whole row of the patch is transformed as one.
    outputs: tuple[Index, ...]  # Along each axis, a square has so many.
    points: Index
    find_outliers: Index
    transform_input: Index
    transform_output: Index

    def regions(self, positions: Index, patch_cells: Index) -> dict[str, Index]:
        # A patch has a halo, so dividing its cells by those of a square's outputs overestimates its squares.
        a_square = reduce(mul, self.outputs)
        inputs, products, spare = patch_cells // a_square, positions * self.phases // a_square, 2 * CACHE_LINE
        return super().regions(positions, patch_cells) | {
            "points": self.points * (inputs * self.patch_cell_pitch * self.accumulator.bytes + spare),
            "products": self.points * (products * self.accumulator_cell_pitch * self.accumulator.bytes + spare),
            "corners": (patch_cells + positions * self.phases + SPARE_ENTRIES) * 8,
        }

    def writer(self, code: Builder, arguments: Arguments) -> "_WinogradWriter":
        return _WinogradWriter(self, code, arguments)


class _SquaresAxis(NamedTuple):
    """One axis of a box of cells in scratch. If it is not transformed, each cell is a square of its own."""

    cells: Index
    units: Index
    interleaved: Index = 1  # A unit has so many squares, and a square's cells are so far apart.


class _Squares(NamedTuple):
    axes: list[_SquaresAxis]
    pitch: Index  # This leads from one cell to the next, and from one square's point to the next square's.

    @property
    def counts(self) -> list[Index]:
        return [axis.units * axis.interleaved for axis in self.axes]

    @property
    def cell_pitches(self) -> list[Index]:
        return dense_pitches([axis.cells for axis in self.axes], self.pitch)


class _WinogradWriter(TileLoopWriter):
    loop: WinogradLoop

    def _inputs(self, task: Task) -> _Squares:
        axes = [
            _SquaresAxis(cells, cells) for cells in (own.coverage.pieces * own.coverage.length for own in task.tile)
        ]
        for number, later in zip(self.loop.axes, self.loop.later_squares, strict=True):
            positions, footprint = task.tile[number].positions, task.tile[number].footprint
            units = positions // footprint.unit + later
            axes[number] = _SquaresAxis(axes[number].cells, units, footprint.stride * footprint.gap)
        return _Squares(axes, self.loop.patch_cell_pitch)

    def _products(self, task: Task) -> _Squares:
        axes = [_SquaresAxis(cells, cells) for cells in (own.positions * own.footprint.phases for own in task.tile)]
        for number in self.loop.axes:
            positions, footprint = task.tile[number].positions, task.tile[number].footprint
            units = positions // footprint.unit
            axes[number] = _SquaresAxis(axes[number].cells, units, footprint.phases * footprint.gap)
        return _Squares(axes, self.loop.accumulator_cell_pitch)

    def _point_pitch(self, box: _Squares) -> Index:
        """An odd number of cache lines, or all the points of a square would fall into one set of the cache."""
        line = CACHE_LINE // self.loop.accumulator.bytes
        return (divide_up(reduce(mul, box.counts, box.pitch), line) | 1) * line

    def _corner_loops(self, box: _Squares) -> list[Loop]:
        loops = list[Loop]()
        for number, ((_, units, interleaved), pitch) in enumerate(zip(box.axes, box.cell_pitches, strict=True)):
            if number in self.loop.axes:
                loops += Loop(units, self.loop.outputs[number] * interleaved * pitch), Loop(interleaved, pitch)
            else:
                loops.append(Loop(units, pitch))
        return loops

    def _transform(self, routine: Index, box: _Squares, cells: str, points: str, width: Index) -> None:
        steps = [0, *(box.axes[number].interleaved * box.cell_pitches[number] for number in self.loop.axes)]
        corners = self.scratch["corners"]
        squares = list_offsets(self.code, self.loop.lister, corners, self._corner_loops(box))
        places = self.scratch[cells], corners, squares, (steps[-2], steps[-1]), self.scratch[points]
        self._call_or_give_up(routine, SquaresCall(*places, box.pitch, self._point_pitch(box), width))

    def _find_outliers(self, task: Task, box: _Squares, width: Index) -> None:
        """An output feels all the squares that its pieces read. Together those start at a square of the products."""
        loop, windows = self.loop, [SquareWindows(1, 1, 1, 0)]
        loops, pitches = list[Loop](), box.cell_pitches
        for number, (axis, pitch) in enumerate(zip(box.axes, pitches, strict=True)):
            positions, footprint = task.tile[number].positions, task.tile[number].footprint
            if number not in loop.axes:
                loops.append(Loop(axis.cells, pitch))
                continue
            unit_pitch = footprint.unit * footprint.stride * pitch
            loops += Loop(positions // footprint.unit, unit_pitch), Loop(footprint.gap, pitch)
            cells = (loop.outputs[number] - 1) * footprint.stride + footprint.taps
            taps = loop.windows[loop.axes.index(number)]
            windows.append(SquareWindows(cells, taps, footprint.stride, footprint.gap * pitch))
        patch = self.scratch["patch"], reduce(mul, [axis.cells for axis in box.axes]), box.pitch, width
        listing = self.scratch["corners"], list_offsets(self.code, loop.lister, self.scratch["corners"], loops)
        self._call_or_give_up(loop.find_outliers, OutliersCall(*patch, *listing, windows[-2], windows[-1]))

    def _call_or_give_up(self, routine: Index, arguments: SquaresCall | OutliersCall) -> None:
        status = call(self.code, routine, arguments)
        with self.code.when(status > 0):
            self.code.leave(status)

    def staged_places(self) -> tuple[Pointer, Pointer]:
        return self.scratch["points"], self.scratch["products"]

    def indirection(self, task: Task, reads_in_place: Value, sums_in_place: Value) -> Indirection:
        inputs, products = self._inputs(task), self._products(task)
        read = [*zip(task.tile, dense_pitches(inputs.counts, inputs.pitch), strict=True)]
        written = dense_pitches(products.counts, products.pitch)
        return Indirection(
            rows=[own.positions // outputs for own, outputs in zip(task.tile, self.loop.outputs, strict=True)],
            input_rows=[own.coverage.position_pitch * pitch for own, pitch in read],
            input_taps=[own.coverage.tap_pitch * pitch for own, pitch in read],
            accumulator_rows=[own.footprint.phases * pitch for own, pitch in zip(task.tile, written, strict=True)],
            accumulator_phases=written,
            input_point=self._point_pitch(inputs),
            accumulator_point=self._point_pitch(products),
        )

    def stage(self, task: Task, channels: ChannelBlock) -> None:
        super().stage(task, channels)
        box, width = self._inputs(task), channels.width
        self._find_outliers(task, box, width)
        if self.loop.joins_cells:
            width = box.axes[-1].cells * box.pitch
            box = _Squares(box.axes[:-1], width)
        self._transform(self.loop.transform_input, box, "patch", "points", width)

    def store(self, task: Task) -> None:
        self._transform(
            self.loop.transform_output, self._products(task), "accumulators", "products", task.filters.width
        )
        super().store(task)
