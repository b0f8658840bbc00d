"""Checks of arrays and shapes that every operation makes."""

import operator
from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, Windows
from sash.problems import Array, DType, is_float

# Far above real use, and low enough that positions and offsets stay within 64 bits.
LONGEST_AXIS = 2**40
LARGEST_OUTPUT = 2**38


def as_array(value: ArrayLike, name: str = "the input") -> Array:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        raise SashError(
            f"{name} is a masked array, whose mask would be lost. "
            "Pass x.astype(float).filled(np.nan), with skip_nan=True in a plain function."
        )
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SashError(f"{name} is a {type(value).__name__} that NumPy cannot read as an array: {error}") from None


def as_shape(shape: Sequence[int]) -> Shape:
    try:
        sizes = tuple(operator.index(size) for size in shape)
    except TypeError:
        raise SashError(f"a shape is a sequence of whole numbers, such as x.shape, not {shape!r:.60}.") from None
    if any(size < 0 for size in sizes):
        raise SashError(f"the shape {sizes} has a negative size. Give every size as a number from 0.")
    return sizes


def supported(dtype: DType) -> DType:
    """The type in this machine's byte order."""
    if not (is_float(dtype) or dtype.kind in "iub") or dtype.itemsize > 8:
        raise SashError(f"arrays of {dtype} are not supported. Convert to a float of up to 64 bits or an integer type.")
    return dtype if dtype.isnative else dtype.newbyteorder()


def require_within_limits(windows: Sequence[Windows], output_shape: Shape) -> None:
    for axis in windows:
        if isinstance(axis, Axis) and (longest := max(axis.span, axis.padded, axis.stride, axis.dilation)) > LONGEST_AXIS:
            raise SashError(f"a window, stride or padded axis of {longest} cells is past the limit of 2**40. Shrink it.")
    if prod(max(size, 1) for size in output_shape) > LARGEST_OUTPUT:
        raise SashError(f"an output of shape {output_shape} is past the limit of 2**38 cells. Ask for a smaller one.")
