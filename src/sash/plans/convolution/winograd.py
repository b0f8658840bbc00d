"""Winograd's strategy, along the last one or two axes that have three taps at stride 1."""

from math import prod
from typing import Any

import numpy as np

from sash.geometry.axes import Shape, ceil_div
from sash.jit.target import Target
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.convolution.transforms import OUTPUT_SIZES
from sash.kernels.convolution.winograd import Squares, Winograd
from sash.kernels.schedule import Late, Table
from sash.plans.convolution.blocking import dense
from sash.plans.convolution.choice import TiledChoice
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.fetching import lines_of
from sash.plans.convolution.packing import Packing
from sash.plans.convolution.tiling import SCRATCH_BYTES, Tiling, outer_sum, pitches, row_table
from sash.problems import Array

_WIDEST_DILATION = 8
_MOST_CHANNELS = 128  # that are summed in one chain, which also keeps the error from growing with their number
_TRANSFORM_BYTES = 4 * SCRATCH_BYTES  # they are streamed once, so they may spill out of L2

# Cycles for each point of a vector.
_TRANSFORMING_IN = 3.0
_TRANSFORMING_OUT = 2.2
_PACKING = 2.0


def choices(contraction: Contraction, target: Target) -> list["WinogradChoice"]:
    dilations = {}
    for axis, line in enumerate(contraction.lines):
        if line.stride == 1 and len(line.phases) == 1 and line.taps == 3:
            dilations[axis] = line.phases[0][1].shift - line.phases[0][0].shift
    axes = [(axis, dilation) for axis, dilation in dilations.items() if dilation <= _WIDEST_DILATION][-2:]
    phased = any(len(line.phases) > 1 for line in contraction.lines)
    if not axes or phased or min(contraction.channels, contraction.filters) < 8:
        return []
    return [WinogradChoice(contraction, dict(axes), outputs, target) for outputs in OUTPUT_SIZES]


class WinogradChoice(TiledChoice):
    """With dilation d, a square's cells are d apart, and d squares interleave."""

    def __init__(self, contraction: Contraction, dilations: dict[int, int], outputs: int, target: Target) -> None:
        blocking = dense(contraction, target, most_channels=_MOST_CHANNELS)
        self.dilations, self.outputs, self.points = dilations, outputs, int((outputs + 2) ** len(dilations))
        self.tiling = Tiling(contraction, blocking, target)
        self.packing = Packing.of(contraction, blocking, tuple(dilations), outputs)
        self.units = tuple(
            outputs * dilations[axis] if axis in dilations else 1 for axis in range(len(contraction.lines))
        )
        self.positions_a_row = outputs ** len(dilations)
        self.setup_cycles = self.packing.size / blocking.tile.lanes * _PACKING

    def _squares(self, extents: Any, others: Any) -> list[Any]:
        return [extents[axis] // self.outputs if axis in self.dilations else own for axis, own in enumerate(others)]

    def cost(self, extents: list[Array]) -> tuple[Array, Array]:
        tiling, blocking, taps, points = self.tiling, self.tiling.blocking, self.packing.taps, self.points
        patch, panels = tiling.patch_cells(extents), len(blocking.panels)
        inputs, products = self._squares(extents, patch), self._squares(extents, extents)
        block = (
            tiling.moving(patch, blocking.patch)
            + prod(inputs) * points * ceil_div(blocking.patch.width, tiling.lanes) * _TRANSFORMING_IN
            + tiling.multiplying(prod(products), taps * panels, points * panels, tiling.streamed_bytes(taps))
        )
        transforming = prod(products) * points * panels * blocking.tile.vectors * _TRANSFORMING_OUT
        cycles = blocking.counts[2] * block + transforming + tiling.moving(extents, blocking.result)
        size = points * (tiling.bytes_of(inputs, blocking.patch) + tiling.bytes_of(products, blocking.result))
        return cycles, size / _TRANSFORM_BYTES

    def _corners(self, cells: Shape, pitch: int) -> Squares:
        """For a block of scratch with so many cells along each axis."""
        steps, corners = pitches(cells, pitch), []
        for axis, step in enumerate(steps):
            starts = np.arange(cells[axis])
            if dilation := self.dilations.get(axis):
                starts = starts[: self.extents[axis]].reshape(-1, self.outputs, dilation)[:, 0].ravel()
            corners.append(starts * step)
        table = outer_sum(corners)
        # An odd number of cache lines, or a square's points would all fall into one set of the cache.
        line = 64 // self.tiling.contraction.working.bytes
        point_pitch = (ceil_div(len(table) * pitch, line) | 1) * line
        cell_steps = tuple(Late(steps[axis] * dilation) for axis, dilation in self.dilations.items())
        return Squares(Table(table), Late(len(table)), cell_steps, pitch, Late(point_pitch))

    def schedule(self, *, accumulate: bool = False) -> Winograd:
        tiling, blocking, extents = self.tiling, self.tiling.blocking, self.extents
        footprints, cells = tiling.footprints(extents), tuple(map(int, tiling.patch_cells(extents)))
        inputs = self._corners(cells, blocking.patch.plane_pitch)
        products = self._corners(extents, blocking.result.plane_pitch)
        positions, taps = [], []
        for axis, pitch in enumerate(pitches(self._squares(extents, cells), inputs.pitch)):
            footprint, extent = footprints[axis], extents[axis]
            if axis in self.dilations:
                positions.append(np.arange(extent // self.outputs) * pitch)
            else:
                positions.append(np.arange(extent) * (footprint.advance * pitch if extent > 1 else 0))
                taps.append([footprint.cell(link.shift, extent) * pitch for link in footprint.line.phases[0]])
        left, runs = outer_sum(positions), outer_sum(taps)
        panel_size = len(runs) * blocking.steps * blocking.tile.width
        panels = np.zeros((self.points, len(blocking.panels), 6), np.int64)
        point, panel = np.indices(panels.shape[:2])
        panels[..., 0], panels[..., 1] = point * inputs.point_pitch, (point * len(blocking.panels) + panel) * panel_size
        panels[..., 2], panels[..., 4] = point * products.point_pitch + panel * blocking.tile.width, len(runs)
        rows = row_table(blocking.tile, left, np.arange(len(left)) * products.pitch)
        steps = blocking.steps, 1, blocking.tile.width
        multiply = Multiply(blocking.tile, *steps, Table(panels), Late(point.size), *rows, Table(runs), ahead=128)
        patch, result = tiling.patch(extents), tiling.result(extents)
        return Winograd(
            patch, result, tiling.tiles(extents), blocking.blocks(self.packing.taps), multiply, accumulate,
            (lines_of(patch, multiply), lines_of(result, multiply)), self.outputs, inputs, products,
        )  # fmt: skip
