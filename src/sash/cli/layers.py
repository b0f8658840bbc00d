"""Layers that know their own weights' shapes: PyTorch's modules, as written or printed, and MXNet's convolutions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sash.dialects import mxnet, torch
from sash.dialects._arguments import entries, flag, per_axis, refusal, whole, wholes
from sash.dialects.mxnet._text import from_text
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.operation import blaming
from sash.ops.pooling import Pool, Unpool
from sash.ops.quantised import QuantisedConvolve

Runnable = Pool | Unpool | Convolve | QuantisedConvolve

_SIZES = ("in_channels", "out_channels", "kernel_size")
_PLACEMENT = ("padding_mode", "device", "dtype")
# For each module, its function, and the order of its arguments where that is not the function's.
_KINDS: dict[str, tuple[str, tuple[str, ...]]] = {
    "MaxPool": ("max_pool", ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")),
    "AvgPool": ("avg_pool", ()),
    "LPPool": ("lp_pool", ()),
    "AdaptiveAvgPool": ("adaptive_avg_pool", ()),
    "AdaptiveMaxPool": ("adaptive_max_pool", ()),
    "MaxUnpool": ("max_unpool", ()),
    "Conv": ("conv", (*_SIZES, "stride", "padding", "dilation", "groups", "bias", *_PLACEMENT)),
    "ConvTranspose": (
        "conv_transpose",
        (*_SIZES, "stride", "padding", "output_padding", "groups", "bias", "dilation", *_PLACEMENT),
    ),
}
MODULES = tuple(f"{kind}{rank}d" for kind in _KINDS for rank in (1, 2, 3))


def from_module(
    name: str, args: Sequence[object], keywords: Mapping[str, object]
) -> tuple[Runnable, tuple[Shape, ...]]:
    """The operation of one of `MODULES`, and the shapes of the module's weight and bias."""
    stem, order = _KINDS[name[:-2]]
    function: Callable[..., Runnable] = getattr(torch, stem + name[-2:])
    if not order:
        return function(*args, **keywords), ()
    with blaming(name):
        given = bound(order, args, keywords)
        parameters = _take_parameters(name, given) if name.startswith("Conv") else ()
    return function(**given), parameters


def implied_parameters(op: Convolve, shape: Shape) -> tuple[Shape, ...]:
    """An MXNet symbol is written without its weight and bias, as its arguments and its input settle their shapes."""
    if op.call.function.__module__ != mxnet.Convolution.__module__ or len(shape) < 2:
        return ()
    given = {name: from_text(value) for name, value in op.call.arguments}
    outputs, groups = whole("num_filter", given["num_filter"]), whole("num_group", given.get("num_group", 1))
    kernel, has_bias = wholes("kernel", given["kernel"]), not flag("no_bias", given.get("no_bias", op.transposed))
    return _parameters(shape[1], outputs, groups, kernel, transposed=op.transposed, has_bias=has_bias)


def _parameters(
    inputs: int, outputs: int, groups: int, kernel: Shape, *, transposed: bool, has_bias: bool
) -> tuple[Shape, ...]:
    if inputs % groups or outputs % groups:
        raise refusal("groups", groups, f"does not divide both {inputs} and {outputs} channels. Pass one that does.")
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    return ((*channels, *kernel), (outputs,))[: 1 + has_bias]


def bound(order: Sequence[str], args: Sequence[object], keywords: Mapping[str, object]) -> dict[str, Any]:
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [inspect.Parameter(key, kind, default=required if key in _SIZES else None) for key in order]
    try:
        return dict(inspect.Signature(parameters).bind(*args, **keywords).arguments)
    except TypeError as error:
        raise SashError(f"{error}. Its arguments are {', '.join(order)}.") from None


def _take_parameters(name: str, given: dict[str, Any]) -> tuple[Shape, ...]:
    """Leaves in `given` only the arguments of the function."""
    groups = whole("groups", given.get("groups", 1))
    inputs, outputs = (whole(key, given.pop(key)) for key in _SIZES[:2])
    kernel = per_axis("kernel_size", given.pop("kernel_size"), int(name[-2]))
    mode, *_ = (given.pop(key, "zeros") for key in _PLACEMENT)
    if mode != "zeros" and any(side not in (0, "valid") for side in entries(given.get("padding", 0))):
        complaint = "pads with copies of cells, which no window rule does. Pass padding=0 and the padded shape."
        raise refusal("padding_mode", mode, complaint)
    has_bias = flag("bias", given.pop("bias", True))
    return _parameters(inputs, outputs, groups, kernel, transposed="Transpose" in name, has_bias=has_bias)
