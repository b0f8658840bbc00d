"""The gradient of a sum is a sum at stride 1, with the padding mirrored and zeros between the windows' gradients.

So a wide window costs as little backward as forward.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from sash.geometry.axes import Axis
from sash.geometry.policies import Total
from sash.jit.target import Target
from sash.plans.layout import Dense, Order
from sash.plans.plan import Plan
from sash.plans.pooling.forward import PoolingPlan
from sash.plans.pooling.view import extents_of, needs_float64, overlap
from sash.problems import Array, Pooling


class MirroredPlan(Plan):
    def __init__(self, problem: Pooling, order: Order, target: Target) -> None:
        assert isinstance(problem.reduction, Total)
        self.inputs = [Dense.ordered(problem.output_shape, problem.result_dtype, order)]
        self.outputs = [Dense.ordered(problem.shape, problem.dtype, order)]
        self._total, pairs = problem.reduction, zip(problem.axes, problem.windows, strict=True)
        self._axes = {number: axis for number, axis in pairs if isinstance(axis, Axis)}
        self._uniform = all(axis.counted is None for axis in extents_of(problem, order)[1])
        windows = {number: _mirrored(axis) for number, axis in self._axes.items()}
        shape = tuple(windows[number].size if number in windows else size for number, size in enumerate(problem.shape))
        dtype = (
            problem.result_dtype if self._uniform else np.dtype(np.float64 if needs_float64(problem) else np.float32)
        )
        count = prod(axis.kernel for axis in problem.windows) if self._total.counted and self._uniform else 1
        sums = Total(divisor=self._total.divisor * count)
        mirrored = Pooling(shape, problem.axes, tuple(windows.values()), sums, None, dtype, problem.dtype)
        self._sums = PoolingPlan(mirrored, order, target)

    @staticmethod
    def suits(problem: Pooling) -> bool:
        axes = [axis for axis in problem.windows if isinstance(axis, Axis) and axis.left < axis.span and axis.outputs]
        axes = [axis for axis in axes if axis.stride <= axis.size]  # else the zeros between would dwarf the input
        sharing = prod(min(overlap(axis), axis.outputs) for axis in axes)
        return len(axes) == len(problem.windows) and isinstance(problem.reduction, Total) and sharing > 16

    def _counts(self, axis: Axis) -> Array:
        starts = np.arange(axis.outputs) * axis.stride - axis.left
        edges = self._total.counted_range(axis)
        low, high = (np.clip(-((starts - edge) // axis.dilation), 0, axis.kernel) for edge in edges)
        return np.array(np.maximum(high - low, 1), self._sums.inputs[0].dtype)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array], accumulate: bool) -> None:
        (grad,), strided = inputs, inputs[0].shape != self._sums.inputs[0].shape
        if strided or not self._uniform:
            inputs = [self._sums.inputs[0].new()]
            if strided:
                inputs[0][...] = 0
            steps = [self._axes[number].stride if number in self._axes else 1 for number in range(grad.ndim)]
            shares = inputs[0][tuple(slice(None, None, step) for step in steps)]
            shares[...] = grad
            for number, axis in () if self._uniform else self._axes.items():
                shares /= self._counts(axis).reshape(-1, *[1] * (grad.ndim - 1 - number))
        self._sums.fill(inputs, outputs, accumulate)


def _mirrored(axis: Axis) -> Axis:
    size = (axis.outputs - 1) * axis.stride + 1
    return Axis(size, axis.kernel, 1, axis.dilation, axis.span - 1 - axis.left, axis.size + axis.left - size)
