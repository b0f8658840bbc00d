"""The pooling functions of `paddle.nn.functional`. `name` is accepted and has no effect."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod

from sash.dialects._arguments import (
    Ints,
    OutputSize,
    Padding,
    choice,
    flag,
    nonzero,
    per_axis,
    refusal,
)
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Place, Window, adaptive_on, toward_zero, unpool_on
from sash.dialects._types import floats
from sash.dialects.paddle._spelling import read_explicit, read_layout
from sash.geometry import rules
from sash.geometry.axes import Axis
from sash.geometry.policies import Extremum, Numbering, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool, Unpool

_MAXIMUM = Extremum(floor="float32")


@operation
def max_pool1d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Pool:
    """The largest cell of each 1-D window."""
    return _maximum(DataFormat(1), kernel_size, stride, padding, return_mask, ceil_mode)


@operation
def max_pool2d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Pool:
    """The largest cell of each 2-D window."""
    return _maximum(read_layout(2, data_format), kernel_size, stride, padding, return_mask, ceil_mode)


@operation
def max_pool3d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Pool:
    """The largest cell of each 3-D window."""
    return _maximum(read_layout(3, data_format), kernel_size, stride, padding, return_mask, ceil_mode)


@operation
def avg_pool1d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Pool:
    """The mean of each 1-D window."""
    return _average(DataFormat(1), kernel_size, stride, padding, ceil_mode, exclusive, None)


@operation
def avg_pool2d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Pool:
    """The mean of each 2-D window."""
    return _average(read_layout(2, data_format), kernel_size, stride, padding, ceil_mode, exclusive, divisor_override)


@operation
def avg_pool3d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Pool:
    """The mean of each 3-D window."""
    return _average(read_layout(3, data_format), kernel_size, stride, padding, ceil_mode, exclusive, divisor_override)


@operation
def lp_pool1d(
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
    name: str | None = None,
) -> Pool:
    """sum(x ** p) ** (1 / p) for each 1-D window, with no absolute value."""
    return _norm(read_layout(1, data_format), norm_type, kernel_size, stride, padding, ceil_mode)


@operation
def lp_pool2d(
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Pool:
    """sum(x ** p) ** (1 / p) for each 2-D window, with no absolute value."""
    return _norm(read_layout(2, data_format), norm_type, kernel_size, stride, padding, ceil_mode)


@operation
def adaptive_avg_pool1d(output_size: OutputSize, name: str | None = None) -> Pool:
    """The means of 1-D windows that share out the input."""
    return Pool(_adaptive(DataFormat(1), output_size), Total("real"), result_type=floats)


@operation
def adaptive_avg_pool2d(output_size: OutputSize, data_format: str = "NCHW", name: str | None = None) -> Pool:
    """The means of 2-D windows that share out the input."""
    return Pool(_adaptive(read_layout(2, data_format), output_size), Total("real"), result_type=floats)


@operation
def adaptive_avg_pool3d(output_size: OutputSize, data_format: str = "NCDHW", name: str | None = None) -> Pool:
    """The means of 3-D windows that share out the input."""
    return Pool(_adaptive(read_layout(3, data_format), output_size), Total("real"), result_type=floats)


@operation
def adaptive_max_pool1d(
    output_size: OutputSize, return_mask: bool = False, name: str | None = None, *, return_indices: bool = False
) -> Pool:
    """The maxima of 1-D windows that share out the input. `return_indices` is another name for `return_mask`."""
    return _adaptive_maximum(1, output_size, return_mask, return_indices)


@operation
def adaptive_max_pool2d(
    output_size: OutputSize, return_mask: bool = False, name: str | None = None, *, return_indices: bool = False
) -> Pool:
    """The maxima of 2-D windows that share out the input. `return_indices` is another name for `return_mask`."""
    return _adaptive_maximum(2, output_size, return_mask, return_indices)


@operation
def adaptive_max_pool3d(
    output_size: OutputSize, return_mask: bool = False, name: str | None = None, *, return_indices: bool = False
) -> Pool:
    """The maxima of 3-D windows that share out the input. `return_indices` is another name for `return_mask`."""
    return _adaptive_maximum(3, output_size, return_mask, return_indices)


@operation
def max_unpool1d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCL",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Unpool:
    """Put the maxima of `max_pool1d` back: call it on the values and their indices."""
    choice("data_format", data_format, ["NCL"])
    return unpool_on(DataFormat(1), kernel_size, stride, padding, output_size)


@operation
def max_unpool2d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Unpool:
    """Put the maxima of `max_pool2d` back: call it on the values and their indices."""
    choice("data_format", data_format, ["NCHW"])
    return unpool_on(DataFormat(2), kernel_size, stride, padding, output_size)


@operation
def max_unpool3d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCDHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Unpool:
    """Put the maxima of `max_pool3d` back: call it on the values and their indices."""
    choice("data_format", data_format, ["NCDHW"])
    return unpool_on(DataFormat(3), kernel_size, stride, padding, output_size)


def _window(layout: DataFormat, kernel_size: Ints, stride: Ints | None, padding: Padding, ceil_mode: bool) -> Window:
    kernel = per_axis("kernel_size", kernel_size, layout.rank)
    steps = kernel if stride is None else per_axis("stride", stride, layout.rank)
    rounds_up = flag("ceil_mode", ceil_mode)
    word = choice("padding", padding.upper(), ("SAME", "VALID")) if isinstance(padding, str) else None
    if word == "VALID" and rounds_up:
        raise refusal("padding", padding, "excludes ceil_mode=True. Pass padding=0 to keep a partial window.")

    def rule(axis: Axis) -> Axis:
        axis = rules.same(axis) if word == "SAME" else axis
        if not rounds_up:
            return toward_zero(axis)
        # Paddle adds stride - 1 and divides toward zero, which differs from a ceiling only if no window fits.
        outputs = toward_zero(replace(axis, right=axis.right + axis.stride - 1)).outputs
        return axis.reaching(outputs)

    return Window("kernel_size", kernel, steps, None if word else read_explicit(layout, padding), rule=rule, fewest=0)


def _adaptive(layout: DataFormat, output_size: OutputSize) -> Place:
    return adaptive_on(layout, output_size, least=0)


def _mask(wanted: bool) -> Numbering | None:
    return Numbering(dtype="int32") if wanted else None


def _maximum(
    layout: DataFormat, kernel_size: Ints, stride: Ints | None, padding: Padding, return_mask: bool, ceil_mode: bool
) -> Pool:
    window = _window(layout, kernel_size, stride, padding, ceil_mode)
    if flag("return_mask", return_mask):
        if layout.channels_last:
            raise refusal("return_mask", return_mask, "needs channels first. Transpose, and drop data_format.")
        if any(left != right for left, right in window.padding or ()):
            raise refusal("padding", padding, "differs left and right. Pad both sides alike, or drop return_mask.")
    return Pool(window.on(layout), _MAXIMUM, _mask(return_mask))


def _adaptive_maximum(rank: int, output_size: OutputSize, return_mask: bool, return_indices: bool) -> Pool:
    wanted = flag("return_mask", return_mask) | flag("return_indices", return_indices)
    return Pool(_adaptive(DataFormat(rank), output_size), _MAXIMUM, _mask(wanted))


def _average(
    layout: DataFormat,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Padding,
    ceil_mode: bool,
    exclusive: bool,
    divisor_override: float | None,
) -> Pool:
    window = _window(layout, kernel_size, stride, padding, ceil_mode)
    # The override rescales the average, so it is the divisor of whole windows only.
    scale = 1.0 if divisor_override is None else nonzero("divisor_override", divisor_override) / prod(window.kernel)
    total = Total("real" if flag("exclusive", exclusive) else "mirrored", divisor=scale)
    return Pool(window.on(layout), total, result_type=floats)


def _norm(
    layout: DataFormat, norm_type: float, kernel_size: Ints, stride: Ints | None, padding: Padding, ceil_mode: bool
) -> Pool:
    power = nonzero("norm_type", norm_type, infinite=True)
    if power == -inf:
        raise refusal("norm_type", norm_type, "has no meaning in Paddle. Pass a finite number, or inf for the maximum.")
    place = _window(layout, kernel_size, stride, padding, ceil_mode).on(layout)
    return Pool(place, _MAXIMUM if power == inf else Total(power=power), result_type=floats)
