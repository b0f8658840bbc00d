"""The plan of a pooling."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod

import numpy as np

from sash.geometry.axes import Shape
from sash.geometry.policies import Numbering
from sash.jit.target import Target
from sash.jit.types import Type
from sash.kernels.pooling.frame import FOUND_NAN
from sash.kernels.schedule import Schedule
from sash.plans.layout import Dense, memory_order
from sash.plans.plan import Plan, make_job
from sash.plans.pooling.schedules import direct, lanes_of, whole
from sash.plans.pooling.separable import overlap, separable
from sash.plans.pooling.view import View, view_of
from sash.problems import Array, Pooling
from sash.runtime.job import Job

Strategy = Callable[[View, Target], Schedule | None]


def direct_if_sparse(view: View, target: Target) -> Schedule | None:
    """With channels to fill the lanes and windows that overlap little, strips would only add a store and a load."""
    sharing = prod(overlap(axis.windows) for axis in view.axes)
    if view.inner == 1 or sharing > (9 if len(view.axes) > 1 else 4):
        return None
    return direct(view, target) if view.inner >= 2 * lanes_of(view.reducer(chain=1), target) else None


# Tried in order. The last takes everything.
STRATEGIES: tuple[Strategy, ...] = (whole, direct_if_sparse, separable, direct)


class PoolingPlan(Plan):
    def __init__(
        self, problem: Pooling, strides: Shape, target: Target, strategies: Sequence[Strategy] = STRATEGIES
    ) -> None:
        self.problem, self.target, self.strategies = problem, target, strategies
        order = memory_order(problem.shape, strides, problem.axes)
        if problem.numbering and tuple(axis for axis in order if axis in problem.axes) != problem.axes:
            order = tuple(range(len(order)))  # ties go to the first cell in row-major order
        self.order = order
        dtypes = [problem.result_dtype] + ([np.dtype(problem.numbering.dtype)] if problem.numbering else [])
        self.inputs = [Dense.ordered(problem.shape, problem.dtype, order)]
        self.outputs = [Dense.ordered(problem.output_shape, dtype, order) for dtype in dtypes]
        self._renumbers = problem.numbering not in (None, Numbering(), Numbering(dtype="int32"))

    def schedule(self, *, careful: bool = False, accumulate: bool = False) -> Schedule:
        index = Type.of(self.outputs[1].dtype) if len(self.outputs) > 1 else None
        view = View(self.problem, *view_of(self.problem, self.order), index, careful, accumulate)
        return next(filter(None, (strategy(view, self.target) for strategy in self.strategies)))

    def _job(self, *, careful: bool, accumulate: bool) -> Job:
        work = sum(dense.size for dense in (*self.inputs, *self.outputs))
        return make_job(self.schedule(careful=careful, accumulate=accumulate), self.target, work)

    @cached_property
    def _quick(self) -> Job:
        return self._job(careful=False, accumulate=False)

    @cached_property
    def _careful(self) -> Job:
        return self._job(careful=True, accumulate=False)

    @cached_property
    def _adding(self) -> Job:
        return self._job(careful=True, accumulate=True)  # it cannot be run again

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        if not self.outputs[0].size:
            return
        if accumulate:
            self._adding(*inputs, *outputs)
        elif self._quick(*inputs, *outputs) == FOUND_NAN:
            self._careful(*inputs, *outputs)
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
