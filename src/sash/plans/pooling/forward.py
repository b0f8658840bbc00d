"""The plan of a pooling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from sash.geometry.axes import Axis, Shape
from sash.jit.target import Target
from sash.jit.types import Type
from sash.kernels.pooling.frame import FOUND_NAN
from sash.kernels.schedule import Schedule
from sash.plans.layout import Dense, Order, memory_order
from sash.plans.plan import KernelPlan
from sash.plans.pooling.fused import fused
from sash.plans.pooling.schedules import STREAM_BYTES, direct, lanes_of, streamed, whole
from sash.plans.pooling.separable import separable
from sash.plans.pooling.view import WINNERS_MARGIN, View, extents_of, overlap, tap_dtype
from sash.problems import Array, Pooling
from sash.runtime.job import Job
from sash.runtime.lazy import cached_property
from sash.runtime.memory import CACHE_LINE, Memory, address

_CACHE_BYTES = 16 * 2**20  # a modest last-level cache

Strategy = Callable[[View, Target], Schedule | None]


def fused_if_it_pays(view: View, target: Target) -> Schedule | None:
    """With channels in the lanes it must save loads, or the work of starting each window, and spill no registers."""
    if view.inner == 1:
        return fused(view, target)
    vectors, across = view.inner / lanes_of(view.reducer(chain=1), target), view.axes[-1].windows
    slides = isinstance(across, Axis) and across.stride == 1 < across.kernel
    return fused(view, target) if vectors < 1 or (max(view.taps) <= 5 and (slides or vectors < 4)) else None


def streamed_if_large(view: View, target: Target) -> Schedule | None:
    """Where the cells of a large window lie far apart, or all in a row."""
    far_apart = view.inner * view.problem.dtype.itemsize >= STREAM_BYTES
    is_large = prod(view.taps) >= 32 and prod(overlap(axis.windows) for axis in view.axes) <= 4
    return streamed(view, target) if is_large and (far_apart or view.axes[-1].is_whole) else None


def direct_if_sparse(view: View, target: Target) -> Schedule | None:
    """With channels to fill the lanes and windows that overlap little, strips would only add a store and a load."""
    sharing = prod(overlap(axis.windows) for axis in view.axes)
    if view.inner == 1 or sharing > (9 if len(view.axes) > 1 else 4):
        return None
    return direct(view, target) if view.inner >= 2 * lanes_of(view.reducer(chain=1), target) else None


# Tried in order. The last takes everything.
STRATEGIES: tuple[Strategy, ...] = (whole, fused_if_it_pays, streamed_if_large, direct_if_sparse, separable, direct)


def order_for(problem: Pooling, strides: Shape, *, has_winners: bool) -> Order:
    """The input's own order, unless ties must go to the first cell in row-major order and its axes lie otherwise."""
    order = memory_order(problem.shape, strides, problem.axes)
    in_sequence = tuple(axis for axis in order if axis in problem.axes) == problem.axes
    return order if in_sequence or not has_winners else tuple(range(len(order)))


class PoolingPlan(KernelPlan):
    """With `saves_winners`, the second output is each window's winning tap, not the dialect's index."""

    def __init__(
        self,
        problem: Pooling,
        order: Order,
        target: Target,
        strategies: Sequence[Strategy] = STRATEGIES,
        *,
        saves_winners: bool = False,
    ) -> None:
        self.problem, self.order, self.target, self.strategies = problem, order, target, strategies
        self._saves_winners, shape, numbering = saves_winners, problem.output_shape, problem.numbering
        self.inputs = [Dense.ordered(problem.shape, problem.dtype, order)]
        self.outputs = [Dense.ordered(shape, problem.result_dtype, order)]
        if saves_winners:
            self.outputs.append(replace(Dense.ordered(shape, tap_dtype(problem), order), margin=WINNERS_MARGIN))
        elif numbering:
            self.outputs.append(Dense.ordered(shape, np.dtype(numbering.dtype), order))
        self._outgrows_cache = self.inputs[0].size + self.outputs[0].size > _CACHE_BYTES
        self._renumbers = not saves_winners and numbering and (numbering.scope != "plane" or numbering.column_major)

    def schedule(self, *, careful: bool = False, accumulate: bool = False, streaming: bool = False) -> Schedule:
        index = Type.of(self.outputs[1].dtype) if len(self.outputs) > 1 else None
        extents = extents_of(self.problem, self.order, taps=self._saves_winners)
        view = View(*extents, self.problem, index, careful, accumulate, streaming)
        return next(filter(None, (strategy(view, self.target) for strategy in self.strategies)))

    @cached_property
    def _quick(self) -> Job:
        return self.job()

    def compute(self, *arrays: Memory) -> None:
        """The input, then the outputs, which are not empty. Indices count within a plane."""
        streams = self._outgrows_cache and address(arrays[1]) % CACHE_LINE == 0
        if (self.job(streaming=True) if streams else self._quick)(*arrays) == FOUND_NAN:
            self.job(careful=True)(*arrays)

    def values(self, x: Array) -> Array:
        """`run` for one output, in fewer steps: a small call spends most of its time in Python."""
        x, y = self.inputs[0].adopt(x), self.outputs[0].new()
        if y.size:
            self.compute(x, y)
        return y

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        if not self.outputs[0].size:
            return
        if accumulate:  # what was added cannot be taken back, so it is careful from the start
            self.job(careful=True, accumulate=True)(*inputs, *outputs)
        else:
            self.compute(*inputs, *outputs)
        if self._renumbers:
            _renumber(self.problem, outputs[1])


def _renumber(problem: Pooling, indices: Array) -> None:
    """From the position in a plane, which kernels give, to the dialect's numbering; in place, a block at a time."""
    assert problem.numbering
    steps = problem.numbering.steps(problem.shape, problem.axes)
    others = [1 if axis in problem.axes else size for axis, size in enumerate(problem.shape)]
    planes = np.tensordot(steps, np.indices(others), 1).astype(indices.dtype)
    flags, modes = ["external_loop", "buffered"], [["readwrite"], ["readonly"]]
    with np.nditer([indices, planes], flags, modes, buffersize=2**14) as blocks:  # type: ignore[arg-type]
        for block, plane in blocks:
            if problem.numbering.column_major:
                cell = np.unravel_index(np.maximum(block, 0), [problem.shape[axis] for axis in problem.axes])
                moved = sum(coordinate * steps[axis] for coordinate, axis in zip(cell, problem.axes, strict=True))
            else:
                moved = block * steps[problem.axes[-1]]
            np.add(moved, plane, out=block, where=block >= 0)
