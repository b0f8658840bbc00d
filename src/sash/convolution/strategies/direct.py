"""The direct strategy, which takes any convolution: a group's filters in the lanes, and the tile loop as it stands."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple, cast

from sash.codegen.parameters import Address, at_run_time
from sash.codegen.records import record_table, table
from sash.codegen.schedule import known, link
from sash.codegen.sizes import balanced
from sash.convolution.blocking import Blocking, filters_in_lanes, longest_chain
from sash.convolution.cells import MOST_FILTERS, Cells, TaskBlocks, task_blocks
from sash.convolution.contraction import AxisTaps, Contraction, ImageSizes, Tap
from sash.convolution.factors import Factors
from sash.convolution.indirection import ListOffsets
from sash.convolution.microkernel import LONGEST_CHAIN, USUAL_ROWS, Microkernel, Run, register_tiles, steps_unrolled
from sash.convolution.packing import PackedTaps, Packing
from sash.convolution.staging import SpanKind
from sash.convolution.storing import StoreSheet
from sash.convolution.strategies.base import Strategy
from sash.convolution.tile_loop import (
    OPERANDS,
    Chain,
    ChannelBlock,
    FilterBlock,
    PerAxis,
    TileLoop,
    panel_table,
    scratch_bytes,
)
from sash.convolution.tiling import Footprint, Tiler, footprints_of
from sash.geometry.axes import ceil_div
from sash.jit.target import Target
from sash.runtime.lazy import cached_property
from sash.runtime.steps import Operand, Step

_TASKS_A_CORE = 8
_UNEVENNESS = 0.1  # The last core finishes about this share of a task after the others.
_READING_AGAIN = 0.005  # Blocks of half the width cost this share more, even where the input is read in place.
_STARTING_A_TASK = 500  # A task finds its tile and lists its rows in so many cycles.
_LARGE_SIDE = 64
_TRANSPOSING = 1.5  # Moving cells whose channels come first costs so many plain copies.

# A microkernel applies an epilogue with one of these itself. Others would make it too large, and too slow to compile.
_LIGHT_ACTIVATIONS = ("relu", "clip", "leaky_relu")


class RunTables(NamedTuple):
    """The tables that tell the tile loop of the taps."""

    runs: list[Run]
    taps: list[PerAxis]
    chains: list[Chain]


class Linked(NamedTuple):
    loop: TileLoop  # This copy has plain numbers, to size the scratch with.
    function: Address


def candidates(contraction: Contraction, target: Target) -> list["DirectStrategy"]:
    return [DirectStrategy(contraction, filters_in_lanes(contraction, target), target)]


class DirectStrategy(Strategy):
    name = "direct"
    positions_a_row = 1
    halos_a_tile = 2
    panels_a_call = 1
    starting_a_run = 10  # A register tile spends so many cycles on each run's loops.
    most_filters = MOST_FILTERS
    fewest_rows = 48  # With fewer rows in a tile, reading the weights would cost over a tenth of the arithmetic.

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target) -> None:
        self.contraction, self.blocking, self.target = contraction, blocking, target
        self.packing = Packing.of(contraction, blocking)
        self._blocks: dict[int, TaskBlocks] = {}
        self._linked: dict[int, Linked] = {}

    # What follows is worked out once for a layer.

    def unit(self, number: int, axis: AxisTaps) -> int:
        """Along this axis, a tile's positions are a multiple of so many."""
        return self.positions_a_row if number == len(self.contraction.axes) - 1 else 1

    def blocks(self, most_filters: int = 0) -> TaskBlocks:
        most_filters = most_filters or self.most_filters
        if most_filters not in self._blocks:
            self._blocks[most_filters] = task_blocks(self.contraction, self.blocking, most_filters)
        return self._blocks[most_filters]

    def footprints(self) -> list[Footprint]:
        return footprints_of(self.contraction, [self.unit(*pair) for pair in enumerate(self.contraction.axes)])

    @cached_property
    def tiler(self) -> Tiler:
        cell_bytes = self.blocks().input.pitch * self.contraction.accumulator.bytes
        return Tiler(
            self.footprints(), most_patch_cells=2 * self.target.l2_bytes // cell_bytes, halos_a_tile=self.halos_a_tile
        )

    @cached_property
    def positions_a_unit(self) -> int:
        return prod(known(own.unit) for own in self.tiler.footprints)

    @cached_property
    def rows_a_unit(self) -> int:
        return self.positions_a_unit // self.positions_a_row

    @cached_property
    def cells_a_position(self) -> tuple[int, int]:
        """The cells that are staged for one position, leaving out the halo, and those that are stored."""
        footprints = self.tiler.footprints
        return prod(known(own.stride // own.step) for own in footprints), prod(known(own.phases) for own in footprints)

    @cached_property
    def most_units(self) -> int:
        """A tile's patch and accumulators take half of L2, and leave the rest to the weights."""
        (staged, stored), blocks = self.cells_a_position, self.blocks()
        size = (staged * blocks.input.pitch + stored * blocks.output.pitch) * self.contraction.accumulator.bytes
        return max(1, self.target.l2_bytes // 2 // (size * self.positions_a_unit))

    @cached_property
    def halo_factor(self) -> float:
        """On a large image, a tile stages so many times the cells that its positions lie on."""
        tiles = self.tiler.tiles([1, *[_LARGE_SIDE] * len(self.contraction.kernel)], self.most_units)
        return tiles.most_patch_cells / (tiles.most_positions * self.cells_a_position[0])

    @cached_property
    def weight_vectors(self) -> float:
        """The vectors of weights that one row is multiplied by."""
        vectors = 1 if self.blocking.lanes_hold == "cells" else self.blocking.lanes
        return self.packing.layout.shape[0] / vectors

    @cached_property
    def weight_bytes(self) -> float:
        return self.weight_vectors * self.blocking.lanes * self.contraction.accumulator.bytes

    def _copying_cycles(self, cells: Cells, channels: int, channels_last: bool) -> float:
        """The time to move one cell of one block, for each position of a unit and each group."""
        lanes = self.target.vector_bytes // self.contraction.accumulator.bytes
        if cells.pitch > 1:
            vectors: float = cells.planes * ceil_div(cells.plane_pitch, lanes)
        else:  # One channel of several that come last is moved an element at a time, with a cache line for each.
            vectors = 1 if channels_last and channels * self.contraction.groups > 1 else 1 / lanes
        cycles = self.target.copy_cycles * (1 if channels_last else _TRANSPOSING)
        return vectors * cycles * self.blocking.looped_groups * self.positions_a_unit

    @cached_property
    def staging_cycles(self) -> float:
        """The time to stage one unit for one block of filters."""
        return self.copying_in_cycles

    @property
    def copying_in_cycles(self) -> float:
        """Waiting for what lies in place is hidden behind the arithmetic."""
        contraction, cells = self.contraction, self.cells_a_position[0] * self.halo_factor
        a_cell = self._copying_cycles(self.blocks().input, contraction.channels, contraction.source_channels_last)
        return 0 if self.reads_mostly_in_place else cells * len(self.blocking.channel_blocks) * a_cell

    @cached_property
    def moving_cycles(self) -> float:
        """The time to stage and to store one unit."""
        contraction, blocks = self.contraction, self.blocks()
        a_cell = self._copying_cycles(blocks.output, contraction.filters, contraction.destination_channels_last)
        storing = 0 if self.may_write_in_place else self.cells_a_position[1] * a_cell
        return (self.staging_cycles + storing) * len(blocks.blocks)

    def multiplying_cycles(self, calls: int) -> float:
        """The time of one row, if the microkernel is called so many times for each panel and block of channels."""
        blocking, target = self.blocking, self.target
        vectors = ceil_div(blocking.panels[0].width, blocking.lanes) * self.panels_a_call
        is_bound_by_loads = vectors == 1
        calls *= blocking.looped_groups * len(blocking.panels) * len(blocking.channel_blocks) // self.panels_a_call
        arithmetic = self.weight_vectors * (target.load_bound_fma_cycles if is_bound_by_loads else target.fma_cycles)
        arithmetic *= self.contraction.products.cycles(target)
        runs = self.weight_vectors / vectors / self.steps_a_run
        return arithmetic + (runs * self.starting_a_run + calls * target.register_tile_cycles) / USUAL_ROWS

    @cached_property
    def steps_a_run(self) -> int:
        return self.taps_a_run() * self.blocking.most_channels

    @cached_property
    def unit_cycles(self) -> float:
        chains = max(self.cells_a_position[1], self.packing.taps * self.blocking.most_channels // LONGEST_CHAIN)
        return self.rows_a_unit * self.multiplying_cycles(chains) + self.moving_cycles

    @cached_property
    def streaming_cycles(self) -> float:
        """The time for which a tile waits for the weights, if they do not stay in L2 from one tile to the next."""
        size, target = self.weight_bytes, self.target
        rate = target.memory_bytes_a_cycle if size > target.l3_bytes // 2 else target.l3_bytes_a_cycle
        return size / rate if size > target.l2_bytes // 2 else 0

    def list_runs(self, found: RunTables, axes: Sequence[list[list[Tap]]], kernel: Sequence[int], chain: Chain) -> None:
        """Add the runs of these taps, phase by phase, and chains like the given one. The shifts count gaps."""
        together = self.taps_a_run()
        tap_pitches = [prod(kernel[number + 1 :]) for number in range(len(axes))]
        for phases in product(*map(enumerate, axes)):
            first, choices = len(found.runs), [taps for _, taps in phases]
            for taps in product(*choices[:-1], choices[-1][::together]):
                count = min(together, choices[-1][-1].number + 1 - taps[-1].number)
                found.runs.append(
                    Run(sum(tap.number * pitch for tap, pitch in zip(taps, tap_pitches, strict=True)), count)
                )
                found.taps.append(_per_axis([tap.shift for tap in taps]))
            phase, end = _per_axis([own for own, _ in phases]), len(found.runs)
            length = self.runs_a_chain(end - first, ceil_div(len(choices[-1]), together)) if end > first else 1
            for start in range(first, max(end, first + 1), length):  # A phase with no taps still writes its zeros.
                stop = min(start + length, end)
                found.chains.append(
                    chain._replace(
                        first_run=start, end_run=stop, continues=start > first, finishes=stop == end, phase=phase
                    )
                )

    def runs_a_chain(self, runs: int, runs_a_row: int, additions: int = 0) -> int:
        """A phase has so many runs, and so many along the last axis. Each makes so many additions into a register."""
        longest = longest_chain(self.blocking.panels[0].width, self.contraction, self.target)
        return balanced(runs, longest // (additions or self.steps_a_run))

    @property
    def _taps_are_adjacent(self) -> bool:
        footprint = self.tiler.footprints[-1]
        return footprint.gap == footprint.step and not footprint.may_have_pieces

    def taps_a_run(self) -> int:
        """Few channels would make short runs, so neighbouring taps are joined where their steps are evenly spaced."""
        last, blocking = self.contraction.axes[-1], self.blocking
        are_even = blocking.most_channels == 1 or (self._taps_are_adjacent and blocking.lanes_hold != "groups")
        if not are_even or not last.has_one_phase or len(set(map(len, blocking.channel_blocks))) > 1:
            return 1
        return balanced(last.kernel, LONGEST_CHAIN // blocking.most_channels) if blocking.most_channels < 16 else 1

    @cached_property
    def tables(self) -> RunTables:
        found, axes, weights = RunTables([], [], []), self.contraction.axes, PackedTaps(0, self.packing.taps)
        self.list_runs(
            found, [axis.gaps for axis in axes], [axis.kernel for axis in axes], Chain.of(0, weights, weights)
        )
        return found

    @property
    def may_read_in_place(self) -> bool:
        contraction = self.contraction
        is_ready = contraction.source_channels_last and Factors.of(contraction).are_the_source
        return is_ready and self.blocking.lanes_hold in ("filters", "channels") and self.taps_a_run() == 1

    @property
    def reads_mostly_in_place(self) -> bool:
        """Most tiles touch an edge, so any padding has them staged after all."""
        return self.may_read_in_place and all(known(own.first) >= 0 for own in self.tiler.footprints)

    @property
    def may_write_in_place(self) -> bool:
        contraction = self.contraction
        epilogue = contraction.epilogue.epilogue
        is_light = not epilogue.activation or epilogue.activation.name in _LIGHT_ACTIVATIONS
        fills_its_lanes = self.blocking.lanes_hold == "filters" and contraction.filters % self.blocking.lanes == 0
        return contraction.destination_channels_last and is_light and fills_its_lanes and not epilogue.accumulate

    def microkernel(self, width: int) -> Microkernel:
        """The microkernel for panels of this width."""
        lanes, products, epilogue = self.blocking.lanes, self.contraction.products, self.contraction.epilogue
        changes_sums = epilogue.epilogue.changes_values or epilogue.destination != products.accumulator
        own_epilogue = epilogue if self.may_write_in_place and changes_sums else None
        tile = register_tiles(products, self.target, lanes)[max(width // lanes, 1)]
        hold, unroll = self.blocking.lanes_hold, steps_unrolled(products, self.target)
        has_remainder = any(len(block) % unroll for block in self.blocking.channel_blocks)
        return Microkernel(
            products,
            tile,
            hold,
            strided=hold == "groups" or (self.taps_a_run() > 1 and not self._taps_are_adjacent),
            has_remainder=has_remainder,
            fetches_upcoming=hold == "filters" and self.streaming_cycles > 0,
            epilogue=own_epilogue,
        )

    def span_kinds(self) -> list[SpanKind]:
        return [*map(Footprint.kind, self.tiler.footprints, self.contraction.axes)]

    def loop(self, blocks: TaskBlocks) -> TileLoop:
        """Link the routines, and gather all that the tile loop needs. Its numbers are still plain."""
        contraction, blocking, target, tables = self.contraction, self.blocking, self.target, self.tables
        element, epilogue, footprints = contraction.accumulator, contraction.epilogue, self.tiler.footprints
        filter_blocks = [FilterBlock(lanes.start, len(lanes), own.start, own.stop) for lanes, own in blocks.blocks]
        storing = blocks.output.transfer(element, target, channels_last=contraction.destination_channels_last)
        return TileLoop(
            accumulator=element,
            source_channels_last=contraction.source_channels_last,
            destination_channels_last=contraction.destination_channels_last,
            lanes_hold_groups=blocking.lanes_hold == "groups",
            footprints=tuple(at_run_time(footprint) for footprint in footprints),
            positions_a_row=self.positions_a_row,
            panels_a_call=self.panels_a_call,
            looped_groups=blocking.looped_groups,
            channels=contraction.channels,
            filters=contraction.filters,
            filter_blocks=table(filter_blocks),
            filter_block_count=len(filter_blocks),
            channel_blocks=table([ChannelBlock(block.start, len(block)) for block in blocking.channel_blocks]),
            channel_block_count=len(blocking.channel_blocks),
            chains=record_table(tables.chains),
            chain_count=len(tables.chains),
            runs=table(tables.runs),
            run_count=len(tables.runs),
            run_taps=table(tables.taps),
            panels=panel_table(self.packing, blocks, self.microkernel, target),
            packed_pitches=at_run_time(self.packing.pitches),
            patch_plane_pitch=blocks.input.plane_pitch,
            patch_cell_pitch=blocks.input.pitch,
            accumulator_plane_pitch=blocks.output.plane_pitch,
            accumulator_cell_pitch=blocks.output.pitch,
            phases=self.cells_a_position[1],
            may_read_in_place=int(self.may_read_in_place),
            may_write_in_place=int(self.may_write_in_place),
            destination_holds_sums=int(epilogue.destination == element),
            destination_bytes=epilogue.destination.bytes,
            residual_bytes=epilogue.operand_types[-1].bytes if epilogue.epilogue.residual else 0,
            stager=blocks.input.stager(
                Factors.of(contraction), self.span_kinds(), target, channels_last=contraction.source_channels_last
            ),
            store_sheet=link(StoreSheet(storing, epilogue), target),
            lister=link(ListOffsets(), target),
        )

    def linked(self, most_filters: int) -> Linked:
        if most_filters not in self._linked:
            loop = self.loop(self.blocks(most_filters))
            self._linked[most_filters] = Linked(loop, link(at_run_time(loop), self.target, OPERANDS))
        return self._linked[most_filters]

    # What follows is worked out for each size.

    def cycles(self, sizes: ImageSizes) -> float:
        units = prod(self.tiler.units(sizes))
        tiles = -(-units // self.most_units)
        return tiles * self.tile_cycles(units / tiles)

    def tile_cycles(self, units: float) -> float:
        # A tile has at least four rows, and reads each vector of weights for the first time once.
        arithmetic = max(units + 0.5 / self.rows_a_unit, 4 / self.rows_a_unit) * self.unit_cycles + self.weight_vectors
        return self.overlapped(arithmetic, self.streaming_cycles)

    @staticmethod
    def overlapped(arithmetic: float, streaming: float) -> float:
        return max(arithmetic, streaming) + min(arithmetic, streaming) / 4

    def _smallest_task(self, units: int) -> tuple[int, int]:
        """The filters of a task, and the fewest units that it may have.

        A small plane has too few tiles for the cores, so it is cut finer. Each further block of filters stages the
        input again, and each further tile reads the weights again.
        """
        cores, groups, usual = self.target.cores, self.blocking.looped_groups, len(self.blocks().blocks)
        fewest = min(ceil_div(self.fewest_rows, self.rows_a_unit), self.most_units)
        tasks = usual * groups * max(units // fewest, 1)
        if 2 * tasks >= _TASKS_A_CORE * cores:
            return self.most_filters, fewest

        def cycles(task: tuple[int, int]) -> float:
            blocks, tiles = len(self.blocks(task[0]).blocks), max(units // task[1], 1)
            again = 0 if self.blocking.lanes_hold == "groups" else (blocks - usual) * self.staging_cycles
            again += blocks / usual * _READING_AGAIN * self.unit_cycles
            a_tile = self.tile_cycles(length := ceil_div(units, tiles)) + length * again + blocks * _STARTING_A_TASK
            return a_tile / blocks * (ceil_div(blocks * groups * tiles, cores) + _UNEVENNESS)

        lengths = [ceil_div(fewest, parts) for parts in ((1, 2, 4) if 2 * tasks < cores else (1,))]
        return min(product([self.most_filters // parts for parts in (1, 2, 4, 8)], lengths), key=cycles)

    def step(self, sizes: ImageSizes, operands: Mapping[str, Operand]) -> Step:
        units, cores = self.tiler.units(sizes), self.target.cores
        most_filters, fewest = self._smallest_task(total := prod(units))
        blocks = len(self.blocks(most_filters).blocks) * self.blocking.looped_groups
        wanted = min(max(-(-total * blocks // (_TASKS_A_CORE * cores)), fewest), self.most_units)
        tiles = self.tiler.tiles(units, wanted, blocks, cores)
        loop, function = self.linked(most_filters)
        scratch = scratch_bytes(loop.regions(tiles.most_positions, tiles.most_patch_cells))
        # An operand that the epilogue lacks is never read, so any will do in its place.
        own = [operands.get(name) or operands["destination"] for name in OPERANDS]
        cycles = max(total * self.unit_cycles, self.weight_bytes / self.target.memory_bytes_a_cycle)
        return Step(function, own, prod(tiles.counts) * blocks, scratch, cycles, tiles.words(sizes))


def _per_axis(values: Sequence[int]) -> PerAxis:
    return cast(PerAxis, (0, 0, 0, *values)[-4:])
