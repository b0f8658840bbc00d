"""Scales and zero points: what they may be, and what kernels want in their place.

A quantised integer q stands for (q - zero point) * scale.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sash.errors import SashError
from sash.problems import Array, Convolution, DType, is_float, largest_product

BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
INT32 = np.dtype(np.int32)


class QuantisedCall(NamedTuple):
    """A convolution of bytes with its arrays, as kernels and the reference take them."""

    problem: Convolution
    x: Array
    zero_point: int
    weights: Array  # They are in the dialect's order, and their zero point is taken off.
    operands: Mapping[str, Array]  # These are the epilogue's.


def checked_scale(name: str, scale: Array) -> Array:
    """As float32."""
    if not is_float(scale.dtype) and scale.dtype.kind not in "iu":
        raise SashError(f"{name} is {scale.dtype}. Pass a float32.")
    with np.errstate(over="ignore"):
        single = scale.astype(np.float32, copy=False)
    if not (is_right := np.isfinite(single) & (single > 0)).all():
        raise SashError(f"{name} has the value {scale[~is_right][0]}, but a scale is a finite, positive float32.")
    return single


def checked_factor(name: str, factor: Array) -> Array:
    """A product of scales, which may underflow."""
    if not np.isfinite(factor).all():
        raise SashError(f"{name} has the value inf in float32. Pass scales that lie closer together.")
    return factor


def checked_zero_point(name: str, zero_point: Array, dtype: DType) -> Array:
    """As int32. It belongs to a tensor of the given type."""
    if zero_point.dtype.kind not in "iu":
        raise SashError(f"{name} is {zero_point.dtype}, but a zero point is an integer. Pass a {dtype}.")
    limits = np.iinfo(dtype)
    for value in map(int, (zero_point.min(initial=0), zero_point.max(initial=0))):
        if not limits.min <= value <= limits.max:
            raise SashError(f"{name} has the value {value}, outside the {limits.min} to {limits.max} of {dtype}.")
    return zero_point.astype(INT32)


def centred(weights: Array, zero_point: Array) -> Array:
    """Bytes less their zero point: int8 if all fit, which is quicker to multiply, and otherwise int16."""
    if weights.dtype == np.int8 and not zero_point.any():
        return weights
    wide = weights.astype(np.int16) - zero_point.astype(np.int16)
    return wide.astype(np.int8) if wide.min(initial=0) >= -128 and wide.max(initial=0) <= 127 else wide


def largest_biased_sum(problem: Convolution, bias: Array | None) -> int:
    return problem.largest_sum + (0 if bias is None else int(np.abs(bias, dtype=np.int64).max(initial=0)))


def may_overflow(problem: Convolution, bias: Array | None = None) -> bool:
    """Whether any input and weights of the problem's types could take a sum out of int32."""
    return largest_biased_sum(problem, bias) >= 2**31


def most_terms(weights: DType) -> int:
    return (2**31 - 1) // largest_product(weights)


def require_short_window(problem: Convolution) -> None:
    if may_overflow(problem):
        most = most_terms(problem.types.weights)
        raise SashError(
            f"a window of {problem.terms} products could overflow int32, which holds {most} of them. "
            "Split the channels, and add the results up in int64."
        )


@np.errstate(all="ignore")
def quantised(values: Array, scale: Array, zero_point: Array, dtype: DType) -> Array:
    """As ONNX defines it. NaN gives the least integer."""
    limits = np.iinfo(dtype)
    return np.asarray(np.fmin(np.fmax(np.rint(values / scale) + zero_point, limits.min), limits.max), dtype)


def dequantised(integers: Array, scale: Array, zero_point: Array) -> Array:
    return np.asarray((integers.astype(np.float32) - zero_point.astype(np.float32)) * scale)
