"""The plan of an unpooling."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from sash.geometry.axes import Shape
from sash.jit.target import Target
from sash.jit.types import Type
from sash.kernels.pooling.unpool import Unpool
from sash.kernels.schedule import Late
from sash.plans.layout import Dense, memory_order
from sash.plans.plan import Plan, make_job
from sash.plans.pooling.schedules import balanced
from sash.problems import Array, DType, Unpooling
from sash.runtime.job import Job
from sash.runtime.memory import CACHE_LINE


class UnpoolingPlan(Plan):
    def __init__(self, problem: Unpooling, strides: Shape, index_dtype: DType, target: Target) -> None:
        self.problem, self.target = problem, target
        order = memory_order(problem.shape, strides, problem.axes)
        first = min(order.index(axis) for axis in problem.axes)
        if order[first : first + len(problem.axes)] != problem.axes:  # an index must be one offset in memory
            others = tuple(axis for axis in range(len(order)) if axis not in problem.axes)
            order, first = others + problem.axes, len(others)
        self._outer = prod(problem.shape[axis] for axis in order[:first])
        self._inner = prod(problem.shape[axis] for axis in order[first + len(problem.axes) :])
        self.inputs = [Dense.ordered(problem.shape, dtype, order) for dtype in (problem.dtype, index_dtype)]
        self.outputs = [Dense.ordered(problem.output_shape, problem.dtype, order)]

    @cached_property
    def _job(self) -> Job:
        problem, element = self.problem, Type("uint", self.problem.dtype.itemsize * 8)
        cells, places = (prod(shape[axis] for axis in problem.axes) for shape in (problem.shape, problem.output_shape))
        inner, line = self._inner, CACHE_LINE // element.bytes
        channels = balanced(inner, max(inner * self._outer // 4, 2 * line), line)
        size = Late if inner > 1 else int
        sizes = Late(self._outer), Late(cells), Late(places), size(inner), size(channels)
        work = sum(dense.size for dense in (*self.inputs, *self.outputs))
        return make_job(Unpool(element, Type.of(self.inputs[1].dtype), *sizes), self.target, work)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        if not self.outputs[0].size:
            return
        result = self.outputs[0].new() if accumulate else outputs[0]  # of values with one index, only the last counts
        self._job(*inputs, result)
        if accumulate:
            np.add(outputs[0], result, out=outputs[0])
