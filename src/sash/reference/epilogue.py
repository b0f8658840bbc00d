"""The epilogue: in float64, or after integer sums with every rounding that it is defined to have."""

import math
from collections.abc import Mapping

import numpy as np

from sash.epilogue import Activation, Epilogue
from sash.problems import Array, DType, is_float


@np.errstate(all="ignore")
def apply_epilogue(epilogue: Epilogue, values: Array, operands: Mapping[str, Array], channel_axis: int = 1) -> Array:
    """Give the values that are to be rounded, and then stored or added."""
    return _applied(
        epilogue, values, {name: np.asarray(own, np.float64) for name, own in operands.items()}, channel_axis
    )


@np.errstate(all="ignore")
def apply_to_integers(epilogue: Epilogue, sums: Array, operands: Mapping[str, Array], dtype: DType) -> Array:
    """Give the destination's values, from int64 sums whose second axis has the channels."""
    if epilogue.bias and operands["bias"].dtype.kind == "i":
        sums, epilogue = sums + operands["bias"].reshape(-1, *[1] * (sums.ndim - 2)), epilogue._replace(bias=False)
    if not epilogue.changes_values:
        return sums.astype(dtype)
    values = _applied(epilogue, sums.astype(np.float32), operands, 1)
    factor, zero_point = operands.get("quantisation", (1, 0))
    if epilogue.quantises:
        values = np.rint(values) + zero_point if epilogue.quantises == "onnx" else values * factor + zero_point
    if is_float(dtype):
        return values.astype(dtype)
    # The largest int32 is no float32, so the one below it is the bound.
    return np.clip(np.rint(values), np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**31 - 128)).astype(dtype)


def _applied(epilogue: Epilogue, values: Array, operands: Mapping[str, Array], channel_axis: int) -> Array:
    own = dict(operands)
    for name in epilogue.channel_operands:
        own[name] = own[name].reshape([-1 if axis == channel_axis else 1 for axis in range(values.ndim)])
    if epilogue.bias:
        values = values + own["bias"]
    if epilogue.scale:
        values = values * own["scale"]
    if epilogue.shift:
        values = values + own["shift"]
    if epilogue.residual:
        values = values + own["residual"]
    return activate(epilogue.activation, values, own.get("slopes")) if epilogue.activation else values


@np.errstate(all="ignore")
def activate(activation: Activation, x: Array, slopes: Array | None = None) -> Array:
    alpha, beta = activation.alpha, activation.beta
    functions = {
        "relu": lambda: np.maximum(x, 0),
        "clip": lambda: np.minimum(np.maximum(x, alpha), beta),
        "leaky_relu": lambda: np.where(x > 0, x, alpha * x),
        "prelu": lambda: np.where(x > 0, x, np.asarray(slopes) * x),
        "elu": lambda: np.where(x > 0, x, alpha * np.expm1(x)),
        "sigmoid": lambda: 1 / (1 + np.exp(-x)),
        "tanh": lambda: np.tanh(x),
        "silu": lambda: x / (1 + np.exp(-x)),
        "gelu": lambda: x * np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2,
        "gelu_tanh": lambda: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        "hard_swish": lambda: x * np.clip(x + 3, 0, 6) / 6,
        "hard_sigmoid": lambda: np.clip(alpha * x + beta, 0, 1),
    }
    return np.asarray(functions[activation.name]())  # type: ignore[no-untyped-call]
