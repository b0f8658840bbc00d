"""What a kernel's values decide: the type that its sums are taken in, and its form."""

import functools
from typing import Literal, NamedTuple

import numpy as np

from sash.problems import LARGEST_EXACT_FLOAT32, Array, DType, is_float, largest_whole_sum

# A separable kernel is an outer product. Of the others, a sparse one has a weight of zero.
Form = Literal["separable", "sparse", "dense"]


class Weights(NamedTuple):
    values: Array  # These are the kernel's in row-major order, or else each axis's factor in turn, in the working type.
    form: Form


def prepared(kernel: Array, source: DType, result: DType) -> Weights:
    if (worst := largest_whole_sum(source, kernel, result)) is None:
        kernel, working = kernel.astype(np.float64), _float_type(source, result)
    else:
        kernel, working = kernel.astype(np.int64), _exact_type(worst)
    factors = _factors(kernel, working) if sum(size > 1 for size in kernel.shape) > 1 else None
    with np.errstate(over="ignore"):
        values = np.concatenate(factors or [kernel.ravel()]).astype(working)
    return Weights(values, "separable" if factors else "dense" if values.all() else "sparse")


def _exact_type(worst: float) -> DType:
    """Whole numbers are summed in the fastest type that holds their worst case."""
    return np.dtype(np.float32 if worst < LARGEST_EXACT_FLOAT32 else np.float64 if worst < 2**53 else np.int64)


def _float_type(source: DType, result: DType) -> DType:
    is_wide = result.itemsize > (4 if is_float(result) else 1) or source.itemsize > (4 if is_float(source) else 2)
    return np.dtype(np.float64 if is_wide else np.float32)


def _factors(kernel: Array, working: DType) -> list[Array] | None:
    """The lines through the largest weight, scaled so that their outer product would be the kernel."""
    peak = tuple(map(int, np.unravel_index(np.abs(kernel).argmax(), kernel.shape)))
    if not np.isfinite(kernel).all() or not kernel[peak]:
        return None
    lines = [np.moveaxis(kernel, axis, -1)[peak[:axis] + peak[axis + 1 :]] for axis in range(kernel.ndim)]
    if kernel.dtype.kind == "i":
        factors, allowed = [line // np.gcd.reduce(line) for line in lines], 0.0
    else:
        factors, allowed = [line / kernel[peak] for line in lines], 4 * kernel.ndim * float(np.finfo(working).eps)
    product = functools.reduce(np.multiply.outer, factors)
    scale = kernel[peak] // product[peak] if kernel.dtype.kind == "i" else kernel[peak]
    is_product = (np.abs(product * scale - kernel) <= allowed * np.abs(kernel)).all()
    return [factors[0] * scale, *factors[1:]] if is_product else None
