"""The gradient of the weights: the same microkernel, with the roles turned.

Its rows are taps and channels, its steps are the positions of a tile, and the output's gradient takes the place of the
packed weights. The sums come out in the order of packed weights.

The tiles are dealt into *slabs*, each with sums of its own, which are added up in order afterwards. The tiles and the
slabs depend on the sizes alone, so the bits depend neither on the threads nor on the machine's cores.

With bfloat16's dot product, a word holds two neighbouring positions of a row. Both arrays are staged as float32, and
each element then takes its neighbour into its lower half, which was zero. So no pitch changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import mul

from sash.codegen.epilogue import EpilogueOperands
from sash.codegen.parameters import Address, at_run_time
from sash.codegen.records import Records, table
from sash.codegen.schedule import Arguments, Kernel, call, known, link
from sash.convolution.blocking import Blocking, filters_in_lanes, groups_in_lanes, has_thin_groups
from sash.convolution.cells import task_blocks
from sash.convolution.contraction import Contraction, ImageSizes
from sash.convolution.factors import Factors
from sash.convolution.indirection import SPARE_ENTRIES, ListOffsets, Loop, list_offsets
from sash.convolution.microkernel import Accumulators, Microkernel, MicrokernelCall, Run, Upcoming, register_tiles
from sash.convolution.packers import unpack_step
from sash.convolution.packing import PackedPitches, Packing
from sash.convolution.staging import SPARE_CELLS, CellLayout, SourceChannels, Span, SpanKind, Stager, patch_pitches
from sash.convolution.tile_loop import ChannelBlock, FilterBlock, PanelRecord, carve, panel_table, scratch_bytes
from sash.convolution.tiling import Footprint, TileExtent, Tiler, footprints_of, read_sizes
from sash.geometry.axes import ceil_div
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.products import BFLOAT_PAIRS, FEWEST_LANES
from sash.jit.target import Target
from sash.jit.types import BF16, U32, Type
from sash.jit.values import Index, as_value
from sash.runtime.lazy import cached_property
from sash.runtime.steps import Buffer, Operand, Step

_MOST_POSITIONS = 256  # One panel of a tile's gradient then stays in L1.
_MOST_CHANNELS = 64
_TASKS = 64  # Slabs are added until there are so many tasks,
_POSITIONS_OF_A_SLAB = 400  # but each sums at least so many positions, so that adding the slabs up costs little.
_TILES_OF_A_SLAB = 128  # More would be a long chain of additions, and round badly.
_SLAB_BYTES = 4 * 2**20  # So much memory may be spent to keep to that.

_OPERANDS = ("source", "destination", "sums")


def blocking_for(contraction: Contraction, target: Target) -> Blocking:
    if has_thin_groups(contraction, target):
        return groups_in_lanes(contraction, target)
    return filters_in_lanes(contraction, target, _MOST_CHANNELS)


class WeightGradientStrategy:
    """The contraction is the forward one. Its source is the image, and its destination holds the features."""

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target) -> None:
        self.contraction, self.blocking, self.target = contraction, blocking, target
        self.packing, blocks = Packing.of(contraction, blocking), task_blocks(contraction, blocking)
        if blocking.lanes_hold == "filters":  # Cells that lie a power of two apart would share a few sets of the cache.
            blocks = blocks._replace(
                output=blocks.output._replace(plane_pitch=(ceil_div(blocks.output.pitch, 16) | 1) * 16)
            )
        self._blocks, element = blocks, contraction.accumulator.bytes
        footprints = footprints_of(contraction, [1] * len(contraction.axes))
        self._tiler = Tiler(footprints, most_patch_cells=target.l2_bytes // (blocks.input.pitch * element))
        staged = prod(known(own.stride // own.step) for own in footprints)
        fitting = target.l2_bytes // 2 // ((staged * blocks.input.pitch + blocks.output.pitch) * element)
        self._most_positions = min(max(fitting, 1), _MOST_POSITIONS)
        self._tasks_a_slab = blocking.looped_groups * len(blocks.blocks) * len(blocking.channel_blocks)
        self._is_paired = (
            contraction.source == contraction.epilogue.destination == contraction.factors == BF16
            and target.multiplies_bfloat16
            and blocking.lanes_hold == "filters"
            and blocking.lanes >= FEWEST_LANES
        )
        vectors = self.packing.layout.shape[0] / blocking.lanes / (1 + self._is_paired)
        self._position_cycles = vectors * target.fma_cycles + self._tasks_a_slab * 10

    def microkernel(self, width: int) -> Microkernel:
        kind, products = (
            (PairedMicrokernel, BFLOAT_PAIRS) if self._is_paired else (Microkernel, self.contraction.products)
        )
        tile = register_tiles(self.contraction.products, self.target, self.blocking.lanes)[width // self.blocking.lanes]
        return kind(products, tile, self.blocking.lanes_hold, strided=True)

    @cached_property
    def _linked(self) -> tuple["WeightGradient", Address]:
        contraction, blocking, blocks, target = self.contraction, self.blocking, self._blocks, self.target
        element, footprints = contraction.accumulator, self._tiler.footprints
        kinds = [footprint.kind(axis) for footprint, axis in zip(footprints, contraction.axes, strict=True)]
        features = contraction.epilogue.destination
        kernel = WeightGradient(
            image=contraction.source,
            features=features,
            accumulator=element,
            is_paired=self._is_paired,
            lanes_hold_groups=blocking.lanes_hold == "groups",
            footprints=tuple(map(at_run_time, footprints)),
            looped_groups=blocking.looped_groups,
            channels=contraction.channels,
            filters=contraction.filters,
            filter_blocks=table(
                [FilterBlock(lanes.start, len(lanes), own.start, own.stop) for lanes, own in blocks.blocks]
            ),
            filter_block_count=len(blocks.blocks),
            channel_blocks=table([ChannelBlock(block.start, len(block)) for block in blocking.channel_blocks]),
            channel_block_count=len(blocking.channel_blocks),
            panels=panel_table(self.packing, blocks, self.microkernel, target),
            runs=table([Run(row, 1) for row in range(_MOST_POSITIONS)]),
            most_rows=self.packing.taps * blocking.most_channels,
            packed_pitches=at_run_time(self.packing.pitches),
            patch_plane_pitch=blocks.input.plane_pitch,
            patch_cell_pitch=blocks.input.pitch,
            features_plane_pitch=blocks.output.plane_pitch,
            features_cell_pitch=blocks.output.pitch,
            image_stager=blocks.input.stager(
                Factors.of(contraction), kinds, target, channels_last=contraction.source_channels_last
            ),
            features_stager=blocks.output.stager(
                Factors(features, contraction.products),
                [SpanKind()] * len(kinds),
                target,
                channels_last=contraction.destination_channels_last,
            ),
            lister=link(ListOffsets(), target),
        )
        return kernel, link(at_run_time(kernel), target, _OPERANDS)

    def cycles(self, sizes: ImageSizes) -> float:
        return prod(self._tiler.units(sizes)) * self._position_cycles

    def steps(self, sizes: ImageSizes, operands: Mapping[str, Operand], gradient: Operand) -> list[Step]:
        units, (kernel, function), layout = self._tiler.units(sizes), self._linked, self.packing.layout
        tiles, positions = self._tiler.tiles(units, self._most_positions), prod(units)
        count = prod(tiles.counts)
        for_threads = min(ceil_div(_TASKS, self._tasks_a_slab), ceil_div(positions, _POSITIONS_OF_A_SLAB))
        for_accuracy = min(count // _TILES_OF_A_SLAB, _SLAB_BYTES // layout.size)
        slabs = min(max(for_threads, for_accuracy), count)
        slabs -= slabs % 2 if slabs > 1 and self._tasks_a_slab % 2 else 0  # An even number of tasks shares out better.
        sums = Operand(Buffer(slabs * layout.size), layout)
        summing = Step(
            function,
            (operands["source"], operands["destination"], sums),
            tasks=slabs * self._tasks_a_slab,
            scratch_bytes=scratch_bytes(kernel.regions(tiles.most_positions, tiles.most_patch_cells)),
            cycles=self.cycles(sizes),
            sizes=(slabs, *tiles.words(sizes)),
        )
        return [summing, unpack_step(self.packing, gradient, sums, slabs, self.target)]


@dataclass(frozen=True)
class WeightGradient(Kernel):
    """A task sums one block of filters and of channels over the tiles of one slab. The fields are as in `TileLoop`."""

    image: Type
    features: Type
    accumulator: Type
    is_paired: bool
    lanes_hold_groups: bool
    footprints: tuple[Footprint, ...]
    looped_groups: Index
    channels: Index
    filters: Index
    filter_blocks: Index
    filter_block_count: Index
    channel_blocks: Index
    channel_block_count: Index
    panels: Index
    runs: Index  # A run is one row of a tile's positions.
    most_rows: Index
    packed_pitches: PackedPitches
    patch_plane_pitch: Index
    patch_cell_pitch: Index
    features_plane_pitch: Index
    features_cell_pitch: Index
    image_stager: Stager
    features_stager: Stager
    lister: Index

    def regions(self, positions: Index, patch_cells: Index) -> dict[str, Index]:
        element, offsets = self.accumulator.bytes, (self.most_rows + SPARE_ENTRIES) * 8
        return {
            "patch": ((patch_cells + SPARE_CELLS) * self.patch_cell_pitch + SPARE_CELLS) * element,
            "features": ((positions + SPARE_CELLS) * self.features_cell_pitch + SPARE_CELLS) * element,
            "input_rows": offsets,
            "accumulator_rows": offsets,
            "run_offsets": (positions + SPARE_ENTRIES) * 8,
        }

    def emit(self, code: Builder, arguments: Arguments) -> None:
        slabs, (sizes, axes) = arguments.sizes.load(), read_sizes(code, arguments.sizes + 1, len(self.footprints))
        scratch = carve(arguments.scratch, self.regions(sizes.most_positions, sizes.most_patch_cells), self.accumulator)
        image, features = (
            arguments.operands["source"].of(self.image),
            arguments.operands["destination"].of(self.features),
        )
        tile_counts, extents = (
            [axis.tiles for axis in axes],
            (slabs, self.looped_groups, self.filter_block_count, self.channel_block_count),
        )
        with code.grid(arguments.begin, arguments.end, extents) as (slab, group, filter_number, channel_number):
            filters = Records(code, FilterBlock, self.filter_blocks)[filter_number]
            channels = Records(code, ChannelBlock, self.channel_blocks)[channel_number]
            if self.lanes_hold_groups:
                first_channel, first_filter, width = (
                    filters.first * self.channels,
                    filters.first * self.filters,
                    filters.width,
                )
            else:
                first_channel, first_filter = (
                    group * self.channels + channels.first,
                    group * self.filters + filters.first,
                )
                width = channels.width
            sums = (
                arguments.operands["sums"].of(self.accumulator)
                + (slab * self.looped_groups + group) * self.packed_pitches.group
            )
            begin, end = (as_value(code, reduce(mul, tile_counts) * edge // slabs) for edge in (slab, slab + 1))
            has_begun = code.variable(0)
            with code.grid(begin, end, tile_counts) as numbers:
                tile = [*map(TileExtent.locate, axes, self.footprints, numbers)]
                pitch, cell = (
                    sizes.source_channel_pitch,
                    CellLayout(width, self.patch_plane_pitch, self.patch_cell_pitch),
                )
                self.image_stager.emit(
                    code,
                    image + first_channel * pitch,
                    SourceChannels(pitch),
                    [own.span for own in tile],
                    scratch["patch"],
                    cell,
                )
                spans = [
                    Span(own.start, own.positions, 1, 1, 0, own.axis.outputs, own.axis.destination_pitch)
                    for own in tile
                ]
                pitch, cell = (
                    sizes.destination_channel_pitch,
                    CellLayout(filters.width, self.features_plane_pitch, self.features_cell_pitch),
                )
                self.features_stager.emit(
                    code, features + first_filter * pitch, SourceChannels(pitch), spans, scratch["features"], cell
                )
                self._multiply(code, scratch, tile, filters, channels, sums, has_begun.get())
                has_begun.set(1)

    def _multiply(
        self,
        code: Builder,
        scratch: Mapping[str, Pointer],
        tile: list[TileExtent],
        filters: FilterBlock,
        channels: ChannelBlock,
        sums: Pointer,
        adds: Index,
    ) -> None:
        k, pitches = 1 + self.is_paired, patch_pitches([own.span for own in tile], self.patch_cell_pitch)
        if self.is_paired:
            patch, distance = tile[0].coverage, tile[-1].coverage.position_pitch * pitches[-1]
            _pair_up(code, scratch["patch"], patch.pieces * patch.length * pitches[0], distance)
            elements = reduce(mul, [own.positions for own in tile], self.features_cell_pitch)
            _pair_up(code, scratch["features"], elements, self.features_cell_pitch)
        pairs = [(own, pitch * k) for own, pitch in zip(tile, pitches, strict=True)]
        taps = [Loop(own.footprint.taps, own.coverage.tap_pitch * pitch) for own, pitch in pairs]
        *outer, row = (Loop(own.positions, own.coverage.position_pitch * pitch) for own, pitch in pairs)
        within_a_cell = Loop(channels.width, self.patch_plane_pitch if self.lanes_hold_groups else k)
        rows = list_offsets(code, self.lister, scratch["input_rows"], [*taps, within_a_cell])
        runs = list_offsets(code, self.lister, scratch["run_offsets"], outer)
        unused = code.pointer(0)
        with code.loop(filters.first_panel, filters.end_panel) as number:
            panel = Records(code, PanelRecord, self.panels)[number]
            list_offsets(code, self.lister, scratch["accumulator_rows"], [Loop(rows, panel.width)])
            arguments = MicrokernelCall(
                input=scratch["patch"] + panel.input_offset,
                weights=scratch["features"] + panel.accumulator_offset,
                accumulators=sums + self.packed_pitches.offset(0, *channels, panel.first_lane),
                rows=rows,
                input_rows=scratch["input_rows"],
                accumulator_rows=scratch["accumulator_rows"],
                run_count=runs,
                runs=code.pointer(self.runs),
                run_offsets=scratch["run_offsets"],
                steps=row.turns,
                input_pitch=row.pitch,
                weights_pitch=self.features_cell_pitch,
                adds=adds,
                padding=0,
                finishes=0,
                first_channel=0,
                destination=unused,
                destination_rows=unused,
                residual_offset=0,
                residual_rows=unused,
                operands=EpilogueOperands.among(code, {}),
                upcoming_weights=unused,
            )
            call(code, panel.microkernel, arguments)


def _pair_up(code: Builder, start: Pointer, elements: Index, distance: Index) -> None:
    """It may run on by a vector, as staging does."""
    words, lanes = start.of(U32), code.target.vector_bytes // U32.bytes
    with code.loop(0, elements - distance, lanes) as offset:
        (words + offset).store((words + offset).load(lanes) | (words + (offset + distance)).load(lanes) >> 16)


@dataclass(frozen=True)
class PairedMicrokernel(Microkernel):
    """It takes two positions at once. The last of an odd row has a stranger beside it, which may be infinite."""

    def multiply_run(
        self,
        code: Builder,
        call: MicrokernelCall,
        accumulators: Accumulators,
        inputs: Sequence[Pointer],
        run: Run,
        offset: Index,
        upcoming: Upcoming,
    ) -> None:
        features, lanes = call.weights.of(U32) + run.first_tap * call.steps * call.weights_pitch, self.tile.lanes

        def step(position: Index, kept: int) -> None:
            own = features + position * call.weights_pitch
            vectors = [(own + lane).load(lanes) & kept for lane in self.tile.starts]
            for row, place in enumerate(inputs):
                word = (place + (offset + position * call.input_pitch)).of(U32).load() & kept
                accumulators.add_products(row, word, vectors)

        with code.loop(0, call.steps - 1, 2) as position:
            step(position, -1)
        with code.when(call.steps % 2 > 0):
            step(call.steps - 1, -(2**16))
