"""The operations behind the plain functions. `sash.functional` documents the arguments."""

from collections.abc import Mapping
from math import inf

from numpy.typing import DTypeLike

from sash.dialects._arguments import Ints, OutputSize, Padding, flag, nonzero, per_axis, refusal, sizes, spread, wholes
from sash.dialects._placing import Place, resized, shared_out
from sash.dialects.plain._axes import count_of, pooled_axes, window_for
from sash.dialects.plain._borders import BorderArgument, read_border
from sash.dialects.plain._types import mean_type, sum_type
from sash.errors import SashError
from sash.geometry.axes import Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool, Unpool


@operation
def max_pool(
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Ints | None = None,
    skip_nan: bool = False,
    return_indices: bool = False,
) -> Pool:
    """The largest cell of each window."""
    return _extremum(
        _sliding(window, stride, padding, dilation, ceil_mode, border, axes), True, skip_nan, return_indices
    )


@operation
def min_pool(
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Ints | None = None,
    skip_nan: bool = False,
    return_indices: bool = False,
) -> Pool:
    """The smallest cell of each window."""
    return _extremum(
        _sliding(window, stride, padding, dilation, ceil_mode, border, axes), False, skip_nan, return_indices
    )


@operation
def avg_pool(
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Ints | None = None,
    skip_nan: bool = False,
    count_include_pad: bool = False,
    dtype: DTypeLike | None = None,
) -> Pool:
    """The mean of each window."""
    inclusive = flag("count_include_pad", count_include_pad)
    total = Total("padded" if inclusive else "real", skip_nan=flag("skip_nan", skip_nan))
    return Pool(
        _sliding(window, stride, padding, dilation, ceil_mode, border, axes), total, result_type=mean_type(dtype)
    )


@operation
def sum_pool(
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Ints | None = None,
    skip_nan: bool = False,
    dtype: DTypeLike | None = None,
) -> Pool:
    """The sum of each window."""
    place = _sliding(window, stride, padding, dilation, ceil_mode, border, axes)
    return Pool(place, Total(skip_nan=flag("skip_nan", skip_nan)), result_type=sum_type(dtype))


@operation
def lp_pool(
    window: Ints,
    *,
    p: float = 2,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Ints | None = None,
    skip_nan: bool = False,
    dtype: DTypeLike | None = None,
) -> Pool:
    """The Lp norm of each window."""
    power, skips = nonzero("p", p, infinite=True), flag("skip_nan", skip_nan)
    if power < 0:
        raise refusal("p", p, "is negative. Pass a number above 0, or inf for the largest absolute value.")
    norm = (
        Extremum(absolute=True, skip_nan=skips)
        if power == inf
        else Total(power=power, absolute=True, flat_at_zero=True, skip_nan=skips)
    )
    place = _sliding(window, stride, padding, dilation, ceil_mode, border, axes)
    return Pool(place, norm, result_type=mean_type(dtype, integers=False))


@operation
def adaptive_avg_pool(
    size: OutputSize, *, axes: Ints | None = None, skip_nan: bool = False, dtype: DTypeLike | None = None
) -> Pool:
    """The means of windows that share out the input."""
    return Pool(_adaptive(size, axes), Total("real", skip_nan=flag("skip_nan", skip_nan)), None, mean_type(dtype))


@operation
def adaptive_max_pool(
    size: OutputSize, *, axes: Ints | None = None, skip_nan: bool = False, return_indices: bool = False
) -> Pool:
    """The maxima of windows that share out the input."""
    return _extremum(_adaptive(size, axes), True, skip_nan, return_indices)


@operation
def max_unpool(
    window: Ints | None = None,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    axes: Ints | None = None,
    size: Ints | None = None,
) -> Unpool:
    """Put maxima back: call it on the values and their indices."""
    if window is None and (size is None or (stride, padding, dilation) != (None, 0, 1)):
        raise SashError("window is missing. Pass the window that pooled, or only size and axes to undo any pooling.")
    count = count_of("window", window, axes) or count_of("size", size, axes)
    make = None if window is None else window_for(count, window, stride, padding, dilation, False)
    if size is not None:
        wholes("size", size)

    def place(shape: Shape, _: Shape | None) -> tuple[tuple[int, ...], Shape]:
        numbers = pooled_axes(shape, axes, count)
        requested = () if size is None else per_axis("size", size, len(numbers))
        if make is None:
            return tuple(sorted(numbers)), resized(shape, numbers, requested)
        return tuple(sorted(numbers)), make(len(numbers)).unpooled(shape, numbers, "size", requested or None)

    return Unpool(place, lowest_index=-1)


def _extremum(place: Place, largest: bool, skip_nan: bool, return_indices: bool) -> Pool:
    numbering = Numbering() if flag("return_indices", return_indices) else None
    return Pool(place, Extremum(largest, skip_nan=flag("skip_nan", skip_nan)), numbering)


def _sliding(
    window: Ints,
    stride: Ints | None,
    padding: Padding,
    dilation: Ints,
    ceil_mode: bool,
    border: BorderArgument,
    axes: Ints | None,
) -> Place:
    count = count_of("window", window, axes)
    make = window_for(count, window, stride, padding, dilation, ceil_mode, read_border(border))

    def place(shape: Shape) -> Mapping[int, Windows]:
        numbers = pooled_axes(shape, axes, count)
        return make(len(numbers)).over(shape, numbers)

    return place


def _adaptive(size: OutputSize, axes: Ints | None) -> Place:
    count, outputs = count_of("size", size, axes), sizes("size", size, least=1)
    if count is not None:
        spread("size", size, outputs, count)

    def place(shape: Shape) -> Mapping[int, Windows]:
        numbers = pooled_axes(shape, axes, count)
        return shared_out(shape, numbers, spread("size", size, outputs, len(numbers)))

    return place
