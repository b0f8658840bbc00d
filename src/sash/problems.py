"""An operation resolved for particular inputs: all that the reference or a planner needs to know."""

import functools
from dataclasses import dataclass
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sash.epilogue import PLAIN, Epilogue
from sash.geometry.axes import Axis, Shape, Windows, windowed_shape
from sash.geometry.policies import Extremum, Numbering, Reduction, Total

Array = NDArray[Any]
DType = np.dtype[Any]


@dataclass(frozen=True, slots=True)
class Pooling:
    shape: Shape
    axes: tuple[int, ...]  # ascending
    windows: tuple[Windows, ...]  # one for each of `axes`
    reduction: Reduction
    numbering: Numbering | None  # None: no indices
    dtype: DType
    result_dtype: DType
    epilogue: Epilogue = PLAIN  # One that changes values needs a float input.
    channel_axis: int = 1  # The epilogue's bias, scale and slopes lie along it. It is not pooled.

    @property
    def output_shape(self) -> Shape:
        return windowed_shape(self.shape, self.axes, self.windows)

    @property
    def stays_integer(self) -> bool:
        """Whether the result is reached by integer arithmetic alone."""
        total = self.reduction
        whole = not isinstance(total, Total) or total.truncate or total.counted is None
        return whole and not is_float(self.result_dtype)


@dataclass(frozen=True, slots=True)
class Unpooling:
    """Each value goes to the cell that its index names. Of several with one index, the last stays."""

    shape: Shape
    axes: tuple[int, ...]  # those that the indices count in, ascending
    output_shape: Shape
    dtype: DType
    epilogue: Epilogue = PLAIN  # It may accumulate, and do nothing else.


@dataclass(frozen=True, slots=True)
class Correlation:
    """Each window's cells are summed, times one kernel. Empty padding counts as zeros."""

    shape: Shape
    axes: tuple[int, ...]  # They are in the order of the kernel's.
    windows: tuple[Axis, ...]
    dtype: DType
    result_dtype: DType

    @property
    def output_shape(self) -> Shape:
        return windowed_shape(self.shape, self.axes, self.windows)


def largest_whole_sum(source: DType, kernel: Array, result: DType) -> float | None:
    """The worst case of a correlation. It is None if any of the three types is a float."""
    if any(map(is_float, (source, kernel.dtype, result))):
        return None
    return largest_magnitude(source) * max(float(np.abs(kernel.astype(np.float64)).sum()), 1)


def largest_magnitude(dtype: DType) -> int:
    """That of an integer or a bool."""
    return 1 if dtype.kind == "b" else max(np.iinfo(dtype).max, -np.iinfo(dtype).min)


@functools.cache
def is_float(dtype: DType) -> bool:
    """NumPy has no bfloat16 of its own, so that one (from ml_dtypes) is known by name."""
    return dtype.kind == "f" or dtype.name == "bfloat16"


def arithmetic_dtype(*dtypes: DType) -> DType:
    """The type in which floats of these types are computed with. There is no arithmetic in 16 bits."""
    return np.dtype(np.float64 if any(is_float(dtype) and dtype.itemsize == 8 for dtype in dtypes) else np.float32)


def starting_value(extremum: Extremum, dtype: DType) -> float:
    """What a window with no winner gives."""
    if dtype.kind == "b":
        return not extremum.largest
    if not is_float(dtype):
        return np.iinfo(dtype).min if extremum.largest else np.iinfo(dtype).max
    if extremum.skip_nan:
        return np.nan
    if extremum.floor is None:
        return -np.inf if extremum.largest else np.inf
    if dtype.name == "bfloat16":
        return -(2 - 2**-7) * 2.0**127
    return float(np.finfo(np.float32 if extremum.floor == "float32" and dtype.itemsize > 4 else dtype).min)


LARGEST_EXACT_FLOAT32 = 2**24  # Every whole number up to it is a float32.


def largest_product(weights: DType) -> int:
    """Less its zero point, a byte lies within 255 of zero. So do weights of 16 bits."""
    return 255 * (128 if weights.itemsize == 1 else 255)


class ConvolutionTypes(NamedTuple):
    source: DType
    weights: DType
    accumulator: DType  # Products are summed in it.
    destination: DType
    rounds_to_bfloat16: bool = False  # Both factors may be rounded to that, where it is faster.

    @staticmethod
    @functools.cache
    def uniform(dtype: DType) -> "ConvolutionTypes":
        """All arrays have one type."""
        accumulator = arithmetic_dtype(dtype) if is_float(dtype) else dtype
        return ConvolutionTypes(dtype, dtype, accumulator, dtype, dtype.name == "bfloat16")

    @property
    def has_zero_point(self) -> bool:
        """Bytes stand for themselves less the operand "zero_point", an int32. The weights have had theirs taken off."""
        return self.source.itemsize == 1


@dataclass(frozen=True, slots=True)
class Convolution:
    """Described as the forward convolution from an image to features. Transposed, it runs from features to image.

    The image is (batch, groups * channels, *sizes), the features are (batch, groups * filters, *outputs), and the
    weights are (groups, filters, channels, *kernel).

    A border is made of the image's cells. Transposed, what falls on the border is therefore added to those cells.
    """

    batch: int
    groups: int
    channels: int  # of one group
    filters: int  # of one group
    windows: tuple[Axis, ...]  # `size` is the image's and `outputs` the features'
    transposed: bool
    types: ConvolutionTypes
    epilogue: Epilogue = PLAIN

    @property
    def dtype(self) -> DType:
        """The input's type, as in the other problems."""
        return self.types.source

    @property
    def image_shape(self) -> Shape:
        return (self.batch, self.groups * self.channels, *[axis.size for axis in self.windows])

    @property
    def features_shape(self) -> Shape:
        return (self.batch, self.groups * self.filters, *[axis.outputs for axis in self.windows])

    @property
    def weight_shape(self) -> Shape:
        return (self.groups, self.filters, self.channels, *[axis.kernel for axis in self.windows])

    @property
    def terms(self) -> int:
        """The most products in one sum. Transposed, an output has only the taps of its own phase."""
        if not self.transposed:
            return self.channels * prod([axis.kernel for axis in self.windows])
        periods = [axis.stride // gcd(axis.stride, axis.dilation) for axis in self.windows]
        return self.filters * prod([-(-axis.kernel // own) for axis, own in zip(self.windows, periods, strict=True)])

    @property
    def largest_sum(self) -> int:
        """No sum of bytes can be larger."""
        return self.terms * largest_product(self.types.weights)

    @property
    def input_shape(self) -> Shape:
        return self.features_shape if self.transposed else self.image_shape

    @property
    def output_shape(self) -> Shape:
        return self.image_shape if self.transposed else self.features_shape


Problem = Pooling | Unpooling | Convolution | Correlation


def result_bytes(problem: Problem) -> int:
    """The size of the result, with its indices if it has any."""
    itemsize = (problem.result_dtype if isinstance(problem, Pooling | Correlation) else problem.dtype).itemsize
    if isinstance(problem, Pooling) and problem.numbering:
        itemsize += np.dtype(problem.numbering.dtype).itemsize
    return prod(problem.output_shape) * itemsize
