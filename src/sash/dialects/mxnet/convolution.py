"""The convolutions of `mxnet.nd`. `workspace`, `cudnn_tune`, `cudnn_off` and `name` have no effect."""

from dataclasses import replace

from sash.dialects._arguments import Ints, both_sides, choice, flag, refusal, spread, whole, wholes
from sash.dialects._convolving import (
    Growth,
    grown,
    lengthened,
    natural_size,
    require_kernel,
    require_under,
    sliding,
    spreading,
)
from sash.dialects._layers import sizes_of
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Window
from sash.dialects.mxnet._text import from_text
from sash.geometry.axes import Axis, Shape, ceil_div
from sash.ops.convolution import Convolve, Place
from sash.ops.operation import operation
from sash.ops.weights import KernelLast, WeightSizes

_LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}


@operation
def Convolution(
    kernel: Ints | str,
    stride: Ints | str = (),
    dilate: Ints | str = (),
    pad: Ints | str = (),
    num_filter: int | str | None = None,
    num_group: int | str = 1,
    workspace: int | str = 1024,
    no_bias: bool | str = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool | str = False,
    layout: str | None = None,
    name: str | None = None,
) -> Convolve:
    """A convolution. The weight is (num_filter, inputs / num_group, *kernel), and `num_filter` is required."""
    _check_hints(workspace, cudnn_tune, cudnn_off)
    window = _window(kernel, stride, dilate, pad)
    return _operation(
        sliding(_layout(layout, window), window), window, num_filter, num_group, no_bias, transposed=False
    )


@operation
def Deconvolution(
    kernel: Ints | str,
    stride: Ints | str = (),
    dilate: Ints | str = (),
    pad: Ints | str = (),
    adj: Ints | str = (),
    target_shape: Ints | str = (),
    num_filter: int | str | None = None,
    num_group: int | str = 1,
    workspace: int | str = 512,
    no_bias: bool | str = True,
    cudnn_tune: str | None = None,
    cudnn_off: bool | str = False,
    layout: str | None = None,
    name: str | None = None,
) -> Convolve:
    """A transposed convolution. The weight is (inputs, num_filter / num_group, *kernel); `num_filter` is required."""
    _check_hints(workspace, cudnn_tune, cudnn_off)
    window = _window(kernel, stride, dilate, pad)
    extra = _per_axis("adj", adj, len(window.kernel), default=0)
    if any(wholes("target_shape", from_text(target_shape), least=0)):  # all zeros means none
        grow = _to_target(_per_axis("target_shape", target_shape, len(window.kernel), default=1))
    else:
        require_under("adj", adj, extra, window, or_dilation=False)
        grow = lengthened(extra)
    place = spreading(_layout(layout, window), window, grow)
    return _operation(place, window, num_filter, num_group, no_bias, transposed=True)


def _check_hints(workspace: object, cudnn_tune: object, cudnn_off: object) -> None:
    whole("workspace", from_text(workspace), least=0)
    choice("cudnn_tune", from_text(cudnn_tune), (None, "off", "limited_workspace", "fastest"))
    flag("cudnn_off", from_text(cudnn_off))


def _per_axis(name: str, value: object, rank: int, default: int) -> Shape:
    """A bare number is one entry. The default is also the least value."""
    given = wholes(name, from_text(value), default) or (default,) * rank
    return spread(name, given, given, rank)


def _window(kernel: object, stride: object, dilate: object, pad: object) -> Window:
    sizes = wholes("kernel", from_text(kernel))
    if not 1 <= (rank := len(sizes)) <= 3:
        raise refusal("kernel", kernel, f"has {rank} entries. Pass 1 to 3, as in (3, 3).")
    steps, gaps = _per_axis("stride", stride, rank, default=1), _per_axis("dilate", dilate, rank, default=1)
    return Window("kernel", sizes, steps, both_sides(_per_axis("pad", pad, rank, default=0)), gaps)


def _layout(layout: object, window: Window) -> DataFormat:
    """On the CPU, MXNet convolves channels first only."""
    choice("layout", from_text(layout), (None, _LAYOUTS[len(window.kernel)]))
    return DataFormat(len(window.kernel))


def _to_target(target: Shape) -> Growth:
    """`target_shape` replaces `pad` by half of the excess, rounded up, and `adj` by what that crops too much."""

    def grow(entry: int, axis: Axis) -> Axis:
        uncropped = natural_size(replace(axis, left=0, right=0))
        excess = uncropped - target[entry]
        if excess < 0:
            complaint = f"is more than the taps reach. Pass at most {uncropped} in place of {target[entry]}."
            raise refusal("target_shape", target, complaint)
        if excess % 2 >= axis.stride:
            complaint = (
                f"needs adj=1, which a stride of 1 forbids. Pass {target[entry] + 1} in place of {target[entry]}."
            )
            raise refusal("target_shape", target, complaint)
        return grown(replace(axis, left=ceil_div(excess, 2)), target[entry])

    return grow


def _operation(
    place: Place, window: Window, num_filter: object, num_group: object, no_bias: object, *, transposed: bool
) -> Convolve:
    outputs, groups = whole("num_filter", from_text(num_filter)), whole("num_group", from_text(num_group))
    unbiased = flag("no_bias", from_text(no_bias))
    if outputs % groups:
        raise refusal("num_group", num_group, f"does not divide num_filter. Pass a divisor of {outputs}.")

    def agree(weight_sizes: WeightSizes, has_bias: bool) -> None:
        require_kernel("kernel", window.kernel, weight_sizes)
        if outputs != (given := weight_sizes.outputs(transposed)):
            raise refusal("num_filter", num_filter, f"contradicts the weight, which gives {given}. Pass that number.")
        if has_bias == unbiased:
            fix = "but there is a bias. Drop it" if has_bias else "but there is no bias. Give one"
            raise refusal("no_bias", unbiased, f"is in effect, {fix}, or pass no_bias={not unbiased}.")

    def implied(inputs: int) -> tuple[Shape, ...]:
        sizes = sizes_of(inputs, outputs, groups, window.kernel, transposed=transposed)
        return op.shapes_of(sizes, has_bias=not unbiased)

    rank = len(window.kernel)
    op = Convolve(place, KernelLast(rank, "num_group", groups), transposed, rank=rank, agree=agree, implied=implied)
    return op
