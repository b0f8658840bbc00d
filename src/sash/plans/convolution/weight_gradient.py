"""The plan of the weights' gradient."""

from dataclasses import replace
from math import prod

import numpy as np

from sash.geometry.axes import Shape, ceil_div
from sash.jit.target import Target
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.convolution.weight_gradient import WeightGradient
from sash.kernels.schedule import Late, Table
from sash.plans.convolution.blocking import across_groups, dense, has_thin_groups
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.direct import Offsets
from sash.plans.convolution.packing import Packing
from sash.plans.convolution.tiling import CORES, SCRATCH_BYTES, Tiling, outer_sum, row_table
from sash.plans.convolution.weights import element_pitches
from sash.plans.plan import make_job
from sash.problems import Array, Convolution
from sash.runtime.job import BYTES_A_CYCLE, Job
from sash.runtime.memory import allocate_bytes

_MOST_CELLS = 256  # of a tile: their features, for one panel, then stay in L1
_TASKS = 4 * CORES
_TILES_OF_A_SLAB = 128  # more are a long chain of additions, and round badly
_SLAB_BYTES = 4 * 2**20  # that may be spent to keep to that


class WeightGradientPlan:
    def __init__(self, problem: Convolution, target: Target, *, planar: bool) -> None:
        self._target, self._unpacking = target, dict[Shape, Job]()
        if not problem.batch:
            return
        contraction = Contraction.of(problem, transposed=False, planar=planar)
        if has_thin_groups(contraction, target):
            blocking = across_groups(contraction, target)
        else:
            blocking = dense(contraction, target, most_channels=64)
            # Cells a power of two apart would share a few sets of the cache.
            result = blocking.result._replace(plane_pitch=(ceil_div(blocking.result.plane_pitch, 16) | 1) * 16)
            blocking = replace(blocking, result=result)
        self._tiling, self._packing = Tiling(contraction, blocking, target), Packing.of(contraction, blocking)
        blocks = prod(blocking.counts)
        extents, cycles = self._tiling.best(self._cost, blocks)
        tiles, affordable = (
            prod(self._tiling.tiles(extents)),
            _SLAB_BYTES // (self._packing.size * contraction.working.bytes),
        )
        self._slabs = min(max(ceil_div(_TASKS, blocks), min(tiles // _TILES_OF_A_SLAB, affordable)), tiles)
        self._job = make_job(self._schedule(extents), target, int(cycles * BYTES_A_CYCLE))

    def _cost(self, extents: list[Array]) -> tuple[Array, Array]:
        tiling, blocking, cells = self._tiling, self._tiling.blocking, prod(extents)
        patch = tiling.patch_cells(extents)
        sums = self._packing.taps * blocking.steps * len(blocking.panels) * blocking.tile.vectors
        cycles = tiling.moving(patch, blocking.patch) + tiling.moving(extents, blocking.result) + sums * (cells / 2 + 4)
        size = tiling.bytes_of(patch, blocking.patch) + tiling.bytes_of(extents, blocking.result)
        return cycles, np.maximum(size / SCRATCH_BYTES, cells / _MOST_CELLS)

    def _schedule(self, extents: Shape) -> WeightGradient:
        tiling, blocking, tile = self._tiling, self._tiling.blocking, self._tiling.blocking.tile
        offsets = Offsets.of(tiling, extents)
        left = outer_sum([*(taps for (taps,) in offsets.phases), np.arange(blocking.steps) * blocking.left_step])
        runs, rows = outer_sum(offsets.positions), row_table(tile, left, np.arange(len(left)) * tile.width)
        panels = [
            (panel.left, panel.sums, number * len(left) * tile.width, 0, len(runs), False)
            for number, panel in enumerate(blocking.panels)
        ]
        multiply = Multiply(
            tile, 1, 0, offsets.result_pitches[-1], Table(panels), Late(len(panels)), *rows, Table(runs), ahead=0
        )
        transfers = tiling.patch(extents), tiling.result(extents), tiling.tiles(extents)
        return WeightGradient(*transfers, blocking.blocks(self._packing.taps), multiply, Late(self._slabs))

    def fill(self, image: Array, features: Array, gradient: Array) -> None:
        """`gradient` is (groups, filters, channels, *kernel), in any strides."""
        if not image.size:
            gradient[...] = 0
            return
        size, pitches = self._packing.size * self._slabs, element_pitches(gradient)
        sums = allocate_bytes(size * self._packing.working.bytes)
        self._job(image, features, sums)
        if pitches not in self._unpacking:
            self._unpacking[pitches] = make_job(
                self._packing.unpack(pitches, self._slabs), self._target, size * BYTES_A_CYCLE
            )
        self._unpacking[pitches](gradient, sums)
