"""ONNX's pooling operators, by the specification of opset 22. Attributes are keywords, and inputs stay inputs."""

from collections.abc import Mapping, Sequence

from sash.dialects._arguments import flag, refusal, whole
from sash.dialects._layout import DataFormat, rank_of
from sash.dialects._placing import Place, Window, global_on
from sash.dialects._types import floats
from sash.dialects.onnx._spelling import List, read_window
from sash.geometry.axes import Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool, Unpool


@operation
def MaxPool(
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: List = None,
    pads: List = None,
    storage_order: int = 0,
    strides: List = None,
    return_indices: bool = False,
) -> Pool:
    """The largest cell of each window. `return_indices` asks for the second output."""
    place = _sliding(read_window(kernel_shape, strides, pads, dilations, auto_pad, ceil_mode))
    numbering = Numbering("tensor", column_major=flag("storage_order", storage_order))
    return Pool(place, Extremum(), numbering if flag("return_indices", return_indices) else None)


@operation
def AveragePool(
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: List = None,
    pads: List = None,
    strides: List = None,
) -> Pool:
    """The mean of each window."""
    total = Total("padded" if flag("count_include_pad", count_include_pad) else "real")
    return Pool(_sliding(read_window(kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)), total, None, floats)


@operation
def LpPool(
    kernel_shape: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: List = None,
    p: int = 2,
    pads: List = None,
    strides: List = None,
) -> Pool:
    """The Lp norm of each window."""
    return _norm(_sliding(read_window(kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)), p)


@operation
def GlobalMaxPool() -> Pool:
    """The largest cell of each channel."""
    return Pool(_global, Extremum())


@operation
def GlobalAveragePool() -> Pool:
    """The mean of each channel."""
    return Pool(_global, Total("real"), result_type=floats)


@operation
def GlobalLpPool(*, p: int = 2) -> Pool:
    """The Lp norm of each channel."""
    return _norm(_global, p)


@operation
def MaxUnpool(kernel_shape: Sequence[int], *, pads: List = None, strides: List = None) -> Unpool:
    """Put the maxima of `MaxPool` back: call it on the values, their indices and, if you like, the output's shape."""
    window = read_window(kernel_shape, strides, pads, None, "NOTSET", 0)

    def place(shape: Shape, requested: Shape | None) -> tuple[tuple[int, ...], Shape]:
        axes = DataFormat(len(window.kernel)).axes(shape)
        if requested is None:
            requested = window.unpooled(shape, axes, "output_shape", None)
        elif len(requested) != len(shape) or requested[:2] != shape[:2]:
            complaint = f"does not suit values of shape {shape}. Pass {len(shape)} sizes that start with {shape[:2]}."
            raise refusal("output_shape", requested, complaint)
        return tuple(range(len(shape))), requested

    return Unpool(place, takes_shape=True)


def _sliding(window: Window) -> Place:
    return window.on(DataFormat(len(window.kernel)))


def _global(shape: Shape) -> Mapping[int, Windows]:
    return global_on(DataFormat(rank_of(shape)))(shape)


def _norm(place: Place, p: int) -> Pool:
    return Pool(place, Total(power=float(whole("p", p)), absolute=True, flat_at_zero=True), result_type=floats)
