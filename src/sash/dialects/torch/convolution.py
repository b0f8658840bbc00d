"""The convolutions of `torch.nn.functional`."""

from sash.dialects._arguments import Ints, both_sides, choice, per_axis, refusal, unwrapped, whole
from sash.dialects._convolving import lengthened, open_window, require_under, sliding, spreading
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Rule, Window, floor
from sash.geometry import rules
from sash.ops.convolution import Convolve
from sash.ops.operation import operation
from sash.ops.weights import KernelLast


@operation
def conv1d(stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1) -> Convolve:
    """A 1-D convolution. The weight is (outputs, inputs / groups, *kernel)."""
    return _forward(1, stride, padding, dilation, groups)


@operation
def conv2d(stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1) -> Convolve:
    """A 2-D convolution. The weight is (outputs, inputs / groups, *kernel)."""
    return _forward(2, stride, padding, dilation, groups)


@operation
def conv3d(stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1) -> Convolve:
    """A 3-D convolution. The weight is (outputs, inputs / groups, *kernel)."""
    return _forward(3, stride, padding, dilation, groups)


@operation
def conv_transpose1d(
    stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1
) -> Convolve:
    """A transposed 1-D convolution. The weight is (inputs, outputs / groups, *kernel)."""
    return _transposed(1, stride, padding, output_padding, groups, dilation)


@operation
def conv_transpose2d(
    stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1
) -> Convolve:
    """A transposed 2-D convolution. The weight is (inputs, outputs / groups, *kernel)."""
    return _transposed(2, stride, padding, output_padding, groups, dilation)


@operation
def conv_transpose3d(
    stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1
) -> Convolve:
    """A transposed 3-D convolution. The weight is (inputs, outputs / groups, *kernel)."""
    return _transposed(3, stride, padding, output_padding, groups, dilation)


def _window(rank: int, stride: Ints, padding: Ints, dilation: Ints, rule: Rule = floor) -> Window:
    steps, gaps = per_axis("stride", unwrapped(stride), rank), per_axis("dilation", unwrapped(dilation), rank)
    return open_window(steps, both_sides(per_axis("padding", unwrapped(padding), rank, least=0)), gaps, rule)


def _weights(rank: int, groups: int) -> KernelLast:
    return KernelLast(rank, "groups", whole("groups", groups))


def _forward(rank: int, stride: Ints, padding: Ints | str, dilation: Ints, groups: int) -> Convolve:
    if isinstance(padding, str):
        same = choice("padding", padding, ("same", "valid")) == "same"
        window = _window(rank, stride, 0, dilation, rules.same if same else floor)
        if same and max(window.stride) > 1:
            complaint = f"excludes stride={stride}. Pass stride=1, or use sash.conv, which takes 'same' at any stride."
            raise refusal("padding", padding, complaint)
    else:
        window = _window(rank, stride, padding, dilation)
    return Convolve(
        sliding(DataFormat(rank, batch_optional=True), window), _weights(rank, groups), rank=rank, takes_int64=True
    )


def _transposed(rank: int, stride: Ints, padding: Ints, output_padding: Ints, groups: int, dilation: Ints) -> Convolve:
    window = _window(rank, stride, padding, dilation)
    extra = per_axis("output_padding", unwrapped(output_padding), rank, least=0)
    require_under("output_padding", output_padding, extra, window, or_dilation=True)
    place = spreading(DataFormat(rank, batch_optional=True), window, lengthened(extra))
    return Convolve(place, _weights(rank, groups), transposed=True, rank=rank, takes_int64=True)
