"""The correlation of any array with one kernel."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.chunked import any_lazy
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, windowed_shape
from sash.jit.binding import lock
from sash.ops import lazy
from sash.ops.checks import (
    as_array,
    as_gradient,
    as_shapes,
    require_differentiable,
    require_within_limits,
    supported,
    with_borders_in,
)
from sash.ops.convolution import Convolve
from sash.ops.operation import Gradients, Operation, Out, blaming
from sash.ops.weights import KernelLast
from sash.problems import Array, Correlation, DType, is_float, largest_whole_sum
from sash.programs.arrays import ArrayProgram
from sash.runtime.program import Program

if TYPE_CHECKING:
    from sash.explaining.explanation import Explanation

_LARGEST_REMEMBERED_KERNEL = 2**16  # bytes


@dataclass(frozen=True, eq=False, repr=False)
class Correlate(Operation):
    """Sums each window's cells times the kernel. The array's other axes are kept apart."""

    place: Callable[[Shape, Shape], Mapping[int, Axis]]  # This gives the windows, in the order of the kernel's axes.
    result_type: Callable[[DType, DType], DType]  # It takes the input's type and the kernel's.

    def __call__(self, *inputs: ArrayLike, out: Out = None, accumulate: bool = False) -> Array:
        """Takes the input and the kernel. The result's axes lie in memory as the input's do."""
        arrays: Sequence[Any] = inputs
        if len(inputs) != 2 or type(inputs[0]) is not np.ndarray or type(inputs[1]) is not np.ndarray:
            with blaming(self):
                arrays = [*inputs[:1], *(as_array(own, "the kernel") for own in inputs[1:])]
            if any_lazy(arrays):
                return cast(Array, self._lazily(arrays, out, accumulate))
            arrays = self._arrays(arrays, 2)
        x, kernel = arrays
        prepare = _remembered if kernel.nbytes <= _LARGEST_REMEMBERED_KERNEL else _program_and_weights
        program, weights = prepare(self, x.shape, x.strides, x.dtype, kernel.shape, kernel.dtype, kernel.tobytes())
        if out is None and not accumulate:
            return program.result(x, weights)
        if not accumulate:
            return self._run_into(program, [x, weights], out, False)[0]
        return self._delivered([program.result(x, weights)], out, accumulate)[0]

    def _lazily(self, inputs: Sequence[Any], out: Out, accumulate: bool) -> Any:
        from sash.chunked.correlation import correlate

        problem, (x,) = self.resolve(*inputs), lazy.operands(self, inputs[:1], out, accumulate)
        return lazy.result(correlate(problem, x, np.array(inputs[1])))

    def vjp(self, *inputs: ArrayLike) -> tuple[Array, Callable[..., Gradients]]:
        """The result, and a function from its gradient to those of the input and the kernel."""
        lazy.refuse(self, inputs, "a gradient")
        return self(*inputs), lambda grad, /, **options: self.backward(grad, *inputs, **options)

    def backward(self, grad: ArrayLike, /, *inputs: ArrayLike, out: Out = None, accumulate: bool = False) -> Gradients:
        """The gradients of the input and the kernel, which are those of a convolution with one channel."""
        lazy.refuse(self, [grad, *inputs], "a gradient")
        x, kernel = self._arrays(inputs, 2)
        problem, last = self.resolve(x, kernel), range(-kernel.ndim, 0)
        with blaming(self):
            require_differentiable(x.dtype)
            grad = as_gradient(grad, problem.output_shape, problem.result_dtype)
            if kernel.ndim > 3:
                raise SashError(f"a gradient takes a kernel of up to 3 axes, not {kernel.ndim}.")
        image, grad = (np.moveaxis(array, problem.axes, last) for array in (x, grad))
        planes = [own.reshape(-1, 1, *own.shape[-kernel.ndim :]).astype(x.dtype, copy=False) for own in (grad, image)]
        convolution = _as_convolution(problem.windows)
        of_planes, of_kernel = cast(Any, convolution.backward(*planes, kernel.astype(x.dtype)[None, None]))
        of_kernel = of_kernel[0, 0].astype(kernel.dtype if is_float(kernel.dtype) else x.dtype)
        of_input = np.moveaxis(of_planes.reshape(image.shape), last, problem.axes)
        return tuple(self._delivered([of_input, of_kernel], out, accumulate))

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        with blaming(self):
            return as_shapes(given, (2,), "the shapes of the input and the kernel")

    def output_shape(self, *shapes: Sequence[int]) -> Shape:
        shape, kernel = self.checked_shapes(shapes)
        placed = self._placed(shape, kernel)
        return windowed_shape(shape, placed, placed.values())

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        with lock:
            from sash.explaining.explanation import of_correlation
        return of_correlation(str(self), shapes, self._placed(*shapes))

    def resolve(self, *inputs: Array) -> Correlation:
        x, kernel = self._arrays(lazy.outlined(self, inputs), 2)
        return self._resolve(x.shape, x.dtype, kernel)

    def _resolve(self, shape: Shape, dtype: DType, kernel: Array) -> Correlation:
        placed = self._placed(shape, kernel.shape)
        with blaming(self):
            dtype, result = supported(dtype), self.result_type(supported(dtype), supported(kernel.dtype))
            windows = with_borders_in(dtype, placed.values())
            if dtype.itemsize < 8 and (worst := largest_whole_sum(dtype, kernel, result) or 0) >= 2**63:
                raise SashError(f"sums could reach {worst:.3g}, and overflow int64. Pass dtype='float64'.")
        return Correlation(shape, tuple(placed), windows, dtype, result)

    def _placed(self, shape: Shape, kernel: Shape) -> Mapping[int, Axis]:
        with blaming(self):
            placed = self.place(shape, kernel)
            require_within_limits([*placed.values()], windowed_shape(shape, placed, placed.values()))
        return placed


@functools.lru_cache(maxsize=64)
def _as_convolution(windows: tuple[Axis, ...]) -> Convolve:
    return Convolve(lambda shape, kernel: windows, KernelLast(None, "groups", 1))


def _program_and_weights(
    op: Correlate, shape: Shape, strides: Shape, dtype: DType, sizes: Shape, kernel_type: DType, values: bytes
) -> tuple[ArrayProgram[Program], Array]:
    with lock:
        from sash.programs.correlation import for_arrays
    with blaming(op):
        supported(kernel_type)
    kernel = np.frombuffer(values, kernel_type).reshape(sizes)
    return for_arrays(op._resolve(shape, dtype, kernel), strides, kernel)


# Looking a kernel over takes longer than filtering a small image with it.
_remembered = functools.lru_cache(maxsize=256)(_program_and_weights)
