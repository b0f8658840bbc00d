"""The pooling functions of `torch.nn.functional`."""

from collections.abc import Mapping, Sequence
from math import isinf, prod

from sash.dialects._arguments import (
    LARGEST,
    Ints,
    OutputSize,
    both_sides,
    flag,
    nonzero,
    per_axis,
    refusal,
    unwrapped,
    whole,
)
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Place, Window, adaptive_on, floor, require_cells, unpool_on
from sash.dialects._types import floats, floats_and
from sash.geometry import rules
from sash.geometry.axes import Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool, Unpool


@operation
def max_pool1d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pool:
    """The largest cell of each 1-D window."""
    return _maximum(_sliding(_window(1, kernel_size, stride, padding, dilation, ceil_mode)), return_indices)


@operation
def max_pool2d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pool:
    """The largest cell of each 2-D window."""
    return _maximum(_sliding(_window(2, kernel_size, stride, padding, dilation, ceil_mode)), return_indices)


@operation
def max_pool3d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pool:
    """The largest cell of each 3-D window."""
    return _maximum(_sliding(_window(3, kernel_size, stride, padding, dilation, ceil_mode)), return_indices)


@operation
def max_pool1d_with_indices(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pool:
    """`max_pool1d` with its indices, whatever `return_indices` says."""
    return _maximum(_sliding(_window(1, kernel_size, stride, padding, dilation, ceil_mode)), True)


@operation
def max_pool2d_with_indices(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pool:
    """`max_pool2d` with its indices, whatever `return_indices` says."""
    return _maximum(_sliding(_window(2, kernel_size, stride, padding, dilation, ceil_mode)), True)


@operation
def max_pool3d_with_indices(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pool:
    """`max_pool3d` with its indices, whatever `return_indices` says."""
    return _maximum(_sliding(_window(3, kernel_size, stride, padding, dilation, ceil_mode)), True)


@operation
def avg_pool1d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Pool:
    """The mean of each 1-D window."""
    return _average(_window(1, kernel_size, stride, padding, 1, ceil_mode), count_include_pad, None)


@operation
def avg_pool2d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Pool:
    """The mean of each 2-D window."""
    return _average(_window(2, kernel_size, stride, padding, 1, ceil_mode), count_include_pad, divisor_override)


@operation
def avg_pool3d(
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Pool:
    """The mean of each 3-D window."""
    return _average(_window(3, kernel_size, stride, padding, 1, ceil_mode), count_include_pad, divisor_override)


@operation
def lp_pool1d(norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False) -> Pool:
    """(mean(x ** p) * cells) ** (1 / p) for each 1-D window, with no absolute value."""
    return _norm(1, norm_type, kernel_size, stride, ceil_mode)


@operation
def lp_pool2d(norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False) -> Pool:
    """(mean(x ** p) * cells) ** (1 / p) for each 2-D window, with no absolute value."""
    return _norm(2, norm_type, kernel_size, stride, ceil_mode)


@operation
def lp_pool3d(norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False) -> Pool:
    """(mean(x ** p) * cells) ** (1 / p) for each 3-D window, with no absolute value."""
    return _norm(3, norm_type, kernel_size, stride, ceil_mode)


@operation
def adaptive_avg_pool1d(output_size: OutputSize) -> Pool:
    """The means of 1-D windows that share out the input."""
    return Pool(_adaptive(1, output_size), Total("real"), result_type=floats)


@operation
def adaptive_avg_pool2d(output_size: OutputSize) -> Pool:
    """The means of 2-D windows that share out the input."""
    return Pool(_adaptive(2, output_size), Total("real"), result_type=floats)


@operation
def adaptive_avg_pool3d(output_size: OutputSize) -> Pool:
    """The means of 3-D windows that share out the input."""
    return Pool(_nonempty(1, _adaptive(3, output_size)), Total("real"), result_type=floats)


@operation
def adaptive_max_pool1d(output_size: OutputSize, return_indices: bool = False) -> Pool:
    """The maxima of 1-D windows that share out the input."""
    return _maximum(_nonempty(1, _adaptive(1, output_size)), return_indices)


@operation
def adaptive_max_pool2d(output_size: OutputSize, return_indices: bool = False) -> Pool:
    """The maxima of 2-D windows that share out the input."""
    return _maximum(_nonempty(1, _adaptive(2, output_size)), return_indices)


@operation
def adaptive_max_pool3d(output_size: OutputSize, return_indices: bool = False) -> Pool:
    """The maxima of 3-D windows that share out the input."""
    return _maximum(_nonempty(1, _adaptive(3, output_size)), return_indices)


@operation
def adaptive_max_pool1d_with_indices(output_size: OutputSize, return_indices: bool = False) -> Pool:
    """`adaptive_max_pool1d` with its indices, whatever `return_indices` says."""
    return _maximum(_nonempty(1, _adaptive(1, output_size)), True)


@operation
def adaptive_max_pool2d_with_indices(output_size: OutputSize, return_indices: bool = False) -> Pool:
    """`adaptive_max_pool2d` with its indices, whatever `return_indices` says."""
    return _maximum(_nonempty(1, _adaptive(2, output_size)), True)


@operation
def adaptive_max_pool3d_with_indices(output_size: OutputSize, return_indices: bool = False) -> Pool:
    """`adaptive_max_pool3d` with its indices, whatever `return_indices` says."""
    return _maximum(_nonempty(1, _adaptive(3, output_size)), True)


@operation
def max_unpool1d(
    kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, output_size: Sequence[int] | None = None
) -> Unpool:
    """Put the maxima of `max_pool1d` back: call it on the values and their indices."""
    return _unpool(1, kernel_size, stride, padding, output_size)


@operation
def max_unpool2d(
    kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, output_size: Sequence[int] | None = None
) -> Unpool:
    """Put the maxima of `max_pool2d` back: call it on the values and their indices."""
    return _unpool(2, kernel_size, stride, padding, output_size)


@operation
def max_unpool3d(
    kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, output_size: Sequence[int] | None = None
) -> Unpool:
    """Put the maxima of `max_pool3d` back: call it on the values and their indices."""
    return _unpool(3, kernel_size, stride, padding, output_size)


def _layout(rank: int) -> DataFormat:
    return DataFormat(rank, batch_optional=True)


def _window(
    rank: int, kernel_size: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Window:
    kernel = per_axis("kernel_size", unwrapped(kernel_size), rank)
    sides = per_axis("padding", unwrapped(padding), rank, least=0)
    most = tuple(size // 2 for size in kernel)
    if any(side > limit for side, limit in zip(sides, most, strict=True)):
        complaint = f"is over half of kernel_size={kernel_size}, whatever the dilation. Pass at most {most}."
        raise refusal("padding", padding, complaint)
    return Window(
        "kernel_size",
        kernel,
        kernel if stride in (None, ()) else per_axis("stride", unwrapped(stride), rank),
        both_sides(sides),
        per_axis("dilation", unwrapped(dilation), rank),
        rules.ceil if flag("ceil_mode", ceil_mode) else floor,
    )


def _nonempty(axis: int, place: Place) -> Place:
    """Refuse an input with no channels. Adaptive pooling looks for them on axis 1, with or without a batch."""

    def checked(shape: Shape) -> Mapping[int, Windows]:
        placed = place(shape)
        require_cells(shape, [axis % len(shape)])
        return placed

    return checked


def _sliding(window: Window) -> Place:
    rank = len(window.kernel)
    return _nonempty(-1 - rank, window.on(_layout(rank)))


def _averaging(window: Window) -> Place:
    """In 3-D alone, the kernel must fit without the help of padding or ceil_mode."""
    sliding = _sliding(window)
    if len(window.kernel) < 3:
        return sliding
    bare = _sliding(Window(window.name, window.kernel, window.stride))

    def place(shape: Shape) -> Mapping[int, Windows]:
        bare(shape)
        return sliding(shape)

    return place


def _adaptive(rank: int, output_size: OutputSize) -> Place:
    return adaptive_on(_layout(rank), output_size, least=0)


def _maximum(place: Place, return_indices: bool) -> Pool:
    return Pool(place, Extremum(), Numbering() if flag("return_indices", return_indices) else None)


def _average(window: Window, count_include_pad: bool, divisor_override: int | None) -> Pool:
    total = Total("padded" if flag("count_include_pad", count_include_pad) else "real", truncate=True)
    if divisor_override is not None:
        divisor = whole("divisor_override", divisor_override, least=-LARGEST)
        total = Total(divisor=nonzero("divisor_override", divisor), truncate=True)
    return Pool(_averaging(window), total, result_type=floats_and("int64"))


def _norm(rank: int, norm_type: float, kernel_size: Ints, stride: Ints | None, ceil_mode: bool) -> Pool:
    power = nonzero("norm_type", norm_type, infinite=True)
    window = _window(rank, per_axis("kernel_size", kernel_size, rank), stride, 0, 1, ceil_mode)
    if isinf(power):
        return Pool(_sliding(window), Extremum(largest=power > 0, absolute=True))
    if rank == 1:
        whole("kernel_size", kernel_size)  # PyTorch multiplies by it
    return Pool(
        _averaging(window),
        Total("real", divisor=1 / prod(window.kernel), power=power, flat_at_zero=True),
        result_type=floats,
    )


def _unpool(rank: int, kernel_size: Ints, stride: Ints | None, padding: Ints, output_size: object) -> Unpool:
    shared = unpool_on(_layout(rank), kernel_size, stride, padding, output_size)

    def place(shape: Shape, requested: Shape | None) -> tuple[tuple[int, ...], Shape]:
        placed = shared.place(shape, requested)
        require_cells(shape, [1])
        return placed

    return Unpool(place)
