"""Pooling and unpooling."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.chunked import any_lazy
from sash.errors import SashError
from sash.geometry.axes import Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.jit.binding import lock
from sash.jit.target import current_target
from sash.ops import lazy
from sash.ops.checks import (
    MOST_NUMBERED_TAPS,
    as_shape,
    require_differentiable,
    require_indices_fit,
    require_within_limits,
    supported,
)
from sash.ops.operation import MOST_PLANS, Gradients, Operation, Out, Pullback, blaming
from sash.problems import Array, DType, Pooling, Unpooling

if TYPE_CHECKING:
    from sash.plans.plan import Plan
    from sash.plans.pooling.backward import GradientPlan
    from sash.plans.pooling.forward import PoolingPlan


def same_type(dtype: DType, cells: int) -> DType:
    return dtype


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Operation):
    """Reduces each window to one value."""

    place: Callable[[Shape], Mapping[int, Windows]]  # the windows of each pooled axis, or the dialect's refusal
    reduction: Reduction
    numbering: Numbering | None = None
    result_type: Callable[[DType, int], DType] = same_type  # of the input's type and the most cells in a window

    def __call__(self, x: ArrayLike, /, *others: ArrayLike, out: Out = None, accumulate: bool = False) -> Any:
        """The pooled array, or a tuple of it and the indices. The result's axes lie in memory as the input's do."""
        if type(x) is not np.ndarray or others:
            if any_lazy((x, *others)):
                return self._lazily((x, *others), out, accumulate)
            x = self._arrays((x, *others), 1)[0]
        plan = _pooling_plan(self, x.shape, x.strides, x.dtype)
        if out is None and not accumulate:
            return plan.values(x) if self.numbering is None else tuple(plan.run(x))
        results = self._run_into(plan, [x], out, accumulate)
        return results[0] if self.numbering is None else tuple(results)

    def _lazily(self, inputs: Sequence[Any], out: Out, accumulate: bool) -> Any:
        from sash.chunked.pooling import pool

        problem, (x,) = self.resolve(*inputs), lazy.operands(self, inputs, out, accumulate)
        with blaming(self):
            results = pool(problem, x)
        return results[0] if self.numbering is None else tuple(results)

    def vjp(self, *inputs: ArrayLike) -> tuple[Any, Pullback]:
        """The result, and a function from its gradient to the input's."""
        results, pullback = self._linearise(inputs, results=True)
        return results[0] if self.numbering is None else tuple(results), pullback

    def backward(self, grad: ArrayLike, /, *inputs: ArrayLike, out: Out = None, accumulate: bool = False) -> Gradients:
        """The input's gradient, in a tuple of one. A maximum or a norm is computed again: `vjp` saves that."""
        lazy.refuse(self, [grad], "a gradient")
        return self._linearise(inputs, results=False)[1](grad, out=out, accumulate=accumulate)

    def _linearise(self, inputs: Sequence[ArrayLike], *, results: bool) -> tuple[list[Array], Pullback]:
        if len(inputs) == 1 and type(inputs[0]) is np.ndarray:
            x = inputs[0]
        else:
            lazy.refuse(self, inputs, "a gradient")
            (x,) = self._arrays(inputs, 1)
        plan = _gradient_plan(self, x.shape, x.strides, x.dtype)
        outputs, saved = plan.forward(x, results=results)
        return outputs, Pullback(self, plan, saved, inputs=1)

    def output_shape(self, shape: Sequence[int]) -> Shape:
        with blaming(self):
            return self._resolve(as_shape(shape), np.dtype(np.float32), same_type).output_shape

    def resolve(self, *inputs: Array) -> Pooling:
        (x,) = self._arrays(lazy.outlined(self, inputs), 1)
        with blaming(self):
            return self._resolve(x.shape, supported(x.dtype), self.result_type)

    def _resolve(self, shape: Shape, dtype: DType, result_type: Callable[[DType, int], DType]) -> Pooling:
        placed = self.place(shape)
        axes = tuple(sorted(placed))
        windows = tuple(placed[axis] for axis in axes)
        cells = prod(min(axis.kernel, axis.size) for axis in windows)
        problem = Pooling(shape, axes, windows, self.reduction, self.numbering, dtype, result_type(dtype, cells))
        require_within_limits(windows, problem.output_shape)
        require_indices_fit(problem)
        return problem


@dataclass(frozen=True, eq=False, repr=False)
class Unpool(Operation):
    """Puts each value where its index says, in an array of zeros."""

    # From the values' shape, and the output's if a third input gives it: the axes that indices count in, and the
    # output's shape.
    place: Callable[[Shape, Shape | None], tuple[tuple[int, ...], Shape]]
    takes_shape: bool = False
    lowest_index: int = 0  # -1 lets the index of a window with no winner pass; its value goes nowhere

    def __call__(self, *inputs: ArrayLike, out: Out = None, accumulate: bool = False) -> Array:
        """Takes the values and their indices; in ONNX, also the output's shape."""
        if any_lazy(inputs):
            return cast(Array, self._lazily(inputs, out, accumulate))
        arrays = self._arrays(inputs, 2, 2 + self.takes_shape)
        return self._run(self.resolve(*arrays), arrays, out, accumulate)

    def _run(self, problem: Unpooling, arrays: Sequence[Array], out: Out, accumulate: bool) -> Array:
        x, indices = arrays[:2]
        plan = _unpooling_plan(problem, x.strides, indices.dtype, gradient=False)
        return self._run_into(plan, [x, indices], out, accumulate)[0]

    def _lazily(self, inputs: Sequence[Any], out: Out, accumulate: bool) -> Any:
        from sash.chunked.unpooling import unpool

        problem, (x, indices) = self.resolve(*inputs), lazy.operands(self, inputs[:2], out, accumulate)
        return unpool(problem, x, indices, functools.partial(_require_inside, self, problem))

    def vjp(self, *inputs: ArrayLike) -> tuple[Array, Pullback]:
        """The result, and a function from its gradient to the inputs'. It keeps the indices."""
        problem, arrays, pullback = self._linearise(inputs)
        return self._run(problem, arrays, None, False), pullback

    def backward(self, grad: ArrayLike, /, *inputs: ArrayLike, out: Out = None, accumulate: bool = False) -> Gradients:
        """The gradient of the values, then None for each other input."""
        lazy.refuse(self, [grad], "a gradient")
        return self._linearise(inputs)[2](grad, out=out, accumulate=accumulate)

    def _linearise(self, inputs: Sequence[ArrayLike]) -> tuple[Unpooling, list[Array], Pullback]:
        lazy.refuse(self, inputs, "a gradient")
        arrays = self._arrays(inputs, 2, 2 + self.takes_shape)
        problem, (x, indices) = self.resolve(*arrays), arrays[:2]
        with blaming(self):
            require_differentiable(problem.dtype)
        plan = _unpooling_plan(problem, x.strides, indices.dtype, gradient=True)
        return problem, arrays, Pullback(self, plan, [indices], len(arrays))

    def output_shape(self, shape: Sequence[int], indices_shape: Sequence[int]) -> Shape:
        with blaming(self):
            return self._resolve(as_shape(shape), as_shape(indices_shape), None, np.dtype(np.float32)).output_shape

    def resolve(self, *inputs: Array) -> Unpooling:
        """The indices in a Dask array are checked later, by the tasks that read them."""
        x, indices, *shape = self._arrays(lazy.outlined(self, inputs), 2, 2 + self.takes_shape)
        lazy.refuse(self, inputs[2:], "the output's shape")
        with blaming(self):
            requested = as_shape(shape[0].tolist()) if shape else None
            problem = self._resolve(x.shape, indices.shape, requested, supported(x.dtype))
            if indices.dtype.kind not in "iu":
                raise SashError(f"indices must be integers, not {indices.dtype}. Pass those that max pooling returned.")
        if not any_lazy(inputs[1:2]):
            _require_inside(self, problem, indices)
        return problem

    def _resolve(self, shape: Shape, indices_shape: Shape, requested: Shape | None, dtype: DType) -> Unpooling:
        if shape != indices_shape:
            raise SashError(f"the values have shape {shape} and the indices {indices_shape}. Give one index a value.")
        axes, output_shape = self.place(shape, requested)
        require_within_limits((), output_shape)
        return Unpooling(shape, axes, output_shape, dtype)


# Planners and generators are most of sash, so they are imported when first needed. The lock keeps a fork out of that.


@functools.lru_cache(maxsize=MOST_PLANS)
def _pooling_plan(op: Pool, shape: Shape, strides: Shape, dtype: DType) -> "PoolingPlan":
    with blaming(op):
        problem = op._resolve(shape, supported(dtype), op.result_type)
    return _forward(problem, strides, has_winners=op.numbering is not None)


def _forward(problem: Pooling, strides: Shape, *, has_winners: bool) -> "PoolingPlan":
    with lock:
        from sash.plans.pooling.forward import PoolingPlan, order_for
    return PoolingPlan(problem, order_for(problem, strides, has_winners=has_winners), current_target())


@functools.lru_cache(maxsize=MOST_PLANS)
def _gradient_plan(op: Pool, shape: Shape, strides: Shape, dtype: DType) -> "GradientPlan":
    with blaming(op):
        problem = op._resolve(shape, supported(dtype), op.result_type)
        require_differentiable(problem.dtype)
        has_winners, taps = isinstance(op.reduction, Extremum), prod(axis.kernel for axis in problem.windows)
        if has_winners and taps > MOST_NUMBERED_TAPS:
            raise SashError(f"a window of {taps} cells is past the limit of 2**56 for a gradient. Shrink it.")
    with lock:
        from sash.plans.pooling.backward import GradientPlan
    return GradientPlan(_forward(problem, strides, has_winners=has_winners))


@functools.lru_cache(maxsize=MOST_PLANS)
def _unpooling_plan(problem: Unpooling, strides: Shape, index: DType, *, gradient: bool) -> "Plan":
    with lock:
        from sash.plans.pooling.unpool import UnpoolingGradientPlan, UnpoolingPlan
    return (UnpoolingGradientPlan if gradient else UnpoolingPlan)(problem, strides, supported(index), current_target())


def _require_inside(op: Unpool, problem: Unpooling, indices: Array) -> None:
    sizes = tuple(problem.output_shape[axis] for axis in problem.axes)
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not op.lowest_index <= int(index) < prod(sizes):
            raise SashError(
                f"{op}: index {index} is outside the {prod(sizes)} cells of an output of size {sizes}. "
                "Give the size of the array that was pooled as the output's size."
            )
