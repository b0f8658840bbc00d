"""Filtering any array with one kernel."""

from typing import cast

from numpy.typing import ArrayLike, DTypeLike

from sash.dialects import plain
from sash.dialects._arguments import Ints, Padding
from sash.dialects.plain._borders import BorderArgument
from sash.functional.labelled import Axes, aligned_kernel, apply
from sash.problems import Array


def correlate(
    x: ArrayLike,
    kernel: ArrayLike,
    *,
    axes: Axes = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    border: BorderArgument = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """The sum of each window's cells times the kernel, which is not flipped. Other arguments are those of `max_pool`.

    >>> correlate([1, 2, 4, 8], [-1, 0, 1], padding="same", border="edge").tolist()
    [1, 3, 6, 4]

    Args:
        x: An array of floats, integers or bools.
        kernel: The weights, with one axis for each of `axes`. A weight of zero leaves its cell out, even a NaN.
        axes: The axes to filter, in the order of the kernel's. By default the last ones, or those that a
            DataArray as the kernel names.
        border: What the padding holds. By default zeros.
        dtype: The result's type. By default a float input keeps its own, integers with an integer kernel give int64,
            and otherwise NumPy's rule decides. An integer type, for an integer input only, rounds and saturates.
    """
    kernel, numbers = aligned_kernel(x, kernel, axes)
    op = plain.correlate(axes=numbers, stride=stride, padding=padding, dilation=dilation, border=border, dtype=dtype)
    return cast(Array, apply(op, x, kernel, out=out, accumulate=accumulate))
