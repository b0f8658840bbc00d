"""The convolutions of `tf.nn`. They take no bias, and `name` is accepted and has no effect."""

from collections.abc import Sequence

from sash.dialects._arguments import Ints, Padding, choice, listed, refusal, spread, wholes
from sash.dialects._convolving import by_rank, open_window, requested, sliding, spreading
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Window
from sash.dialects.tensorflow._spelling import FORMATS, RULES, read_layout, read_pooled_and_channel
from sash.geometry.axes import Axis, Shape
from sash.ops.convolution import Convolve
from sash.ops.operation import operation
from sash.ops.weights import Depthwise, KernelFirst, WeightFormat, WeightSizes


@operation
def conv1d(
    stride: Ints | None,
    padding: str,
    data_format: str | None = "NWC",
    dilations: Ints | None = None,
    name: str | None = None,
) -> Convolve:
    """A 1-D convolution. The filters are (*kernel, inputs / groups, outputs)."""
    layout = read_layout(1, data_format)
    return _forward(layout, _window(layout, stride, padding, dilations, "stride"), KernelFirst(1, grouped=True))


@operation
def conv2d(
    strides: Ints | None,
    padding: Padding,
    data_format: str | None = "NHWC",
    dilations: Ints | None = None,
    name: str | None = None,
) -> Convolve:
    """A 2-D convolution. The filters are (*kernel, inputs / groups, outputs)."""
    layout = read_layout(2, data_format)
    return _forward(layout, _window(layout, strides, padding, dilations), KernelFirst(2, grouped=True))


@operation
def conv3d(
    strides: Sequence[int],
    padding: str,
    data_format: str | None = "NDHWC",
    dilations: Sequence[int] | None = None,
    name: str | None = None,
) -> Convolve:
    """A 3-D convolution. The filters are (*kernel, inputs / groups, outputs)."""
    _require_full("strides", strides, 3)
    if dilations is not None:
        _require_full("dilations", dilations, 3)
    layout = read_layout(3, data_format)
    return _forward(layout, _window(layout, strides, padding, dilations), KernelFirst(3, grouped=True))


@operation
def convolution(
    strides: Ints | None = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Ints | None = None,
    name: str | None = None,
) -> Convolve:
    """A convolution in as many dimensions as the filters have, with a stride or a dilation but not both."""
    _require_one_step(strides, dilations)
    choice("padding", padding, RULES)

    def at(layout: DataFormat) -> Convolve:
        return _forward(layout, _window(layout, strides, padding, dilations), KernelFirst(layout.rank, grouped=True))

    if named := choice("data_format", data_format, FORMATS):
        return at(read_layout(len(named) - 2, named))
    place = by_rank(lambda rank: at(read_layout(rank, None)).place)
    return Convolve(place, KernelFirst(None, grouped=True), channels_last=True, takes_bias=False)


@operation
def depthwise_conv2d(
    strides: Sequence[int],
    padding: Padding,
    data_format: str | None = None,
    dilations: Sequence[int] | None = None,
    name: str | None = None,
) -> Convolve:
    """Convolves each channel apart. The filter is (*kernel, inputs, multiplier)."""
    _require_full("strides", strides, 2)
    layout = read_layout(2, data_format)
    window = _window(layout, strides, padding, dilations)
    if window.stride[0] != window.stride[1]:
        raise refusal("strides", strides, "differs between rows and columns. Make them equal, or use sash.conv.")
    if dilations is not None:
        spread("dilations", dilations, listed("dilations", dilations), 2)
    return _forward(layout, window, Depthwise(2))


@operation
def conv1d_transpose(
    output_shape: Sequence[int],
    strides: Ints | None,
    padding: str = "SAME",
    data_format: str | None = "NWC",
    dilations: Ints | None = None,
    name: str | None = None,
) -> Convolve:
    """A transposed 1-D convolution. The filters are (*kernel, outputs, inputs)."""
    return _transposed(read_layout(1, data_format), output_shape, strides, padding, dilations)


@operation
def conv2d_transpose(
    output_shape: Sequence[int],
    strides: Ints | None,
    padding: Padding = "SAME",
    data_format: str | None = "NHWC",
    dilations: Ints | None = None,
    name: str | None = None,
) -> Convolve:
    """A transposed 2-D convolution. The filters are (*kernel, outputs, inputs)."""
    return _transposed(read_layout(2, data_format), output_shape, strides, padding, dilations)


@operation
def conv3d_transpose(
    output_shape: Sequence[int],
    strides: Ints | None,
    padding: str = "SAME",
    data_format: str | None = "NDHWC",
    dilations: Ints | None = None,
    name: str | None = None,
) -> Convolve:
    """A transposed 3-D convolution. The filters are (*kernel, outputs, inputs)."""
    return _transposed(read_layout(3, data_format), output_shape, strides, padding, dilations)


@operation
def conv_transpose(
    output_shape: Sequence[int],
    strides: Ints | None,
    padding: Padding = "SAME",
    data_format: str | None = None,
    dilations: Ints | None = None,
    name: str | None = None,
) -> Convolve:
    """A transposed convolution in as many dimensions as `output_shape` has."""
    if not 3 <= (count := len(wholes("output_shape", output_shape, least=0))) <= 5:
        raise refusal("output_shape", output_shape, "is not a whole shape. Pass 3 to 5 sizes, in the layout's order.")
    return _transposed(read_layout(count - 2, data_format), output_shape, strides, padding, dilations)


def _require_full(name: str, value: object, rank: int) -> None:
    if not isinstance(value, tuple) or len(value) != rank + 2:
        complaint = f"needs an entry for every axis, the batch and the channels too. Pass a list of {rank + 2}."
        raise refusal(name, value, complaint)


def _require_one_step(strides: Ints | None, dilations: Ints | None) -> None:
    steps, gaps = (
        () if value is None else wholes(name, value) for name, value in (("strides", strides), ("dilations", dilations))
    )
    if max(steps, default=1) > 1 and max(gaps, default=1) > 1:
        raise refusal("dilations", dilations, f"excludes strides={strides}. Drop one, or use conv1d, conv2d or conv3d.")


def _spatial(name: str, value: Ints | None, layout: DataFormat) -> Shape:
    spatial, channel = read_pooled_and_channel(name, value, layout)
    if channel != 1:
        raise refusal(name, value, f"moves across the channels. Make entry {layout.channel_axis} of it 1.")
    return spatial


def _window(
    layout: DataFormat, strides: Ints | None, padding: Padding, dilations: Ints | None, word: str = "strides"
) -> Window:
    steps, gaps = _spatial(word, strides, layout), _spatial("dilations", dilations, layout)
    if layout.rank == 2 and isinstance(padding, tuple):
        return open_window(steps, layout.padding("padding", padding), gaps)
    return open_window(steps, None, gaps, RULES[choice("padding", padding, RULES)])


def _forward(layout: DataFormat, window: Window, weights: WeightFormat) -> Convolve:
    return Convolve(sliding(layout, window), weights, False, layout.channels_last, layout.rank, takes_bias=False)


def _transposed(
    layout: DataFormat, output_shape: Sequence[int], strides: Ints | None, padding: Padding, dilations: Ints | None
) -> Convolve:
    _require_full("output_shape", output_shape, layout.rank)
    wanted = wholes("output_shape", output_shape, least=0)
    wholes("output_shape", wanted[1:])  # only the batch may be empty
    window = _window(layout, strides, padding, dilations)
    spatial = spreading(layout, window, requested("output_shape", wanted, wanted[layout.pooled], window.rule))

    def place(shape: Shape, kernel: Shape) -> tuple[Axis, ...]:
        windows = spatial(shape, kernel)
        if shape[0] != wanted[0]:
            raise refusal("output_shape", wanted, f"has another batch than the input. Make its first entry {shape[0]}.")
        return windows

    def agree(weight_sizes: WeightSizes, has_bias: bool) -> None:
        if weight_sizes.channels != wanted[layout.channel_axis]:
            complaint = (
                f"has other channels than the filters give. Make entry {layout.channel_axis} {weight_sizes.channels}."
            )
            raise refusal("output_shape", wanted, complaint)

    weights = KernelFirst(layout.rank, grouped=False)
    return Convolve(place, weights, True, layout.channels_last, layout.rank, agree, takes_bias=False)
