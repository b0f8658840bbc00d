"""Pooling and unpooling."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.chunked import any_lazy
from sash.errors import SashError
from sash.geometry.axes import Shape, Windows, over_border
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.jit.binding import lock
from sash.ops import lazy
from sash.ops.checks import (
    MOST_NUMBERED_TAPS,
    as_shape,
    as_shapes,
    require_differentiable,
    require_indices_fit,
    require_within_limits,
    supported,
    with_borders_in,
)
from sash.ops.operation import Gradients, Operation, Out, Pullback, blaming
from sash.problems import Array, DType, Pooling, Unpooling
from sash.programs.arrays import ArrayProgram
from sash.programs.factory import MOST_PROGRAMS
from sash.runtime.layout import ArrayForm
from sash.runtime.program import Program

if TYPE_CHECKING:
    from sash.explaining.explanation import Explanation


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
        program = _forward(self, x.shape, x.strides, x.dtype)
        if out is None and not accumulate:
            return program.result(x) if self.numbering is None else tuple(program.run(x))
        results = self._run_into(program, [x], out, accumulate)
        return results[0] if self.numbering is None else tuple(results)

    def _lazily(self, inputs: Sequence[Any], out: Out, accumulate: bool) -> Any:
        from sash.chunked.pooling import pool

        problem, (x,) = self.resolve(*inputs), lazy.operands(self, inputs, out, accumulate)
        with blaming(self):
            results = [*map(lazy.result, pool(problem, x))]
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
        saving, backward = _training(self, x.shape, x.strides, x.dtype, results)
        outputs, count = saving.run(x) if saving.outputs else [], results * (1 + (self.numbering is not None))
        saved = [*outputs[count:], x][: len(backward.inputs) - 1]  # The input comes last, if it is needed at all.
        return outputs[:count], Pullback(self, backward, saved, inputs=1)

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        with blaming(self):
            return as_shapes(given, (1,), "the input's shape")

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        with lock:
            from sash.explaining.explanation import of_pooling
            from sash.explaining.strategy import strategy
        problem = self.resolve_shape(shapes[0], np.dtype(np.float32))
        ceil_mode = bool(dict(self.call.arguments).get("ceil_mode"))
        return replace(of_pooling(str(self), problem, ceil_mode=ceil_mode), strategy=strategy(problem))

    def output_shape(self, shape: Sequence[int]) -> Shape:
        with blaming(self):
            return self._resolve(as_shape(shape), np.dtype(np.float32), same_type).output_shape

    def resolve(self, *inputs: Array) -> Pooling:
        (x,) = self._arrays(lazy.outlined(self, inputs), 1)
        return self.resolve_shape(x.shape, x.dtype)

    def resolve_shape(self, shape: Shape, dtype: DType) -> Pooling:
        with blaming(self):
            return self._resolve(shape, supported(dtype), self.result_type)

    def _resolve(self, shape: Shape, dtype: DType, result_type: Callable[[DType, int], DType]) -> Pooling:
        placed = self.place(shape)
        axes = tuple(sorted(placed))
        windows = with_borders_in(dtype, (placed[axis] for axis in axes))
        cells = prod(min(axis.kernel, over_border(axis).size) for axis in windows)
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
        program = _unpooling(problem, x.strides, indices.dtype, is_gradient=False)
        return self._run_into(program, [x, indices], out, accumulate)[0]

    def _lazily(self, inputs: Sequence[Any], out: Out, accumulate: bool) -> Any:
        from sash.chunked.unpooling import unpool

        problem, (x, indices) = self.resolve(*inputs), lazy.operands(self, inputs[:2], out, accumulate)
        return lazy.result(unpool(problem, x, indices, functools.partial(_require_inside, self, problem)))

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
        program = _unpooling(problem, x.strides, indices.dtype, is_gradient=True)
        return problem, arrays, Pullback(self, program, [indices], len(arrays))

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        with blaming(self):
            return as_shapes(given, (2,), "the shapes of the values and the indices")

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        with lock:
            from sash.explaining.explanation import of_unpooling
            from sash.explaining.strategy import strategy
        output_shape = self.output_shape(*shapes)
        problem = Unpooling(shapes[0], self.place(shapes[0], None)[0], output_shape, np.dtype(np.float32))
        return replace(of_unpooling(str(self), problem), strategy=strategy(problem))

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


# These remember which program a call's arguments resolve to. Planners and generators are most of sash, so they are
# imported when first needed, under the lock that keeps a fork out of that.


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _forward(op: Pool, shape: Shape, strides: Shape, dtype: DType) -> ArrayProgram[Program]:
    problem = op.resolve_shape(shape, dtype)
    with lock:
        from sash.pooling.planning import Options, order_for
        from sash.programs import pooling
    order = order_for(problem, strides, has_winners=op.numbering is not None)
    return ArrayProgram(pooling.forward, problem, Options(order), order)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _training(
    op: Pool, shape: Shape, strides: Shape, dtype: DType, wants_results: bool
) -> tuple[ArrayProgram[Program], ArrayProgram[Program]]:
    """The forward pass that saves what the gradient needs, and the gradient."""
    problem = op.resolve_shape(shape, dtype)
    with blaming(op):
        require_differentiable(problem.dtype)
        has_winners, taps = isinstance(op.reduction, Extremum), prod(axis.kernel for axis in problem.windows)
        if has_winners and taps > MOST_NUMBERED_TAPS:
            raise SashError(f"a window of {taps} cells is past the limit of 2**56 for a gradient. Shrink it.")
    with lock:
        from sash.pooling.planning import order_for
        from sash.pooling.view import WINNERS_MARGIN
        from sash.programs import pooling
    order = order_for(problem, strides, has_winners=has_winners)
    saving = ArrayProgram(pooling.saving, problem, order, wants_results)
    if has_winners:
        saving.outputs[-1] = ArrayForm(saving.program.outputs[-1], WINNERS_MARGIN)
    return saving, ArrayProgram(pooling.backward, problem, order)


def _unpooling(problem: Unpooling, strides: Shape, index: DType, *, is_gradient: bool) -> ArrayProgram[Program]:
    with lock:
        from sash.pooling.strategies.unpool import order_for
        from sash.programs import pooling
    return ArrayProgram(pooling.unpooling, problem, order_for(problem, strides), supported(index), is_gradient)


def _require_inside(op: Unpool, problem: Unpooling, indices: Array) -> None:
    sizes = tuple(problem.output_shape[axis] for axis in problem.axes)
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not op.lowest_index <= int(index) < prod(sizes):
            raise SashError(
                f"{op}: index {index} is outside the {prod(sizes)} cells of an output of size {sizes}. "
                "Give the size of the array that was pooled as the output's size."
            )
