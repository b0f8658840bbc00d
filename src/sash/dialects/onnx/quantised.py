"""ONNX's convolutions of bytes. They place their windows as `Conv` does."""

import numpy as np

from sash.dialects.onnx._spelling import List
from sash.dialects.onnx.convolution import convolution
from sash.epilogue import PLAIN, Epilogue
from sash.errors import SashError
from sash.ops.convolution import Convolve
from sash.ops.operation import operation
from sash.ops.quantised import Given, Parameters, QuantisedConvolve, as_vector, require_bytes
from sash.problems import DType
from sash.quantisation import BYTES, INT32, centred, checked_factor, checked_scale, checked_zero_point

_NO_ZERO_POINT = np.array(0)


@operation
def ConvInteger(
    *,
    auto_pad: str = "NOTSET",
    dilations: List = None,
    group: int = 1,
    kernel_shape: List = None,
    pads: List = None,
    strides: List = None,
) -> QuantisedConvolve:
    """Exact int32 sums of bytes. Its inputs are x, w, and perhaps x_zero_point and w_zero_point."""
    windows = convolution(auto_pad, dilations, group, kernel_shape, pads, strides)
    return QuantisedConvolve(windows, read=_sums, names=("w", "x_zero_point", "w_zero_point"), least=1)


@operation
def QLinearConv(
    *,
    auto_pad: str = "NOTSET",
    dilations: List = None,
    group: int = 1,
    kernel_shape: List = None,
    pads: List = None,
    strides: List = None,
) -> QuantisedConvolve:
    """From bytes to bytes. Its inputs are x and w, each with a scale and a zero point, then y's, and perhaps B."""
    windows = convolution(auto_pad, dilations, group, kernel_shape, pads, strides)
    names = "x_scale", "x_zero_point", "w", "w_scale", "w_zero_point", "y_scale", "y_zero_point", "B"
    return QuantisedConvolve(windows, read=_requantised, names=names, least=7)


def _sums(op: Convolve, source: DType, given: Given) -> Parameters:
    w = given["w"]
    require_bytes("w", w.dtype)
    op.weights.read(w.shape, None)
    x_zero_point, w_zero_point = (
        as_vector(name, checked_zero_point(name, given.get(name, _NO_ZERO_POINT), dtype), channels)
        for name, dtype, channels in (("x_zero_point", source, 1), ("w_zero_point", w.dtype, len(w)))
    )
    return Parameters(centred(w, w_zero_point.reshape(-1, *[1] * (w.ndim - 1))), x_zero_point.item(), INT32, PLAIN, {})


def _requantised(op: Convolve, source: DType, given: Given) -> Parameters:
    """The result has the type of its zero point, or the input's if that is a plain number."""
    sums, filters, y_zero_point = _sums(op, source, given), len(given["w"]), given["y_zero_point"]
    destination = y_zero_point.dtype if y_zero_point.dtype in BYTES else source
    y_zero_point = as_vector("y_zero_point", checked_zero_point("y_zero_point", y_zero_point, destination))
    x_scale, w_scale, y_scale = (
        as_vector(name, checked_scale(name, given[name]), channels)
        for name, channels in (("x_scale", 1), ("w_scale", filters), ("y_scale", 1))
    )
    with np.errstate(all="ignore"):
        scale = checked_factor("x_scale * w_scale / y_scale", x_scale * w_scale / y_scale)
    operands = {"scale": scale, "quantisation": np.array([1, y_zero_point.item()], np.float32)}
    if (bias := given.get("B")) is not None:
        if bias.dtype.name != "int32" or bias.shape != (filters,):
            raise SashError(f"B is {bias.shape} {bias.dtype}. Pass {(filters,)} int32, in units of x_scale * w_scale.")
        operands["bias"] = bias.astype(INT32)
    epilogue = Epilogue(bias=bias is not None, scale=True, quantises="onnx")
    return sums._replace(destination=destination, epilogue=epilogue, operands=operands)
