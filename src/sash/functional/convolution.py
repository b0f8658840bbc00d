"""Convolution in PyTorch's layouts, with any padding. Each function makes an operation and calls it."""

from typing import cast

from numpy.typing import ArrayLike

from sash.dialects import plain
from sash.dialects._arguments import Ints, Padding
from sash.dialects.plain._borders import BorderArgument
from sash.functional.labelled import apply
from sash.problems import Array


def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    border: BorderArgument = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """The sum of each window's cells times the weights, in 1 to 3 dimensions. The kernel is not flipped.

    >>> conv([[1.0, 2.0, 3.0, 4.0]], [[[1.0, 10.0]]], padding="same").tolist()
    [[21.0, 32.0, 43.0, 4.0]]

    Args:
        x: Floats of shape (batch, inputs, *sizes), in any memory order. The batch is optional.
        weight: (outputs, inputs / groups, *kernel), of the same type. Its kernel decides the number of dimensions.
        bias: One number for each output channel.
        stride: The step from one window to the next. Here and below, one number serves for all axes.
        padding: Cells on both sides of each axis, or a nested (left, right) pair for each, or "valid" for none.
            "same" gives ceil(size / stride) outputs with an odd cell on the right, and "same_lower" on the left.
        dilation: The step between the cells of one window.
        groups: Split the channels into so many independent convolutions. One for each input channel is depthwise.
        border: What the padding holds, as in np.pad: "reflect", "symmetric", "edge", "wrap" or a number.
        out: An array to write the result into.
        accumulate: Add the result to `out`.
    """
    op = plain.conv(stride=stride, padding=padding, dilation=dilation, groups=groups, border=border)
    return cast(Array, apply(op, x, weight, bias, out=out, accumulate=accumulate))


def conv_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_padding: Ints = 0,
    output_size: Ints | None = None,
    border: BorderArgument = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """The transpose of `conv`: each cell adds the weights, times itself, to its window of the output.

    Arguments not listed are those of `conv`.

    >>> conv_transpose([[1.0, 2.0]], [[[1.0, 10.0, 100.0]]], stride=2).tolist()
    [[1.0, 10.0, 102.0, 20.0, 200.0]]

    Args:
        weight: (inputs, outputs / groups, *kernel).
        padding: Cells cropped from the output. "same" and "same_lower" give size * stride outputs.
        output_padding: Further cells on the right of each axis, fewer than the stride or the dilation.
        output_size: In place of `output_padding`, any sizes that `conv` would take to those of `x`.
        border: What the padding would crop is added to the cells that this border repeats. It takes no number but 0.
    """
    op = plain.conv_transpose(
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        output_padding=output_padding,
        output_size=output_size,
        border=border,
    )
    return cast(Array, apply(op, x, weight, bias, out=out, accumulate=accumulate))
