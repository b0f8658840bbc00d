"""Pooling for any array: images, signals, volumes. Each function makes an operation and calls it."""

from typing import Any, TypeAlias, cast

from numpy.typing import ArrayLike, DTypeLike

from sash.dialects import plain
from sash.dialects._arguments import Ints, OutputSize, Padding
from sash.dialects.plain._borders import BorderArgument
from sash.functional.labelled import Axes, apply, axis_numbers
from sash.problems import Array

Extrema: TypeAlias = Any  # an array, or (values, indices) with return_indices; a union would make every caller cast


def max_pool(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Axes = None,
    skip_nan: bool = False,
    return_indices: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
) -> Extrema:
    """The largest cell of each window.

    >>> max_pool([1, 5, 2, 4, 3], 2, ceil_mode=True).tolist()
    [5, 4, 3]

    Args:
        x: An array of floats, integers or bools. A Dask array or an xarray DataArray gives a result of its kind.
        window: Cells along each pooled axis. Here and below, one number serves for all of them.
        stride: The step from one window to the next. By default the window, so that blocks tile the array.
        padding: Cells on both sides of each axis, or a nested (left, right) pair for each, or "same" for
            ceil(size / stride) windows, with an odd cell on the right, or "same_lower" with it on the left.
        dilation: The step between the cells of one window.
        ceil_mode: Keep a partial last window, if it starts before the input ends.
        border: What the padding holds, as in np.pad: "reflect", "symmetric", "edge", "wrap" or a number. By default
            it holds nothing, and never wins. SciPy's "reflect" is "symmetric" here.
        axes: The axes to pool, in the order of the other arguments. By default the last ones: as many as `window`
            has entries, or two for a number (one in 1-D). Pass (0, 1) for a height x width x colour image.
            A DataArray's may be given by name.
        skip_nan: Ignore NaN. Otherwise a window with a NaN gives NaN.
        return_indices: Also return each winner's flat, row-major position within the pooled axes.
        out: An array to write the result into.
        accumulate: Add the result to `out`.
    """
    op = plain.max_pool(
        window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        border=border,
        axes=axis_numbers(x, axes),
        skip_nan=skip_nan,
        return_indices=return_indices,
    )
    return apply(op, x, out=out, accumulate=accumulate)


def min_pool(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Axes = None,
    skip_nan: bool = False,
    return_indices: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
) -> Extrema:
    """The smallest cell of each window. The arguments are those of `max_pool`.

    >>> min_pool([4, 1, 3, 5], 2, stride=1).tolist()
    [1, 1, 3]
    """
    op = plain.min_pool(
        window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        border=border,
        axes=axis_numbers(x, axes),
        skip_nan=skip_nan,
        return_indices=return_indices,
    )
    return apply(op, x, out=out, accumulate=accumulate)


def avg_pool(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Axes = None,
    skip_nan: bool = False,
    count_include_pad: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """The mean of each window, without padding but with a border. Arguments not listed are those of `max_pool`.

    >>> avg_pool([1, 2, 3, 4, 5], 2, ceil_mode=True).tolist()
    [1.5, 3.5, 5.0]

    Args:
        count_include_pad: Count padding as zeros. What a partial last window lacks is never counted.
        dtype: The result's type, by default that of np.mean. An integer type, for an integer input only, rounds
            to the nearest value that it can hold.
    """
    op = plain.avg_pool(
        window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        border=border,
        axes=axis_numbers(x, axes),
        skip_nan=skip_nan,
        count_include_pad=count_include_pad,
        dtype=dtype,
    )
    return cast(Array, apply(op, x, out=out, accumulate=accumulate))


def sum_pool(
    x: ArrayLike,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Axes = None,
    skip_nan: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """The sum of each window. Arguments not listed are those of `max_pool`.

    >>> sum_pool([[1, 2, 3, 4], [5, 6, 7, 8]], 2).tolist()
    [[14, 22]]

    Args:
        dtype: The result's type, by default that of np.sum. A type that narrow integers could overflow is refused.
    """
    op = plain.sum_pool(
        window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        border=border,
        axes=axis_numbers(x, axes),
        skip_nan=skip_nan,
        dtype=dtype,
    )
    return cast(Array, apply(op, x, out=out, accumulate=accumulate))


def lp_pool(
    x: ArrayLike,
    window: Ints,
    *,
    p: float = 2,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    border: BorderArgument = None,
    axes: Axes = None,
    skip_nan: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """sum(abs(x) ** p) ** (1 / p) for each window. Arguments not listed are those of `max_pool`.

    >>> lp_pool([3, -4, 6, 8], 2).tolist()
    [5.0, 10.0]

    Args:
        p: A number above 0. Infinity gives the largest absolute value.
        dtype: The result's float type, by default that of np.mean.
    """
    op = plain.lp_pool(
        window,
        p=p,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        border=border,
        axes=axis_numbers(x, axes),
        skip_nan=skip_nan,
        dtype=dtype,
    )
    return cast(Array, apply(op, x, out=out, accumulate=accumulate))


def adaptive_avg_pool(
    x: ArrayLike,
    size: OutputSize,
    *,
    axes: Axes = None,
    skip_nan: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """The means of `size` windows that share out each axis. Arguments not listed are those of `avg_pool`.

    >>> adaptive_avg_pool([1, 2, 3, 4, 8], 2).tolist()
    [2.0, 5.0]

    Args:
        size: The result's size along each pooled axis: 1 is global pooling, and None in a tuple keeps an axis.
            Of n cells, window i covers those from floor(i * n / size) up to ceil((i + 1) * n / size).
    """
    op = plain.adaptive_avg_pool(size, axes=axis_numbers(x, axes), skip_nan=skip_nan, dtype=dtype)
    return cast(Array, apply(op, x, out=out, accumulate=accumulate))


def adaptive_max_pool(
    x: ArrayLike,
    size: OutputSize,
    *,
    axes: Axes = None,
    skip_nan: bool = False,
    return_indices: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
) -> Extrema:
    """The maxima of the windows of `adaptive_avg_pool`. The other arguments are those of `max_pool`.

    >>> adaptive_max_pool([[1, 7], [4, 2]], 1).tolist()
    [[7]]
    """
    op = plain.adaptive_max_pool(size, axes=axis_numbers(x, axes), skip_nan=skip_nan, return_indices=return_indices)
    return apply(op, x, out=out, accumulate=accumulate)


def max_unpool(
    x: ArrayLike,
    indices: ArrayLike,
    window: Ints | None = None,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    axes: Axes = None,
    size: Ints | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """Put each value where its index says, among zeros. Arguments not listed are those that `max_pool` was given.

    >>> max_unpool(*max_pool([1, 5, 4, 2], 2, return_indices=True), 2).tolist()
    [0, 5, 4, 0]

    Args:
        indices: As `return_indices` gave them.
        size: The pooled axes' size before pooling, needed unless the windows ended exactly at its end. With it
            `window` may be left out, which undoes adaptive pooling too.
    """
    op = plain.max_unpool(
        window, stride=stride, padding=padding, dilation=dilation, axes=axis_numbers(x, axes), size=size
    )
    return cast(Array, apply(op, x, indices, out=out, accumulate=accumulate))
