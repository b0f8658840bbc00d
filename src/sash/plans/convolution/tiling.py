"""Cutting the output into tiles: what a tile reads, where that lies in scratch, and which tile costs least."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import gcd, prod
from typing import Any

import numpy as np

from sash.geometry.axes import Shape, ceil_div
from sash.jit.target import Target
from sash.kernels.convolution.multiply import RegisterTile
from sash.kernels.convolution.transfer import Block, Reach
from sash.kernels.schedule import Late, Table
from sash.plans.convolution.blocking import Blocking, Cells
from sash.plans.convolution.contraction import Contraction, Line
from sash.problems import Array

SCRATCH_BYTES = 256 * 1024  # half of a small L2 cache
_CANDIDATES = 20

# Rough costs, in cycles, that only rank tiles and strategies against each other.
MOVING_A_VECTOR = 2.5
_STARTING_A_ROW = 25
STARTING_A_TILE_OF_REGISTERS = 30
_READING_WEIGHTS = 1.0  # a vector of them, for the first time in a tile
_BYTES_A_CYCLE_FROM_L3 = 12

# Of the machine, not of the thread count, which must not change a result's bits.
CORES = min(os.cpu_count() or 1, 16)


@dataclass(frozen=True)
class Footprint:
    """The inputs under some consecutive positions of a line, as one run or, for a wide dilation, one for each tap."""

    line: Line
    first: int
    step: int
    extra: int  # cells of a run beyond those of its positions
    pieces: int = 1
    gap: int = 0

    @staticmethod
    def options(line: Line, *, may_skip: bool) -> list["Footprint"]:
        shifts = [link.shift for phase in line.phases for link in phase] or [0]
        first, reach = min(shifts), max(shifts) - min(shifts)
        gap = gcd(*(shift - first for shift in shifts))
        step = gcd(line.stride, gap) if may_skip else 1
        whole = Footprint(line, first, step, reach // step)
        if gap <= 8:
            return [whole]
        return [whole, Footprint(line, first, line.stride if may_skip else 1, 0, reach // gap + 1, gap)]

    @property
    def advance(self) -> int:
        """Cells from one position to the next."""
        return self.line.stride // self.step

    def length(self, positions: Any) -> Any:
        return (positions - 1) * self.advance + 1 + self.extra

    def cells(self, positions: Any) -> Any:
        return self.pieces * self.length(positions)

    def cell(self, shift: int, positions: int) -> int:
        offset = shift - self.first
        return int(offset // self.gap * self.length(positions)) if self.gap else offset // self.step


def outer_sum(terms: Sequence[Any]) -> Array:
    """Every sum of one entry from each list, in row-major order."""
    return np.asarray(reduce(np.add.outer, [np.asarray(term, np.int64) for term in terms])).ravel()


def pitches(sizes: Sequence[int], innermost: int) -> list[int]:
    return [innermost * prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


class Tiling:
    """The choices for a contraction, and the costs of a tile's parts. Extents may be arrays of candidates."""

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target) -> None:
        self.contraction, self.blocking, self.lines = contraction, blocking, contraction.lines
        self.lanes = target.vector_bytes // contraction.working.bytes
        last = len(self.lines) - 1
        self.options = [
            Footprint.options(line, may_skip=axis < last or not contraction.planar)
            for axis, line in enumerate(self.lines)
        ]

    def best(
        self, cost: Callable[[list[Array]], tuple[Array, Array]], blocks: int, units: Shape = ()
    ) -> tuple[Shape, float]:
        """The extents, each a multiple of its unit, for which the whole takes the fewest cycles; and those.

        `cost` gives a tile's cycles and its share of the scratch allowed. There are `blocks` tasks for each tile.
        """
        candidates = [
            _extents(line.positions, unit)
            for line, unit in zip(self.lines, units or [1] * len(self.lines), strict=True)
        ]
        extents = list(np.ix_(*candidates))
        tasks = blocks * prod(np.ceil(line.positions / own) for line, own in zip(self.lines, extents, strict=True))
        cycles, crowding = cost(extents)
        # The last task ends about half a task late, on top of any that do not divide among the cores.
        total = cycles * (np.ceil(tasks / CORES) * CORES + CORES / 2) * np.maximum(crowding, 1) ** 4
        choice = np.unravel_index(np.argmin(total), total.shape)
        return tuple(int(own[index]) for own, index in zip(candidates, choice, strict=True)), float(total[choice])

    def patch_cells(self, extents: Sequence[Any]) -> list[Any]:
        pairs = zip(self.options, extents, strict=True)
        return [reduce(np.minimum, [option.cells(extent) for option in options]) for options, extent in pairs]

    def result_cells(self, extents: Sequence[Any]) -> list[Any]:
        return [extent * len(line.phases) for line, extent in zip(self.lines, extents, strict=True)]

    def bytes_of(self, cells: Sequence[Any], layout: Cells) -> Any:
        return prod(cells) * layout.planes * layout.plane_pitch * self.contraction.working.bytes

    def moving(self, cells: Sequence[Any], layout: Cells) -> Any:
        """Cycles to move a block in or out."""
        flat = self.contraction.planar and layout.planes == layout.plane_pitch == 1
        vectors = 1 / self.lanes if flat else layout.planes * ceil_div(layout.width, self.lanes)
        # Channels first, a row is moved in whole squares, and starts a stream in each channel.
        row = np.ceil(cells[-1] / 8) * 8 + 12 if self.contraction.planar else cells[-1] + 1
        return prod(cells[:-1]) * (row * vectors * MOVING_A_VECTOR + _STARTING_A_ROW)

    def multiplying(self, rows: Any, taps: int, panels: int, streamed_bytes: int) -> Any:
        """Cycles for one block, whose panels have so many taps between them."""
        tile = self.blocking.tile
        padded = (
            np.maximum(np.ceil(rows / 2) * 2, tile.heights[-1])
            if len(tile.heights) > 1
            else np.ceil(rows / tile.rows) * tile.rows
        )
        arithmetic = padded * (
            taps * self.blocking.steps * tile.vectors / 2 + panels * STARTING_A_TILE_OF_REGISTERS / tile.rows
        )
        arithmetic += taps * self.blocking.steps * tile.vectors * _READING_WEIGHTS
        streaming = streamed_bytes / _BYTES_A_CYCLE_FROM_L3
        return np.maximum(arithmetic, streaming) + np.minimum(arithmetic, streaming) / 4

    def streamed_bytes(self, taps: int) -> int:
        """Of one block's weights, unless all of them stay in the cache from tile to tile."""
        size = self.blocking.packed_size(taps) * self.contraction.working.bytes
        return size if size * prod(self.blocking.counts) > SCRATCH_BYTES else 0

    def footprints(self, extents: Shape) -> list[Footprint]:
        pairs = zip(self.options, extents, strict=True)
        return [min(options, key=lambda option: option.cells(extent)) for options, extent in pairs]

    def tiles(self, extents: Shape) -> tuple[int, ...]:
        return tuple(Late(ceil_div(line.positions, extent)) for line, extent in zip(self.lines, extents, strict=True))

    def patch(self, extents: Shape) -> Block:
        reaches = []
        for footprint, extent in zip(self.footprints(extents), extents, strict=True):
            line = footprint.line
            reach = Reach(
                Late(line.inputs), 0, Late(footprint.first), Late(extent * line.stride), Late(footprint.length(extent))
            )
            reach = replace(reach, step=Late(footprint.step)) if footprint.step > 1 else reach
            reaches.append(
                replace(reach, pieces=Late(footprint.pieces), gap=Late(footprint.gap)) if footprint.gap else reach
            )
        return self._block(
            reaches, [line.inputs for line in self.lines], self.contraction.channels, self.blocking.patch
        )

    def result(self, extents: Shape) -> Block:
        sizes, cells = [line.outputs for line in self.lines], self.result_cells(extents)
        reaches = [Reach(Late(size), 0, 0, Late(own), Late(own)) for size, own in zip(sizes, cells, strict=True)]
        return self._block(reaches, sizes, self.contraction.filters, self.blocking.result)

    def _block(self, reaches: list[Reach], sizes: list[int], channels: int, layout: Cells) -> Block:
        contraction, channels = self.contraction, channels * self.contraction.groups
        steps: list[int] = [Late(pitch) for pitch in pitches(sizes, 1 if contraction.planar else channels)]
        channel_pitch = Late(steps[0]) if contraction.planar else 1
        if contraction.planar:
            steps[0], steps[-1] = Late(steps[0] * channels), 1
        axes = tuple(replace(reach, pitch=pitch) for reach, pitch in zip(reaches, steps, strict=True))
        return Block(
            contraction.element, contraction.working, axes, contraction.planar, channel_pitch, *layout, self.lanes
        )


def _extents(positions: int, unit: int) -> Array:
    """Lengths that cut a line into nearly equal tiles, as floats: products of them may pass 64 bits."""
    units = ceil_div(positions, unit)
    wanted = {round(min(units, 4096) ** (step / _CANDIDATES)) for step in range(_CANDIDATES + 1)}
    return np.array(sorted({ceil_div(units, ceil_div(units, length)) * unit for length in wanted}), float)


def row_table(tile: RegisterTile, left: Array, sums: Array) -> tuple[Table, tuple[int, ...]]:
    """The rows of a `Multiply`, filled up to whole register tiles, and where the tiles of each height end."""
    count, tall, short = len(left), tile.heights[0], tile.heights[-1]
    splits = [
        (ceil_div(max(count - shorts * short, 0), tall) * tall, shorts)
        for shorts in range(tall // 2 * (short < tall) + 1)
    ]
    talls, shorts = min(splits, key=lambda split: split[0] + split[1] * short)
    total = talls + shorts * short
    rows = np.stack([left, sums], 1)[np.minimum(np.arange(total), count - 1)]
    return Table(rows), (Late(talls), Late(total))[: len(tile.heights)]
