"""`lax`'s convolutions, which JAX and Flax share.

A dilated input makes one a transposed convolution with the kernel flipped. Its padding lengthens the dilated input,
where that of other frameworks crops the result.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sash.dialects._arguments import LARGEST, Pairs, choice, pairs, spread
from sash.dialects._convolving import (
    Growth,
    natural_size,
    open_window,
    sliding,
    spreading,
    whole_strides,
    whole_windows,
)
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Rule, floor
from sash.errors import SashError
from sash.geometry import rules
from sash.geometry.axes import Axis, Shape
from sash.ops.convolution import Convolve
from sash.ops.viewed import Viewed
from sash.ops.weights import Permuted

RULES: dict[str, Rule] = {"VALID": floor, "SAME": rules.same, "SAME_LOWER": partial(rules.same, odd_cell_left=True)}


class Dimensions(NamedTuple):
    """Where each array has its batch and channels, or its outputs and inputs, and then each spatial axis."""

    input: Shape
    weight: Shape
    output: Shape

    @staticmethod
    def channels_last(rank: int) -> "Dimensions":
        image = (0, rank + 1, *range(1, rank + 1))
        return Dimensions(image, (rank + 1, rank, *range(rank)), image)

    @property
    def layout(self) -> DataFormat:
        """That of the core."""
        rank = len(self.input) - 2
        return DataFormat(rank, channels_last=self.input == Dimensions.channels_last(rank).input)

    def around(self, op: Viewed) -> Viewed:
        rank = self.layout.rank
        core = Dimensions.channels_last(rank).input if self.layout.channels_last else tuple(range(rank + 2))
        output_axes = tuple(core[self.output.index(axis)] for axis in range(rank + 2))
        return replace(
            op,
            input_axes=None if self.input == core else self.input,
            output_axes=None if self.output == core else output_axes,
        )


def read_padding(padding: object, rank: int) -> Pairs | str:
    if isinstance(padding, str):
        return choice("padding", padding.upper(), RULES)
    return spread("padding", padding, pairs("padding", padding, least=-LARGEST), rank)


def convolution(
    dimensions: Dimensions,
    strides: Shape,
    padding: Pairs | str,
    spacing: Shape,
    dilation: Shape,
    groups: int,
    name: str,
) -> Viewed:
    """`spacing` is the dilation of the input, and `name` the argument that gives the groups."""
    layout, weights = dimensions.layout, Permuted(dimensions.weight, name, groups)
    if max(spacing) == 1:
        sides, rule = (None, RULES[padding]) if isinstance(padding, str) else (padding, floor)
        place = sliding(layout, open_window(strides, sides, dilation, rule))
        return dimensions.around(Viewed(Convolve(place, weights, False, layout.channels_last, layout.rank)))
    if isinstance(padding, str):
        raise SashError(f"padding={padding!r} excludes a dilated input. Pass (low, high) pairs, or transpose instead.")
    op = transposed(dimensions, spacing, padded(padding), dilation, replace(weights, transposed=True), flips=True)
    steps = (1, *strides, 1) if layout.channels_last else (1, 1, *strides)
    return replace(op, steps=steps if max(strides) > 1 else None)


def transposed(
    dimensions: Dimensions, strides: Shape, grow: Growth, dilation: Shape, weights: Permuted, *, flips: bool
) -> Viewed:
    layout = dimensions.layout
    place = spreading(layout, open_window(strides, None, dilation), grow)
    return dimensions.around(
        Viewed(Convolve(place, weights, True, layout.channels_last, layout.rank), flips_kernel=flips)
    )


def conv_transpose(
    dimensions: Dimensions, strides: Shape, grow: Growth, dilation: Shape, *, transpose_kernel: bool
) -> Viewed:
    outputs, inputs, *kernel = dimensions.weight
    axes = (inputs, outputs, *kernel) if transpose_kernel else dimensions.weight
    weights = Permuted(axes, "groups", 1, transposed=True)
    return transposed(dimensions, strides, grow, dilation, weights, flips=not transpose_kernel)


def growth_for(padding: object, rank: int) -> Growth:
    """Of `conv_transpose`."""
    if isinstance(padding, str):
        return whole_strides(rules.same) if choice("padding", padding, ("SAME", "VALID")) == "SAME" else whole_windows
    return padded(spread("padding", padding, pairs("padding", padding, least=-LARGEST), rank))


def padded(padding: Pairs) -> Growth:
    def grow(entry: int, axis: Axis) -> Axis:
        low, high = padding[entry]
        return cropped(axis, axis.span - 1 - low, axis.span - 1 - high)

    return grow


def cropped(axis: Axis, left: int, right: int) -> Axis:
    """The image of an axis of features, with so many cells taken off what the taps reach."""
    axis = replace(axis, left=left, right=right)
    return replace(axis, size=natural_size(axis))
