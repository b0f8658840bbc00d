"""The plan of an unpooling."""

from collections.abc import Sequence
from math import prod

import numpy as np

from sash.geometry.axes import Shape
from sash.jit.target import Target
from sash.jit.types import Type
from sash.kernels.pooling.unpool import Unpool, UnpoolGradient
from sash.kernels.schedule import Late, Schedule
from sash.plans.layout import Dense, memory_order
from sash.plans.plan import KernelPlan
from sash.plans.sizes import balanced
from sash.problems import Array, DType, Unpooling
from sash.runtime.memory import CACHE_LINE


class UnpoolingPlan(KernelPlan):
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

    def _sizes(self) -> tuple[Type, Type, int, int, int, int, int]:
        problem, inner, element = self.problem, self._inner, Type.of(self.problem.dtype)
        cells, places = (prod(shape[axis] for axis in problem.axes) for shape in (problem.shape, problem.output_shape))
        line, size = CACHE_LINE // element.bytes, Late if inner > 1 else int
        channels = size(balanced(inner, max(inner * self._outer // 4, 2 * line), line))
        return (
            element,
            Type.of(self.inputs[1].dtype),
            Late(self._outer),
            Late(cells),
            Late(places),
            size(inner),
            channels,
        )

    def schedule(self, *, accumulate: bool = False) -> Schedule:
        return Unpool(*self._sizes())

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        if not self.outputs[0].size:
            return
        result = self.outputs[0].new() if accumulate else outputs[0]  # of values with one index, only the last counts
        self.job()(*inputs, result)
        if accumulate:
            np.add(outputs[0], result, out=outputs[0])


class UnpoolingGradientPlan(UnpoolingPlan):
    """Takes the output's gradient and the indices."""

    def __init__(self, problem: Unpooling, strides: Shape, index_dtype: DType, target: Target) -> None:
        super().__init__(problem, strides, index_dtype, target)
        self.inputs, self.outputs = [self.outputs[0], self.inputs[1]], [self.inputs[0]]

    def schedule(self, *, accumulate: bool = False) -> Schedule:
        return UnpoolGradient(*self._sizes(), accumulate)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        if self.outputs[0].size:
            self.job(accumulate=accumulate)(outputs[0], inputs[1], inputs[0])
