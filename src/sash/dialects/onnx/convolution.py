"""ONNX's convolutions, by the specification of opset 22. Attributes are keywords, and inputs stay inputs."""

from collections.abc import Callable
from dataclasses import replace

from sash.dialects._arguments import entries, listed, whole
from sash.dialects._convolving import (
    KERNEL,
    by_rank,
    grown,
    lengthened,
    natural_size,
    require_kernel,
    require_under,
    sliding,
    spreading,
)
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Window
from sash.dialects.onnx._spelling import List, read_attribute, read_window
from sash.geometry.axes import Axis
from sash.ops.convolution import Convolve, Place
from sash.ops.operation import operation
from sash.ops.weights import KernelLast, WeightSizes


@operation
def Conv(
    *,
    auto_pad: str = "NOTSET",
    dilations: List = None,
    group: int = 1,
    kernel_shape: List = None,
    pads: List = None,
    strides: List = None,
) -> Convolve:
    """A convolution in 1 to 3 dimensions. The weight is (outputs, inputs / group, *kernel)."""
    return convolution(auto_pad, dilations, group, kernel_shape, pads, strides)


def convolution(auto_pad: str, dilations: List, group: int, kernel_shape: List, pads: List, strides: List) -> Convolve:
    def place_for(rank: int) -> Place:
        return sliding(DataFormat(rank), _open_window(rank, strides, pads, dilations, auto_pad))

    place_for(_likely_rank(pads, kernel_shape, strides, dilations))
    return _operation(place_for, kernel_shape, group, transposed=False)


@operation
def ConvTranspose(
    *,
    auto_pad: str = "NOTSET",
    dilations: List = None,
    group: int = 1,
    kernel_shape: List = None,
    output_padding: List = None,
    output_shape: List = None,
    pads: List = None,
    strides: List = None,
) -> Convolve:
    """A transposed convolution in 1 to 3 dimensions. The weight is (inputs, outputs / group, *kernel)."""

    def place_for(rank: int) -> Place:
        window = _open_window(rank, strides, pads, dilations, auto_pad)
        extra = read_attribute("output_padding", output_padding, rank, default=0)
        require_under("output_padding", output_padding, extra, window, or_dilation=True)
        sizes = None if output_shape in (None, ()) else read_attribute("output_shape", output_shape, rank, default=1)
        if sizes is None and not auto_pad.startswith("SAME"):
            return spreading(DataFormat(rank), window, lengthened(extra))

        def crop(entry: int, axis: Axis) -> Axis:
            """`pads` is ignored. An output longer than the taps reach grows on the right."""
            size = sizes[entry] if sizes else axis.size * axis.stride
            total = max(0, natural_size(replace(axis, left=0, right=0)) + extra[entry] - size)
            return grown(replace(axis, left=total // 2 if auto_pad == "SAME_UPPER" else total - total // 2), size)

        return spreading(DataFormat(rank), window, crop)

    place_for(_likely_rank(pads, kernel_shape, strides, dilations, output_padding, output_shape))
    return _operation(place_for, kernel_shape, group, transposed=True)


def _likely_rank(pads: List, *lists: List) -> int:
    """The weight decides the rank. This one lets the attributes be checked against each other before it comes."""
    return next((len(entries(value)) for value in lists if value), len(entries(pads)) // 2 or 1)


def _open_window(rank: int, strides: List, pads: List, dilations: List, auto_pad: str) -> Window:
    return replace(read_window((1,) * rank, strides, pads, dilations, auto_pad, ceil_mode=0), name=KERNEL)


def _operation(place_for: Callable[[int], Place], kernel_shape: List, group: int, *, transposed: bool) -> Convolve:
    kernel = None if kernel_shape in (None, ()) else listed("kernel_shape", kernel_shape)

    def agree(weight_sizes: WeightSizes, has_bias: bool) -> None:
        require_kernel("kernel_shape", kernel or weight_sizes.kernel, weight_sizes)
        place_for(len(weight_sizes.kernel))

    return Convolve(by_rank(place_for), KernelLast(None, "group", whole("group", group)), transposed, agree=agree)
