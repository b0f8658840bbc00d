"""The direct strategy, with filters or with groups in the lanes. A transposed convolution is one with phases."""

from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from sash.geometry.axes import Shape
from sash.jit.target import Target
from sash.kernels.convolution.direct import Direct
from sash.kernels.convolution.in_place import InPlace
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.schedule import Late, Table
from sash.plans.convolution.blocking import Blocking
from sash.plans.convolution.choice import TiledChoice
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.fetching import lines_of
from sash.plans.convolution.packing import Packing
from sash.plans.convolution.tiling import SCRATCH_BYTES, Tiling, outer_sum, pitches, row_table
from sash.plans.sizes import balanced
from sash.problems import Array

LONGEST_CHAIN = 640  # of additions into one register; rounding errors grow with it


@dataclass(frozen=True)
class Offsets:
    """Along each axis of a tile, in elements of scratch."""

    positions: list[Array]  # in the patch
    phases: list[list[list[int]]]  # the taps of each phase, in the patch
    results: list[Array]  # of each position's first phase
    result_pitches: list[int]

    @staticmethod
    def of(tiling: Tiling, extents: Shape) -> "Offsets":
        patch, result = tiling.blocking.patch, tiling.blocking.result
        footprints = tiling.footprints(extents)
        cells = [footprint.cells(extent) for footprint, extent in zip(footprints, extents, strict=True)]
        offsets = Offsets([], [], [], pitches(tiling.result_cells(extents), result.planes * result.plane_pitch))
        steps = zip(pitches(cells, patch.planes * patch.plane_pitch), offsets.result_pitches, strict=True)
        for footprint, extent, (pitch, result_pitch) in zip(footprints, extents, steps, strict=True):
            phases = footprint.line.phases
            offsets.positions.append(np.arange(extent) * (footprint.advance * pitch if extent > 1 else 0))
            offsets.phases.append([[footprint.cell(link.shift, extent) * pitch for link in phase] for phase in phases])
            offsets.results.append(np.arange(extent) * len(phases) * result_pitch)
        return offsets

    @staticmethod
    def in_arrays(tiling: Tiling, extents: Shape) -> "Offsets":
        """The same in the input and the output, with channels last."""
        contraction, lines = tiling.contraction, tiling.lines
        inputs = pitches([line.inputs for line in lines], contraction.groups * contraction.channels)
        outputs = pitches([line.outputs for line in lines], contraction.groups * contraction.filters)
        offsets, steps = Offsets([], [], [], outputs), zip(inputs, outputs, strict=True)
        for footprint, extent, (pitch, result_pitch) in zip(tiling.footprints(extents), extents, steps, strict=True):
            line = footprint.line
            offsets.positions.append(np.arange(extent) * (line.stride * pitch if extent > 1 else 0))
            offsets.phases.append([[(link.shift - footprint.first) * pitch for link in own] for own in line.phases])
            offsets.results.append(np.arange(extent) * len(line.phases) * result_pitch)
        return offsets


class DirectChoice(TiledChoice):
    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target, row_unit: int = 1) -> None:
        self.tiling, self.packing = Tiling(contraction, blocking, target), Packing.of(contraction, blocking)
        self.units = (*[1] * (len(contraction.lines) - 1), row_unit)

    def cost(self, extents: list[Array]) -> tuple[Array, Array]:
        tiling, blocking, taps = self.tiling, self.tiling.blocking, self.packing.taps
        patch, result = tiling.patch_cells(extents), tiling.result_cells(extents)
        panels, phases = len(blocking.panels), prod(len(line.phases) for line in tiling.lines)
        block = tiling.multiplying(
            prod(extents) / self.positions_a_row, taps * panels, panels * phases, tiling.streamed_bytes(taps)
        )
        cycles = blocking.counts[2] * (tiling.moving(patch, blocking.patch) + block) + tiling.moving(
            result, blocking.result
        )
        return cycles, (
            tiling.bytes_of(patch, blocking.patch) + tiling.bytes_of(result, blocking.result)
        ) / SCRATCH_BYTES

    def _multiply(self, offsets: Offsets, steps: int = 0) -> Multiply:
        blocking, tile = self.tiling.blocking, self.tiling.blocking.tile
        steps, runs, panels, first, weights = steps or blocking.steps, [], [], 0, 0
        for phase in product(*(enumerate(phases) for phases in offsets.phases)):
            runs.append(outer_sum([taps for _, taps in phase]))
            sums = sum(number * pitch for (number, _), pitch in zip(phase, offsets.result_pitches, strict=True))
            end = first + len(runs[-1])
            chain = balanced(end - first, LONGEST_CHAIN // steps) if end > first else 1
            for panel, start in product(blocking.panels, range(first, max(end, first + 1), chain)):
                stop = min(start + chain, end)
                panels.append((panel.left, weights, sums + panel.sums, start, stop, start > first))
                weights += (stop - start) * steps * tile.width
            first = end
        rows = row_table(tile, outer_sum(offsets.positions), outer_sum(offsets.results))
        tables = Table(panels), Late(len(panels)), *rows, Table(np.concatenate(runs))
        return Multiply(tile, steps, blocking.left_step, tile.width, *tables, ahead=0)

    def schedule(self, *, accumulate: bool = False) -> Direct:
        tiling, extents = self.tiling, self.extents
        blocks, multiply = tiling.blocking.blocks(self.packing.taps), self._multiply(Offsets.of(tiling, extents))
        patch, result = tiling.patch(extents), tiling.result(extents)
        lines = lines_of(patch, multiply), lines_of(result, multiply)
        parts = patch, result, tiling.tiles(extents), blocks, multiply, accumulate, lines
        if not self._may_work_in_place:
            return Direct(*parts)
        return InPlace(*parts, tuple(self._multiply(Offsets.in_arrays(tiling, extents)).tables))

    @property
    def _may_work_in_place(self) -> bool:
        contraction, blocking = self.tiling.contraction, self.tiling.blocking
        return (
            not contraction.planar
            and contraction.element == contraction.working
            and blocking.lane_axis == 1
            and blocking.result.width == blocking.result.plane_pitch
            and not any(total % length for total, length in zip(blocking.totals, blocking.lengths, strict=True))
        )
