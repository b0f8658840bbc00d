"""The loop nest around the microkernel, which most strategies share.

    for each tile of positions, group, and block of filters:     one task
        for each block of channels:
            stage the patch
            for each chain of runs, and each panel:
                run the microkernel over all the tile's positions
        store the tile through the epilogue

With channels last, a tile that no edge cuts skips the copies: the indirection buffers point into the arrays instead.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, and_
from typing import NamedTuple

from sash.codegen.epilogue import EpilogueOperands
from sash.codegen.parameters import Address
from sash.codegen.records import Records, table
from sash.codegen.schedule import Arguments, Kernel, call, link
from sash.convolution.cells import TaskBlocks
from sash.convolution.indirection import SPARE_ENTRIES, Loop, list_offsets
from sash.convolution.microkernel import Microkernel, MicrokernelCall, Run
from sash.convolution.packing import PackedPitches, PackedTaps, Packing
from sash.convolution.staging import SPARE_CELLS, CellLayout, SourceChannels, Stager, dense_pitches, patch_pitches
from sash.convolution.storing import Offsets, OutputAxis, OutputTile, store_tile
from sash.convolution.tiling import Footprint, TiledAxis, TiledSizes, TileExtent, read_sizes
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import I64, Type
from sash.jit.values import Index, Value, as_value, divide_up, select
from sash.runtime.memory import CACHE_LINE

OPERANDS = ("source", "packed", "destination", "zero_point", *EpilogueOperands._fields)

# One number for each axis. The batch and three spatial axes fill it, and fewer axes take its last entries.
PerAxis = tuple[Index, Index, Index, Index]


class RunTaps(NamedTuple):
    """Where a run of taps starts."""

    gaps: PerAxis  # These count the gaps from the first tap of each axis.


class FilterBlock(NamedTuple):
    """The filters of one task, or its groups if those are in the lanes."""

    first: Index
    width: Index
    first_panel: Index
    end_panel: Index


class ChannelBlock(NamedTuple):
    """It counts words."""

    first: Index
    width: Index


class PanelRecord(NamedTuple):
    microkernel: Index
    width: Index
    first_lane: Index
    input_offset: Index  # These two say where the panel's lanes lie within a cell.
    accumulator_offset: Index


def panel_table(
    packing: Packing, blocks: TaskBlocks, microkernel: Callable[[int], Microkernel], target: Target
) -> Address:
    """Link a microkernel for each width of panel, and give a table of `PanelRecord`."""
    widths = [panel.width for panel in packing.blocking.panels]
    linked = {width: link(microkernel(width), target) for width in set(widths)}
    panels = zip(widths, packing.first_lanes, blocks.panel_offsets, strict=True)
    return table([PanelRecord(linked[width], width, lane, *offsets) for width, lane, offsets in panels])


class Chain(NamedTuple):
    """The runs that one call of the microkernel sums. They belong to one phase, or to one of Winograd's points."""

    first_run: Index
    end_run: Index
    continues: Index  # An earlier chain has begun the same sums.
    finishes: Index  # No later chain adds to them.
    point: Index
    weights: PackedTaps
    next_weights: PackedTaps  # If these are the first, the next block of channels follows.
    phase: PerAxis

    @staticmethod
    def of(point: int, weights: PackedTaps, next_weights: PackedTaps) -> "Chain":
        """A chain with no runs yet."""
        return Chain(0, 0, 0, 0, point, weights, next_weights, (0, 0, 0, 0))


class Task(NamedTuple):
    tile: list[TileExtent]
    group: Index
    filters: FilterBlock


class WeightBlock(NamedTuple):
    """The packed weights that a task multiplies one block of channels by."""

    group: Index
    first_channel: Index
    channels: Index
    first_lane: Index


class Indirection(NamedTuple):
    """The pitches from which a task lists its offsets. Each list has an entry for each axis."""

    rows: list[Index]  # The microkernel has so many rows along the axis.
    input_rows: list[Index]
    input_taps: list[Index]
    accumulator_rows: list[Index]
    accumulator_phases: list[Index]
    input_point: Index = 0
    accumulator_point: Index = 0


@dataclass(frozen=True)
class TileLoop(Kernel):
    """All that differs between layers is a run-time parameter or a routine, so a model compiles this once or twice."""

    accumulator: Type
    source_channels_last: bool
    destination_channels_last: bool
    lanes_hold_groups: bool
    footprints: tuple[Footprint, ...]
    positions_a_row: Index  # One row of the microkernel computes so many positions of the last axis.
    panels_a_call: Index

    looped_groups: Index
    channels: Index  # These two are of one group.
    filters: Index
    filter_blocks: Index  # Each table is followed by its length.
    filter_block_count: Index
    channel_blocks: Index
    channel_block_count: Index
    chains: Index
    chain_count: Index
    runs: Index
    run_count: Index
    run_taps: Index  # This is a table of `RunTaps`.
    panels: Index
    packed_pitches: PackedPitches

    patch_plane_pitch: Index
    patch_cell_pitch: Index
    accumulator_plane_pitch: Index
    accumulator_cell_pitch: Index
    phases: Index

    may_read_in_place: Index
    may_write_in_place: Index
    destination_holds_sums: Index  # Otherwise it has another type, and sums that are not complete lie in scratch.
    destination_bytes: Index  # These are the sizes of an element. The residual's is 0 if there is none.
    residual_bytes: Index

    stager: Stager
    store_sheet: Index
    lister: Index

    def regions(self, positions: Index, patch_cells: Index) -> dict[str, Index]:
        """The bytes of each part of the scratch, for the largest tile. The planner adds them up."""
        element, offsets = self.accumulator.bytes, (positions + SPARE_ENTRIES) * 8
        return {
            "patch": ((patch_cells + SPARE_CELLS) * self.patch_cell_pitch + SPARE_CELLS) * element,
            "accumulators": ((positions * self.phases + SPARE_CELLS) * self.accumulator_cell_pitch + SPARE_CELLS)
            * element,
            "input_rows": offsets,
            "accumulator_rows": offsets,
            "destination_rows": offsets,
            "residual_rows": offsets,
            "run_offsets": self.run_count * 8,
        }

    def emit(self, code: Builder, arguments: Arguments) -> None:
        self.writer(code, arguments).emit()

    def writer(self, code: Builder, arguments: Arguments) -> "TileLoopWriter":
        return TileLoopWriter(self, code, arguments)


def carve(scratch: Pointer, regions: dict[str, Index], element: Type) -> dict[str, Pointer]:
    """Give each region its place in the scratch, at the start of a cache line."""
    places = {}
    for name, size in regions.items():
        places[name], scratch = scratch.of(element), scratch + divide_up(size, CACHE_LINE) * CACHE_LINE
    return places


def scratch_bytes(regions: dict[str, Index]) -> int:
    """What `carve` needs."""
    return sum([-(-size // CACHE_LINE) for size in regions.values()]) * CACHE_LINE  # type: ignore[return-value]


class TileLoopWriter:
    """Writes the loop nest. Winograd's strategy and the clipped one override some of its public methods."""

    def __init__(self, loop: TileLoop, code: Builder, arguments: Arguments) -> None:
        self.loop, self.code, self.arguments = loop, code, arguments
        self.sizes: TiledSizes
        self.axes: list[TiledAxis]
        self.sizes, self.axes = read_sizes(code, arguments.sizes, len(loop.footprints))
        regions = loop.regions(self.sizes.most_positions, self.sizes.most_patch_cells)
        self.scratch = carve(arguments.scratch, regions, loop.accumulator)
        self.factors, operands = loop.stager.factors, arguments.operands
        self.source, self.destination = operands["source"].of(self.factors.source), operands["destination"]
        self.zero_point = self.factors.zero_point(operands)
        self.epilogue_operands = EpilogueOperands.among(code, arguments.operands)

    def emit(self) -> None:
        loop, code = self.loop, self.code
        extents = [*(axis.tiles for axis in self.axes), loop.looped_groups, loop.filter_block_count]
        has_begun = code.variable(0)
        with code.grid(self.arguments.begin, self.arguments.end, extents) as numbers:
            task, following = self._task(numbers), self._task(_next_in_grid(numbers, extents))
            reads_in_place, writes_in_place = self.reads_in_place(task), self._writes_in_place(task)
            # Blocks of filters read the same patch, so if one block of channels holds it all, it is staged once.
            is_staged = (has_begun.get() > 0) & (numbers[-1] > 0) & (loop.channel_block_count <= 1)
            is_staged &= not loop.lanes_hold_groups
            has_begun.set(1)

            sums_in_place = writes_in_place & (loop.destination_holds_sums > 0)
            indirection = self.indirection(task, reads_in_place, sums_in_place)
            rows = self.list_rows(task, indirection, writes_in_place)
            self._list_runs(indirection)
            with code.loop(0, loop.channel_block_count) as number:
                channels = Records(code, ChannelBlock, loop.channel_blocks)[number]
                is_last = number + 1 >= loop.channel_block_count
                with code.when(~(reads_in_place | is_staged)):
                    self.stage(task, channels)
                upcoming = self._upcoming_weights(task, following, number, is_last)
                places = self._places(task, channels, reads_in_place, sums_in_place)
                self._multiply(task, channels, indirection, rows, *places, is_last & writes_in_place, upcoming)
            with code.when(~writes_in_place):
                self.store(task)

    def _task(self, numbers: Sequence[Index]) -> Task:
        *tiles, group, block = numbers
        tile = [*map(TileExtent.locate, self.axes, self.loop.footprints, tiles)]
        return Task(tile, group, Records(self.code, FilterBlock, self.loop.filter_blocks)[block])

    def reads_in_place(self, task: Task) -> Value:
        conditions = [as_value(self.code, self.loop.may_read_in_place) > 0]
        for first, length, step, pieces, gap, size, _ in (own.span for own in task.tile):
            conditions += (
                as_value(self.code, first) >= 0,
                as_value(self.code, size) > first + (pieces - 1) * gap + (length - 1) * step,
            )
        return reduce(and_, conditions)

    def _writes_in_place(self, task: Task) -> Value:
        is_whole = (own.outputs >= own.positions * own.footprint.phases for own in task.tile)
        return reduce(and_, is_whole, as_value(self.code, self.loop.may_write_in_place) > 0)

    def source_channels(self, task: Task, channels: ChannelBlock) -> ChannelBlock:
        """The first channel of the source that a block reads, and the width of its cells in scratch."""
        if self.loop.lanes_hold_groups:
            return ChannelBlock(task.filters.first * self.loop.channels, task.filters.width)
        return ChannelBlock(task.group * self.loop.channels + channels.first * self.factors.products.k, channels.width)

    def _first_filter(self, task: Task) -> Index:
        """The first channel of the destination that the task writes."""
        if self.loop.lanes_hold_groups:
            return task.filters.first * self.loop.filters
        return task.group * self.loop.filters + task.filters.first

    def _output_axes(self, task: Task) -> list[OutputAxis]:
        lengths = [own.positions * own.footprint.phases for own in task.tile]
        return [
            OutputAxis(own.outputs, Offsets(pitch, own.axis.destination_pitch, own.axis.residual_pitch))
            for own, pitch in zip(task.tile, dense_pitches(lengths, self.loop.accumulator_cell_pitch), strict=True)
        ]

    @property
    def _output_channel_pitch(self) -> Offsets:
        return Offsets(0, self.sizes.destination_channel_pitch, self.sizes.residual_channel_pitch)

    def _output_corner(self, task: Task) -> Offsets:
        corner = Offsets(0, 0, 0).moved(self._first_filter(task), self._output_channel_pitch)
        for own in task.tile:
            corner = corner.moved(own.first_output, Offsets(0, own.axis.destination_pitch, own.axis.residual_pitch))
        return corner

    def list_rows(self, task: Task, indirection: Indirection, writes_in_place: Value) -> Value:
        """Write the task's indirection buffers, and give the number of rows."""
        loop, code = self.loop, self.code

        def list_rows(name: str, pitches: Sequence[Index]) -> Value:
            return list_offsets(code, loop.lister, self.scratch[name], [*map(Loop, indirection.rows, pitches)])

        rows = list_rows("input_rows", indirection.input_rows)
        list_rows("accumulator_rows", indirection.accumulator_rows)
        with code.when(writes_in_place & (loop.destination_holds_sums <= 0)):
            list_rows("destination_rows", [own.axis.destination_pitch * own.footprint.phases for own in task.tile])
        with code.when(writes_in_place & (loop.residual_bytes > 0)):
            list_rows("residual_rows", [own.axis.residual_pitch * own.footprint.phases for own in task.tile])
        return rows

    def _list_runs(self, indirection: Indirection) -> None:
        with self.code.loop(0, self.loop.run_count) as run:
            taps = Records(self.code, RunTaps, self.loop.run_taps)[run].gaps
            (self.scratch["run_offsets"].of(I64) + run).store(_dot(taps, indirection.input_taps))

    def rows_of(self, task: Task, chain: Chain, indirection: Indirection, rows: Value) -> Iterator[tuple[Chain, Value]]:
        """Give the chain with the number of rows that are listed for it, unless it is to be left out."""
        yield chain, rows

    def _each_chain(self, task: Task, indirection: Indirection, rows: Value) -> Iterator[tuple[Chain, Value]]:
        with self.code.loop(0, self.loop.chain_count) as number:
            yield from self.rows_of(task, Records(self.code, Chain, self.loop.chains)[number], indirection, rows)

    def _upcoming_weights(self, task: Task, following: Task, number: Value, is_last: Value) -> WeightBlock:
        """After the last block of channels comes the following task's first, and otherwise this task's next."""
        channels = Records(self.code, ChannelBlock, self.loop.channel_blocks)[select(is_last, 0, number + 1)]
        return WeightBlock(*_either(is_last, _weight_block(following, channels), _weight_block(task, channels)))

    def _places(
        self, task: Task, channels: ChannelBlock, reads_in_place: Value, sums_in_place: Value
    ) -> tuple[Pointer, Pointer]:
        """Where the microkernel's input and accumulators start."""
        offsets = (own.span.first * own.axis.source_pitch for own in task.tile)
        source = self.source + reduce(add, offsets, self.source_channels(task, channels).first)
        destination = self.destination.of(self.loop.accumulator) + self._output_corner(task).destination
        input, accumulators = self.staged_places()
        return (
            Pointer(select(reads_in_place, source.address, input.address), input.element),
            Pointer(select(sums_in_place, destination.address, accumulators.address), input.element),
        )

    def _multiply(
        self,
        task: Task,
        channels: ChannelBlock,
        indirection: Indirection,
        rows: Value,
        input: Pointer,
        accumulators: Pointer,
        applies_epilogue: Value,
        upcoming: WeightBlock,
    ) -> None:
        loop, code = self.loop, self.code
        packed = self.arguments.operands["packed"].of(loop.accumulator)
        first_filter, (_, destination, residual) = self._first_filter(task), self._output_corner(task)
        step_pitch = loop.patch_plane_pitch * self.factors.products.k
        for chain, own_rows in self._each_chain(task, indirection, rows):
            later = WeightBlock(*_either(chain.next_weights.first > 0, _weight_block(task, channels), upcoming))
            own_input = input + chain.point * indirection.input_point
            own_accumulators = accumulators + chain.point * indirection.accumulator_point
            own_accumulators += _dot(chain.phase, indirection.accumulator_phases)
            own_residual = residual + _dot(chain.phase, [axis.residual_pitch for axis in self.axes])
            own_destination = destination + _dot(chain.phase, [axis.destination_pitch for axis in self.axes])
            with code.loop(task.filters.first_panel, task.filters.end_panel, loop.panels_a_call) as panel_number:
                panel = Records(code, PanelRecord, loop.panels)[panel_number]
                later_panel = later._replace(first_lane=later.first_lane + panel.accumulator_offset)
                arguments = MicrokernelCall(
                    input=own_input + panel.input_offset,
                    weights=packed + loop.packed_pitches.offset(task.group, *channels, panel.first_lane, chain.weights),
                    accumulators=own_accumulators + panel.accumulator_offset,
                    rows=own_rows,
                    input_rows=self.scratch["input_rows"],
                    accumulator_rows=self.scratch["accumulator_rows"],
                    run_count=chain.end_run - chain.first_run,
                    runs=code.pointer(loop.runs, I64) + chain.first_run * len(Run._fields),
                    run_offsets=self.scratch["run_offsets"].of(I64) + chain.first_run,
                    steps=channels.width,
                    input_pitch=select(channels.width > 1, step_pitch, indirection.input_taps[-1]),
                    weights_pitch=panel.width,
                    adds=chain.continues + channels.first,
                    padding=self.factors.padding_word(self.zero_point),
                    finishes=select(applies_epilogue, chain.finishes, 0),
                    first_channel=first_filter + panel.accumulator_offset,
                    destination=self.destination
                    + (own_destination + panel.accumulator_offset) * loop.destination_bytes,
                    destination_rows=self.scratch["destination_rows"],
                    residual_offset=own_residual + panel.accumulator_offset,
                    residual_rows=self.scratch["residual_rows"],
                    operands=self.epilogue_operands,
                    upcoming_weights=packed + loop.packed_pitches.offset(*later_panel, chain.next_weights),
                )
                call(code, panel.microkernel, arguments)

    def staged_places(self) -> tuple[Pointer, Pointer]:
        """Where the microkernel's input and accumulators lie in scratch."""
        return self.scratch["patch"], self.scratch["accumulators"]

    def indirection(self, task: Task, reads_in_place: Value, sums_in_place: Value) -> Indirection:
        staged = patch_pitches([own.span for own in task.tile], self.loop.patch_cell_pitch * self.factors.products.k)
        found = Indirection([], [], [], [], [])
        for own, input_pitch, output in zip(task.tile, staged, self._output_axes(task), strict=True):
            together = self.loop.positions_a_row if own is task.tile[-1] else 1
            footprint, source_pitch = own.footprint, own.axis.source_pitch
            row_pitch = select(
                reads_in_place, footprint.stride * source_pitch, own.coverage.position_pitch * input_pitch
            )
            tap_pitch = select(reads_in_place, footprint.gap * source_pitch, own.coverage.tap_pitch * input_pitch)
            output_pitch = select(sums_in_place, output.pitch.destination, output.pitch.scratch)
            found.rows.append(own.positions // together)
            found.input_rows.append(row_pitch * together)
            found.input_taps.append(tap_pitch)
            found.accumulator_rows.append(output_pitch * footprint.phases * together)
            found.accumulator_phases.append(output_pitch)
        return found

    def stage(self, task: Task, channels: ChannelBlock) -> None:
        loop, pitch, (first, width) = self.loop, self.sizes.source_channel_pitch, self.source_channels(task, channels)
        cell, spans = CellLayout(width, loop.patch_plane_pitch, loop.patch_cell_pitch), [own.span for own in task.tile]
        own = SourceChannels(pitch, loop.channels - channels.first * self.factors.products.k, self.zero_point)
        loop.stager.emit(self.code, self.source + first * pitch, own, spans, self.scratch["patch"], cell)

    def store(self, task: Task) -> None:
        cell = CellLayout(task.filters.width, self.loop.accumulator_plane_pitch, self.loop.accumulator_cell_pitch)
        arrays = self.scratch["accumulators"], self.destination, self.epilogue_operands
        tile = OutputTile(*arrays, self._first_filter(task), self._output_channel_pitch, cell)
        store_tile(self.code, self.loop.store_sheet, tile, self._output_corner(task), self._output_axes(task))


def _either(condition: Index, chosen: Sequence[Index], other: Sequence[Index]) -> list[Index]:
    return [select(condition, *pair) for pair in zip(chosen, other, strict=True)]


def _weight_block(task: Task, channels: ChannelBlock) -> WeightBlock:
    return WeightBlock(task.group, *channels, task.filters.first)


def _dot(coordinates: PerAxis, pitches: Sequence[Index]) -> Index:
    return reduce(add, (own * pitch for own, pitch in zip(reversed(coordinates), reversed(pitches), strict=False)))


def _next_in_grid(numbers: Sequence[Index], extents: Sequence[Index]) -> list[Index]:
    following: list[Index] = []
    carry: Index = 1
    for number, extent in zip(reversed(numbers), reversed(extents), strict=True):
        fits = number + carry < extent
        following.insert(0, select(fits, number + carry, 0))
        carry = select(fits, 0, 1)
    return following
