"""Checks of arrays and shapes that every operation makes."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from math import isfinite, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sash.chunked import any_lazy
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, SomeWindows, Windows
from sash.geometry.borders import Border
from sash.problems import Array, DType, Pooling, is_float
from sash.runtime.layout import ArrayForm

# Far above real use, and low enough that positions and offsets stay within 64 bits.
LONGEST_AXIS = 2**40
LARGEST_DILATION = 2**31
MOST_NUMBERED_TAPS = 2**56
LARGEST_OUTPUT = 2**38

# These bound the shapes that may be explained without arrays. NumPy 1 has as many axes.
MOST_AXES = 32
LARGEST_INPUT = 2**56


def as_array(value: ArrayLike | None, name: str = "the input") -> Array:
    if type(value) is np.ndarray:
        return value
    if value is None:
        raise SashError("an input is None. Pass an array there; only a last, optional input may be left out.")
    if any_lazy([value]):
        raise SashError(
            f"{name} is a Dask array, which cannot be taken here. If it fits in memory, pass its compute()."
        )
    try:
        array = np.asanyarray(value)  # which keeps the mask that an `__array__` method gives
    except (TypeError, ValueError, RuntimeError, np.ma.MaskError) as error:
        raise SashError(f"{name} is a {type(value).__name__} that NumPy cannot read as an array: {error}") from None
    if _has_mask(array) or _has_mask(value):
        raise SashError(
            f"{name} is or holds a masked array, whose mask would be lost. "
            "Pass x.astype(float).filled(np.nan), with skip_nan=True in a plain pool."
        )
    return np.asarray(array)


def _has_mask(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not set(map(type, value)) <= {float, int, bool} and any(map(_has_mask, value))
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def as_gradient(value: ArrayLike, shape: Shape, dtype: DType) -> Array:
    grad = as_array(value, "grad")
    if grad.shape != shape or grad.dtype.name != dtype.name:
        raise SashError(
            f"grad is {grad.shape} {grad.dtype}, but the result is {shape} {dtype}. "
            "Pass a gradient with the result's shape and type."
        )
    return grad


def require_differentiable(dtype: DType) -> None:
    if not is_float(dtype):
        raise SashError(f"the input is {dtype}, which has no gradient. Pass x.astype('float32').")


def as_shape(shape: Sequence[int]) -> Shape:
    try:
        sizes = tuple(operator.index(size) for size in shape)
    except TypeError:
        raise SashError(f"a shape is a sequence of whole numbers, such as x.shape, not {shape!r:.60}.") from None
    if any(size < 0 for size in sizes):
        raise SashError(f"the shape {sizes} has a negative size. Give every size as a number from 0.")
    return sizes


def as_shapes(given: Sequence[Sequence[int] | None], counts: tuple[int, ...], wanted: str) -> tuple[Shape, ...]:
    """One shape for each input of an operation, which takes one of `counts` of them."""
    if len(given) not in counts:
        raise SashError(f"it takes {wanted}, not {len(given)} arguments. Pass each as a tuple, such as x.shape.")
    shapes = tuple(as_shape(shape) for shape in given)  # type: ignore[arg-type]  # It refuses None.
    for shape in shapes:
        if len(shape) > MOST_AXES or prod(max(size, 1) for size in shape) > LARGEST_INPUT:
            raise SashError(f"the shape {shape!s:.80} is past the limit of {MOST_AXES} axes or 2**56 cells.")
    return shapes


def supported(dtype: DType) -> DType:
    """The type in this machine's byte order."""
    if not ((is_float(dtype) and dtype.itemsize > 1) or dtype.kind in "iub") or dtype.itemsize > 8:
        raise SashError(f"arrays of {dtype} are not supported. Convert to a float of 16 to 64 bits or an integer type.")
    return dtype if dtype.isnative else dtype.newbyteorder()


def require_within_limits(windows: Sequence[Windows], output_shape: Shape) -> None:
    for axis in windows:
        if not isinstance(axis, Axis):
            continue
        if (longest := max(axis.span, axis.padded, axis.stride)) > LONGEST_AXIS:
            raise SashError(
                f"a window, stride or padded axis of {longest} cells is past the limit of 2**40. Shrink it."
            )
        if axis.dilation > LARGEST_DILATION:
            raise SashError(f"a dilation of {axis.dilation} is past the limit of 2**31. Shrink it.")
    if prod(max(size, 1) for size in output_shape) > LARGEST_OUTPUT:
        raise SashError(f"an output of shape {output_shape} is past the limit of 2**38 cells. Ask for a smaller one.")


def with_borders_in(dtype: DType, windows: Iterable[SomeWindows]) -> tuple[SomeWindows, ...]:
    """A border's cells have the input's type. Its constant is rounded here, once, so that every kernel agrees."""
    return tuple([_with_border_in(dtype, axis) for axis in windows])


def _with_border_in(dtype: DType, axis: SomeWindows) -> SomeWindows:
    if not isinstance(axis, Axis) or not axis.border or axis.border.repeats_cells:
        return axis
    value = axis.border.value
    with np.errstate(all="ignore"):
        held = (float if is_float(dtype) else int)(np.array(value).astype(dtype))
    # np.pad would wrap or cut such a number without a word.
    if (isfinite(held) != isfinite(value)) if is_float(dtype) else held != value:
        raise SashError(f"the input is {dtype}, which cannot hold the border's {value:g}. Pass x.astype(float).")
    return replace(axis, border=Border("constant", held)) if is_float(dtype) and isfinite(held) else axis


def require_indices_fit(problem: Pooling) -> None:
    if numbering := problem.numbering:
        steps = numbering.steps(problem.shape, problem.axes)
        last = sum(step * (size - 1) for step, size in zip(steps, problem.shape, strict=True))
        if last > np.iinfo(numbering.dtype).max and all(problem.shape):
            raise SashError(
                f"indices of an input of shape {problem.shape} reach {last}, past the limit of {numbering.dtype}. "
                "Ask for int64 indices where the framework has them, or use sash.max_pool(..., return_indices=True)."
            )


def as_outputs(out: object, expected: Sequence[ArrayForm], accumulate: bool) -> list[Array | None]:
    """`out` as one entry for each output: an array for the first, or a tuple in which None asks for a new one."""
    given: list[Any] = [*out] if isinstance(out, tuple) else [out] + [None] * (len(expected) - 1)
    if len(given) != len(expected):
        raise SashError(f"out has {len(given)} entries, but there are {len(expected)} results. Give one for each.")
    if accumulate not in (True, False):
        raise SashError(f"accumulate={accumulate!r}: pass True or False.")
    if accumulate and expected[0].dtype.kind == "b":
        raise SashError("accumulate=True cannot add bools. Write `out |= result`, or pool x.astype('uint8').")
    if accumulate and all(array is None for array in given):
        raise SashError("accumulate=True adds into out, which is missing. Pass out=, an array of the result's shape.")
    for array, form in zip(given, expected, strict=True):
        if array is None:
            continue
        wanted = f"Pass np.empty({form.shape}, '{form.dtype}')."
        if not isinstance(array, np.ndarray) or hasattr(array, "mask"):
            raise SashError(f"out must be a plain NumPy array, not a {type(array).__name__}. {wanted}")
        if array.shape != form.shape or array.dtype.name != form.dtype.name:
            raise SashError(
                f"out is {array.shape} {array.dtype}, but the result is {form.shape} {form.dtype}. {wanted}"
            )
        if not array.flags.writeable or (array.strides != form.strides and _overlaps_itself(array)):
            raise SashError(f"out is read-only, broadcast or overlaps itself, so it cannot hold the result. {wanted}")
    if any(np.shares_memory(*pair) for pair in combinations([array for array in given if array is not None], 2)):
        raise SashError("two entries of out share memory. Pass a separate array for each result.")
    return given


def _overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    # Strides are the same everywhere, so two cells that meet can be moved to index 0 on the axes where they agree.
    corners = (array[(0,) * axis] for axis in range(array.ndim))
    return any(np.shares_memory(corner[:1], corner[1:]) for corner in corners)
