"""The pointwise strategy, for 1x1 convolutions with channels first.

It is a matrix product with the cells in the lanes and the filters as the register tile's rows, so nothing is
transposed. A *sliver* is all the channels of as many cells as the tile is wide. A task copies a few slivers into
scratch while it multiplies them by its first filters, and the other filters read the copies.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from sash.codegen.epilogue import EpilogueOperands, Result, TypedEpilogue
from sash.codegen.parameters import Address, RunTime
from sash.codegen.records import Records
from sash.codegen.schedule import Arguments, Kernel, link, tile
from sash.codegen.sizes import balanced
from sash.convolution.blocking import Blocking, Panel
from sash.convolution.contraction import Contraction, ImageSizes
from sash.convolution.microkernel import LONGEST_CHAIN, Accumulators, RegisterTile, register_tiles, steps_unrolled
from sash.convolution.packing import Packing
from sash.convolution.strategies.base import Strategy
from sash.geometry.axes import ceil_div
from sash.jit.builder import Builder, Chunk
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.products import Products
from sash.jit.target import Target
from sash.jit.types import Type
from sash.jit.values import Index, divide_up, minimum, select
from sash.runtime.lazy import cached_property
from sash.runtime.memory import CACHE_LINE
from sash.runtime.steps import Operand, Step

_TASKS_A_CORE = 8
_FEWEST_SLIVERS, _MOST_SLIVERS = 2, 8


def candidates(contraction: Contraction, target: Target) -> list["PointwiseStrategy"]:
    channels_last = contraction.source_channels_last or contraction.destination_channels_last
    if channels_last or contraction.groups > 1 or not all(axis.is_pointwise for axis in contraction.axes):
        return []
    if contraction.has_zero_point:
        return []
    tiles = register_tiles(contraction.products, target, target.vector_bytes // contraction.accumulator.bytes)
    # With 32 registers the tiles of 8 rows are as quick as any, and they share one packing.
    shapes = [own for own in tiles.values() if own.rows == 8 or target.registers < 32 or contraction.filters < 8]
    return [PointwiseStrategy(contraction, own, target) for own in reversed(shapes) if own.rows <= contraction.filters]


class _Pitches(NamedTuple):
    source: Index
    destination: Index
    residual: Index


class _PointwiseSizes(NamedTuple):
    batch: Index
    cells: Index
    slivers_a_task: Index
    panels_a_task: Index
    prefetches: Index
    sample_pitch: _Pitches
    channel_pitch: _Pitches


class PointwiseStrategy(Strategy):
    name = "pointwise"

    def __init__(self, contraction: Contraction, tile: RegisterTile, target: Target) -> None:
        self.contraction, self.tile, self.target = contraction, tile, target
        self._panels = ceil_div(contraction.filters, tile.rows)
        is_bound_by_loads = tile.vectors == 1
        arithmetic = (
            contraction.channels * tile.rows * tile.vectors * target.fma_cycles * (1.2 if is_bound_by_loads else 1)
        )
        copying = contraction.channels * tile.vectors * target.copy_cycles
        self._sliver_cycles = self._panels * (arithmetic + target.register_tile_cycles) + copying

    @cached_property
    def packing(self) -> Packing:
        """A panel is one register tile's filters. The last is moved back to overlap its neighbour."""
        filters, rows = self.contraction.filters, self.tile.rows
        panels = tuple(Panel(0, min(first, filters - rows), rows, rows) for first in range(0, filters, rows))
        return Packing.of(self.contraction, Blocking("filters", rows, 1, panels, (range(self.contraction.channels),)))

    @cached_property
    def _operands(self) -> tuple[str, ...]:
        return "source", "packed", "destination", *self.contraction.epilogue.epilogue.operands

    @property
    def kernel(self) -> "Pointwise":
        contraction, channels = self.contraction, self.contraction.channels
        chain = RunTime(balanced(channels, LONGEST_CHAIN, 4)) if channels > LONGEST_CHAIN else None
        types = contraction.source, contraction.accumulator, contraction.epilogue
        return Pointwise(*types, self.tile, RunTime(channels), RunTime(contraction.filters), chain)

    @cached_property
    def _function(self) -> Address:
        return link(self.kernel, self.target, self._operands)

    def cycles(self, sizes: ImageSizes) -> float:
        batch, *joined, row = sizes.axes
        for axis in joined:
            if axis.inputs > 1 or axis.outputs > 1:
                return inf
        if row.inputs != row.outputs or row.outputs < self.tile.width:
            return inf
        return batch.outputs * -(-row.outputs // self.tile.width) * self._sliver_cycles

    def step(self, sizes: ImageSizes, operands: Mapping[str, Operand]) -> Step:
        (batch, *_, row), contraction = sizes.axes, self.contraction
        sliver_bytes = (contraction.channels + 1) * self.tile.width * contraction.accumulator.bytes
        slivers = ceil_div(row.outputs, self.tile.width)
        # Memory wants long streams, and prefetching. From L3, both cost a few percent.
        is_in_memory = operands["source"].layout.size + operands["destination"].layout.size > self.target.l3_bytes // 2
        fitting = min(self.target.l2_bytes // 4 // sliver_bytes, _MOST_SLIVERS) if is_in_memory else 0
        slivers_a_task = balanced(slivers, max(fitting, _FEWEST_SLIVERS))
        parts = batch.outputs * ceil_div(slivers, slivers_a_task)
        panels_a_task = ceil_div(self._panels, ceil_div(_TASKS_A_CORE * self.target.cores, parts))
        return Step(
            self._function,
            [operands[name] for name in self._operands],
            tasks=parts * ceil_div(self._panels, panels_a_task),
            scratch_bytes=slivers_a_task * sliver_bytes,
            cycles=batch.outputs * slivers * self._sliver_cycles,
            sizes=(batch.outputs, row.outputs, slivers_a_task, panels_a_task, is_in_memory, *batch[2:], *sizes[1:]),
        )


class _Product(NamedTuple):
    """One register tile's operands."""

    weights: Pointer
    sliver: Pointer
    source: Pointer | None  # If this is given, the cells are read here and copied into the sliver.
    source_pitch: Index


@dataclass(frozen=True)
class Pointwise(Kernel):
    source: Type
    accumulator: Type
    epilogue: TypedEpilogue
    tile: RegisterTile
    channels: Index
    filters: Index
    chain: Index | None  # So many channels are summed in one chain, unless all of them are.

    def emit(self, code: Builder, arguments: Arguments) -> None:
        sizes, rows, width = Records(code, _PointwiseSizes, arguments.sizes)[0], self.tile.rows, self.tile.width
        source, packed = arguments.operands["source"].of(self.source), arguments.operands["packed"].of(self.accumulator)
        # A sliver has one channel more than it needs, or the copies of a row would all fall into one set of the cache.
        scratch, sliver_pitch = arguments.scratch.of(self.accumulator), (self.channels + 1) * width
        slivers, panels, copied = divide_up(sizes.cells, width), divide_up(self.filters, rows), code.variable(-1)
        extents = sizes.batch, divide_up(slivers, sizes.slivers_a_task), divide_up(panels, sizes.panels_a_task)
        with code.grid(arguments.begin, arguments.end, extents) as (sample, part, block):
            planes, first_sliver = source + sample * sizes.sample_pitch.source, part * sizes.slivers_a_task
            first_panel, is_new = block * sizes.panels_a_task, ~copied.get().equals(sample * slivers + first_sliver)
            copied.set(sample * slivers + first_sliver)
            with code.loop(first_panel, minimum(first_panel + sizes.panels_a_task, panels)) as panel:
                with code.loop(0, minimum(sizes.slivers_a_task, slivers - first_sliver)) as sliver:
                    with code.when(sizes.prefetches > 0):
                        ahead = planes + (first_sliver + sizes.slivers_a_task + sliver) * width
                        self._prefetch(code, ahead, sizes.channel_pitch.source, panel, panels)
                    filters, cells = tile(panel, rows, self.filters), tile(first_sliver + sliver, width, sizes.cells)
                    places = packed + panel * rows * self.channels, scratch + sliver * sliver_pitch
                    product = _Product(*places, planes + cells.start, sizes.channel_pitch.source)
                    totals = self._multiply(code, product, is_new & panel.equals(first_panel))
                    self._store(code, arguments, sizes, totals, sample, filters, cells)

    def _prefetch(self, code: Builder, sliver: Pointer, pitch: Index, panel: Index, panels: Index) -> None:
        """Each panel fetches its share of a sliver of the next task, which hides the wait for memory."""
        share = divide_up(self.channels, panels)
        with code.loop(panel * share, minimum((panel + 1) * share, self.channels)) as channel:
            for offset in range(0, self.tile.width, CACHE_LINE // self.source.bytes):
                (sliver + (channel * pitch + offset)).prefetch(level=2)

    def _zeros(self, code: Builder) -> Accumulators:
        return Accumulators(code, Products.plain(self.accumulator), self.tile.rows, self.tile.vectors, self.tile.lanes)

    def _multiply(self, code: Builder, product: _Product, copies: Index) -> Accumulators:
        if self.chain is None:
            return self._sum(code, product, copies, 0, self.channels)
        totals = self._zeros(code)
        with code.loop(0, self.channels, self.chain) as start:
            totals.add(self._sum(code, product, copies, start, minimum(start + self.chain, self.channels)))
        return totals

    def _sum(self, code: Builder, product: _Product, copies: Index, start: Index, stop: Index) -> Accumulators:
        totals, unroll = self._zeros(code), steps_unrolled(Products.plain(self.accumulator), code.target)
        copied_to = select(copies, stop, start)
        steady = copied_to + (stop - copied_to) // unroll * unroll
        loops = [(product, 1, start, copied_to), (product._replace(source=None), unroll, copied_to, steady)]
        for own, count, begin, end in loops + [(loops[1][0], 1, steady, stop)] * (unroll > 1):
            with code.loop(begin, end, count) as channel:
                for step in range(count):
                    self._step(totals, own, channel, step)
        return totals

    def _step(self, totals: Accumulators, product: _Product, channel: Index, step: int) -> None:
        rows, lanes, width = self.tile.rows, self.tile.lanes, self.tile.width
        staged = product.sliver + channel * width + step * width
        cells = product.source + channel * product.source_pitch if product.source else staged
        vectors = [convert((cells + lane).load(lanes), self.accumulator) for lane in range(0, width, lanes)]
        for number, vector in enumerate(vectors if product.source else []):
            (staged + number * lanes).store(vector)
        weights = product.weights + channel * rows
        for row in range(rows):
            totals.add_products(row, (weights + (step * rows + row)).load(), vectors)

    def _store(
        self,
        code: Builder,
        arguments: Arguments,
        sizes: _PointwiseSizes,
        totals: Accumulators,
        sample: Index,
        filters: Chunk,
        cells: Chunk,
    ) -> None:
        operands, lanes = EpilogueOperands.among(code, arguments.operands), self.tile.lanes
        destination = arguments.operands["destination"].of(self.epilogue.destination)
        for row, own in enumerate(totals.rows):
            filter, pitches = filters.start + row, zip(sizes.sample_pitch, sizes.channel_pitch, strict=True)
            first = _Pitches(*(sample * outer + filter * inner + cells.start for outer, inner in pitches))
            starts = range(0, self.tile.width, lanes)
            results = [
                Result(total.get(), filter, first.residual + lane) for lane, total in zip(starts, own, strict=True)
            ]
            finished = self.epilogue.apply_to_each(operands, results, lanes_are_channels=False)
            for lane, values in zip(starts, finished, strict=True):
                repeated = select(filter < filters.fresh, lanes, cells.fresh - cells.start - lane)
                self.epilogue.store(code, destination + first.destination + lane, values, repeated)
