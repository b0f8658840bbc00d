"""From a dialect's parsed arguments, an input's shape and a weight's kernel to a convolution's windows."""

import functools
from collections.abc import Callable
from dataclasses import replace

from sash.dialects._arguments import Pairs, refusal
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Rule, Window, floor, require_cells
from sash.errors import SashError
from sash.geometry import rules
from sash.geometry.axes import Axis, Shape
from sash.ops.convolution import Place
from sash.ops.weights import WeightSizes

# Transposes the axis with this entry in the arguments. It is given an axis whose size is that of the features.
Growth = Callable[[int, Axis], Axis]

KERNEL = "the weight's kernel"


def open_window(stride: Shape, padding: Pairs | None, dilation: Shape, rule: Rule = floor) -> Window:
    """A window whose kernel the weight will give."""
    return Window(KERNEL, (1,) * len(stride), stride, padding, dilation, rule)


def sliding(layout: DataFormat, window: Window) -> Place:
    with_kernel = functools.lru_cache(maxsize=16)(lambda kernel: replace(window, kernel=kernel))
    return lambda shape, kernel: tuple(with_kernel(kernel).over(shape, layout.axes(shape)).values())


def spreading(layout: DataFormat, window: Window, grow: Growth) -> Place:
    """A transposed convolution. The window's rule is left to `grow`."""

    def place(shape: Shape, kernel: Shape) -> tuple[Axis, ...]:
        axes, filled = layout.axes(shape), replace(window, kernel=kernel)
        require_cells(shape, axes)
        windows = tuple(grow(entry, filled.along(entry, shape[number])) for entry, number in enumerate(axes))
        for number, axis in zip(axes, windows, strict=True):
            if axis.size < 1:
                raise SashError(
                    f"the padding leaves {axis.size} cells on axis {number} of the output. "
                    f"Pad that axis by at least {1 - axis.size} less in all, or pass a larger input."
                )
        return windows

    return place


def by_rank(place_for: Callable[[int], Place]) -> Place:
    """For dialects in which the weight decides the number of dimensions."""
    return lambda shape, kernel: place_for(len(kernel))(shape, kernel)


def natural_size(axis: Axis) -> int:
    """The least image that gives as many features as this axis has cells."""
    return rules.unpooled_size(axis.size, axis.kernel, axis.stride, axis.left, axis.right, axis.dilation)


def grown(axis: Axis, size: int) -> Axis:
    """The axis of an image of `size` cells: what that has beyond the natural size comes off the right padding."""
    return replace(axis, size=size, right=axis.right + natural_size(axis) - size)


def lengthened(extra: Shape) -> Growth:
    return lambda entry, axis: grown(axis, natural_size(axis) + extra[entry])


def whole_strides(rule: Rule) -> Growth:
    """To a stride of cells for each of the input's, padded by a rule of the "same" kind."""
    return lambda entry, axis: rule(Axis(axis.size * axis.stride, axis.kernel, axis.stride, axis.dilation))


def whole_windows(entry: int, axis: Axis) -> Axis:
    """To all that the taps reach, and at least a stride of cells for each of the input's."""
    return grown(axis, max(natural_size(axis), axis.size * axis.stride))


def requested(name: str, value: object, sizes: Shape, rule: Rule = floor) -> Growth:
    """To given sizes, whose forward convolution under `rule` must give the input's."""

    def grow(entry: int, axis: Axis) -> Axis:
        image = rule(replace(axis, size=sizes[entry]))
        if image.outputs != axis.size:
            least = natural_size(axis) if rule is floor else (axis.size - 1) * axis.stride + 1
            most = least + axis.stride - 1
            span = f"{max(least, 1)} to {most}" if most > max(least, 1) else most
            fix = f"Pass {span} in place of {sizes[entry]}." if most > 0 else "Pad less."
            raise refusal(name, value, f"does not convolve to the input's {axis.size} cells. {fix}")
        return image

    return grow


def require_under(name: str, value: object, extra: Shape, window: Window, *, or_dilation: bool) -> None:
    """Output padding only chooses among the images that give the same features, so it is less than a step."""
    gaps = window.dilation if or_dilation and window.dilation else window.stride
    most = tuple(max(pair) - 1 for pair in zip(window.stride, gaps, strict=True))
    if any(cells > limit for cells, limit in zip(extra, most, strict=True)):
        bound = "the stride or the dilation" if or_dilation else "the stride, whatever the dilation"
        raise refusal(name, value, f"must be under {bound}. Pass at most {most}.")


def require_kernel(name: str, kernel: Shape, weight_sizes: WeightSizes) -> None:
    if kernel != weight_sizes.kernel:
        raise refusal(
            name, kernel, f"contradicts the weight. Pass {weight_sizes.kernel}, or a weight with that kernel."
        )
