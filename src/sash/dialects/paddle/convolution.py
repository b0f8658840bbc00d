"""The convolutions of `paddle.nn.functional`. `name` is accepted and has no effect."""

from dataclasses import replace

from sash.dialects._arguments import Ints, Padding, choice, per_axis, refusal, whole
from sash.dialects._convolving import lengthened, open_window, requested, require_under, sliding, spreading
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Window, floor, toward_zero
from sash.dialects.paddle._spelling import read_explicit, read_layout
from sash.geometry import rules
from sash.ops.convolution import Convolve, Place
from sash.ops.operation import operation
from sash.ops.weights import KernelLast


@operation
def conv1d(
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Convolve:
    """A 1-D convolution. The weight is (outputs, inputs / groups, *kernel) in either format."""
    return _forward(read_layout(1, data_format), stride, padding, dilation, groups)


@operation
def conv2d(
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Convolve:
    """A 2-D convolution. The weight is (outputs, inputs / groups, *kernel) in either format."""
    return _forward(read_layout(2, data_format), stride, padding, dilation, groups)


@operation
def conv3d(
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Convolve:
    """A 3-D convolution. The weight is (outputs, inputs / groups, *kernel) in either format."""
    return _forward(read_layout(3, data_format), stride, padding, dilation, groups)


@operation
def conv1d_transpose(
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Convolve:
    """A transposed 1-D convolution. The weight is (inputs, outputs / groups, *kernel) in either format."""
    return _transposed(read_layout(1, data_format), stride, padding, output_padding, dilation, groups, output_size)


@operation
def conv2d_transpose(
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: Ints | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Convolve:
    """A transposed 2-D convolution. The weight is (inputs, outputs / groups, *kernel) in either format."""
    return _transposed(read_layout(2, data_format), stride, padding, output_padding, dilation, groups, output_size)


@operation
def conv3d_transpose(
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Convolve:
    """A transposed 3-D convolution. The weight is (inputs, outputs / groups, *kernel) in either format."""
    return _transposed(read_layout(3, data_format), stride, padding, output_padding, dilation, groups, output_size)


def _window(layout: DataFormat, stride: Ints, padding: Padding, dilation: Ints) -> Window:
    steps, gaps = per_axis("stride", stride, layout.rank), per_axis("dilation", dilation, layout.rank)
    if not isinstance(padding, str):
        return open_window(steps, read_explicit(layout, padding), gaps)
    if choice("padding", padding.upper(), ("SAME", "VALID")) == "VALID":
        return open_window(steps, None, gaps)
    return open_window(steps, None, (1,) * layout.rank, rules.same)  # Paddle's "SAME" drops the dilation


def _operation(layout: DataFormat, place: Place, groups: int, *, transposed: bool) -> Convolve:
    weights = KernelLast(layout.rank, "groups", whole("groups", groups))
    return Convolve(place, weights, transposed, layout.channels_last, layout.rank)


def _forward(layout: DataFormat, stride: Ints, padding: Padding, dilation: Ints, groups: int) -> Convolve:
    window = _window(layout, stride, padding, dilation)
    place = sliding(layout, replace(window, rule=toward_zero) if window.rule is floor else window)
    return _operation(layout, place, groups, transposed=False)


def _transposed(
    layout: DataFormat,
    stride: Ints,
    padding: Padding,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
    output_size: Ints | None,
) -> Convolve:
    window = _window(layout, stride, padding, dilation)
    extra = per_axis("output_padding", output_padding, layout.rank, least=0)
    if output_size is None:
        require_under("output_padding", output_padding, extra, window, or_dilation=False)
        grow = lengthened(extra)
    elif output_padding != 0:
        raise refusal("output_padding", output_padding, f"excludes output_size={output_size}. Drop one of the two.")
    else:
        grow = requested("output_size", output_size, per_axis("output_size", output_size, layout.rank))
    # "SAME" pads as a forward convolution of the input would, not as one of the output.
    place = spreading(layout, window, lambda entry, axis: grow(entry, window.rule(axis)))
    return _operation(layout, place, groups, transposed=True)
