"""The epilogue, in float64."""

import math
from collections.abc import Mapping

import numpy as np

from sash.epilogue import Activation, Epilogue
from sash.problems import Array


@np.errstate(all="ignore")
def apply_epilogue(epilogue: Epilogue, values: Array, operands: Mapping[str, Array], channel_axis: int = 1) -> Array:
    """Give the values that are to be rounded, and then stored or added."""
    own = {name: np.asarray(operands[name], np.float64) for name in epilogue.operands}
    for name in epilogue.channel_operands:
        own[name] = own[name].reshape([-1 if axis == channel_axis else 1 for axis in range(values.ndim)])
    if epilogue.bias:
        values = values + own["bias"]
    if epilogue.scale:
        values = values * own["scale"]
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
