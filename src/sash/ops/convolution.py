"""Convolution and transposed convolution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape
from sash.ops.checks import as_shape, require_within_limits, supported
from sash.ops.operation import Operation, blaming
from sash.ops.weights import Bank, WeightLayout
from sash.problems import Array, Convolution, DType, is_float

# From the input's shape and the kernel: the windows over the image, or the dialect's refusal.
Place = Callable[[Shape, Shape], tuple[Axis, ...]]


def accept(bank: Bank, has_bias: bool) -> None:
    """For dialects whose arguments repeat nothing that the weights say."""


@dataclass(frozen=True, eq=False, repr=False)
class Convolve(Operation):
    """Sums each window's cells, times the weights, over the channels of a group; or the transpose of that."""

    place: Place
    weights: WeightLayout
    transposed: bool = False
    channels_last: bool = False
    rank: int | None = None  # of the kernel; None where the weight decides
    agree: Callable[[Bank, bool], None] = accept  # refuses weights, or a bias, that contradict the arguments

    def output_shape(
        self, x_shape: Sequence[int], weight_shape: Sequence[int], bias_shape: Sequence[int] | None = None
    ) -> Shape:
        with blaming(self):
            shapes = as_shape(x_shape), as_shape(weight_shape), None if bias_shape is None else as_shape(bias_shape)
        return self._arranged(self.resolve_shapes(*shapes, np.dtype(np.float32)).output_shape, len(x_shape))

    def resolve(
        self,
        x: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        *others: ArrayLike,
    ) -> Convolution:
        x, weight, *rest = self._arrays([value for value in (x, weight, bias, *others) if value is not None], 2, 3)
        dtype = self.common_type(x.dtype, weight.dtype, rest[0].dtype if rest else None)
        return self.resolve_shapes(x.shape, weight.shape, rest[0].shape if rest else None, dtype)

    def common_type(self, x: DType, weight: DType, bias: DType | None) -> DType:
        """The one float type of all inputs, in this machine's byte order."""
        with blaming(self):
            dtype = _floating(x)
            for name, other in (("weight", weight), ("bias", bias)):
                if other is not None and other.name != dtype.name:
                    raise SashError(f"the input is {dtype}, but the {name} is {other}. Pass {name}.astype('{dtype}').")
            return dtype

    def resolve_shapes(
        self, x_shape: Shape, weight_shape: Shape, bias_shape: Shape | None, dtype: DType
    ) -> Convolution:
        self.check_weights(weight_shape, bias_shape)
        with blaming(self):
            windows = self.place(x_shape, self.weights.read(weight_shape, None).kernel)
            batch = x_shape[0] if len(x_shape) == len(windows) + 2 else 1
            given = x_shape[-1 if self.channels_last else -1 - len(windows)]
            bank = self.weights.read(weight_shape, given)
            problem = Convolution(
                batch,
                bank.groups,
                bank.channels,
                bank.filters,
                windows,
                self.transposed,
                bias_shape is not None,
                _floating(dtype),
            )
            if given != (taken := problem.input_shape[1]):
                grouping = f" with {self.weights.grouping(bank)}" if bank.groups > 1 else ""
                raise SashError(
                    f"the input, of shape {x_shape}, has {given} channels, but a weight of shape {weight_shape}"
                    f"{grouping} takes {taken}. Pass an input with {taken}, or a weight for {given}."
                )
            require_within_limits(windows, problem.output_shape)
            return problem

    def check_weights(self, weight_shape: Shape, bias_shape: Shape | None) -> None:
        """Refuse weights that would suit no input."""
        with blaming(self):
            bank = self.weights.read(weight_shape, None)
            self.agree(bank, bias_shape is not None)
            outputs = bank.outputs(self.transposed)
            if bias_shape not in (None, (outputs,)):
                raise SashError(
                    f"the bias has shape {bias_shape}, but a weight of shape {weight_shape} gives {outputs} channels. "
                    f"Pass a bias of shape {(outputs,)}."
                )

    def to_canonical(self, array: Array, problem: Convolution | None = None) -> Array:
        """A view of an input, output or gradient as (batch, channels, *spatial).

        Where the weight decides the rank, only `problem` can tell that an array has no batch.
        """
        if self.channels_last:
            return array.transpose(0, -1, *range(1, array.ndim - 1))
        rank = self.rank if problem is None else len(problem.windows)
        return array[np.newaxis] if array.ndim - 1 == rank else array

    def from_canonical(self, array: Array, ndim: int) -> Array:
        """The view that undoes `to_canonical` for an input of `ndim` axes."""
        if self.channels_last:
            return array.transpose(0, *range(2, ndim), 1)
        return array if array.ndim == ndim else array[0]

    def canonical_weight(self, weight: Array, problem: Convolution) -> Array:
        """A view as (groups, filters, channels, *kernel), writable if the weight is."""
        return self.weights.view(weight, problem)

    def _arranged(self, shape: Shape, ndim: int) -> Shape:
        """What `from_canonical` does to a shape."""
        return (shape[0], *shape[2:], shape[1]) if self.channels_last else shape[-ndim:]


def _floating(dtype: DType) -> DType:
    if not is_float(dtype) or dtype.itemsize > 8:
        raise SashError(
            f"the input is {dtype}, but convolution takes float16, bfloat16, float32 or float64. "
            "Convert every array, as in x.astype('float32')."
        )
    return supported(dtype)
