"""The result types of the plain functions: those of np.sum and np.mean, unless `dtype` chooses."""

from collections.abc import Callable

import numpy as np

from sash.dialects._arguments import refusal
from sash.dialects._types import ResultType
from sash.problems import DType, arithmetic_dtype, is_float


def mean_type(dtype: object, *, integers: bool = True) -> ResultType:
    chosen = _parse(dtype, integers)

    def result_type(source: DType, cells: int) -> DType:
        if chosen is not None:
            return _suited(chosen, source)
        return source if is_float(source) else np.dtype(np.float64)

    return result_type


def sum_type(dtype: object) -> ResultType:
    chosen = _parse(dtype, integers=True)

    def result_type(source: DType, cells: int) -> DType:
        if chosen is None:
            return source if is_float(source) else _widest(source)
        if not is_float(_suited(chosen, source)):
            _require_room(chosen, source, cells)
        return chosen

    return result_type


def product_type(dtype: object) -> Callable[[DType, DType], DType]:
    """From the types of an array and of the kernel that filters it."""
    chosen = _parse(dtype, integers=True)

    def result_type(source: DType, kernel: DType) -> DType:
        if chosen is not None:
            return _suited(chosen, source)
        if is_float(source):
            return source
        return np.result_type(source, arithmetic_dtype(kernel)) if is_float(kernel) else np.dtype(np.int64)

    return result_type


def _widest(source: DType) -> DType:
    return np.dtype(np.uint64 if source.kind == "u" else np.int64)


def _parse(dtype: object, integers: bool) -> DType | None:
    if dtype is None:
        return None
    try:
        parsed = np.dtype(dtype) if isinstance(dtype, str) else None
    except (TypeError, ValueError, SyntaxError):
        parsed = None
    if parsed is None or parsed.itemsize > 8 or not (is_float(parsed) or (integers and parsed.kind in "iu")):
        kinds = "a float or integer type" if integers else "a float type"
        raise refusal("dtype", dtype, f"is not {kinds} of up to 64 bits. Pass one, such as 'float32'.")
    return np.dtype(parsed.type)  # in this machine's byte order


def _suited(chosen: DType, source: DType) -> DType:
    if is_float(source) and not is_float(chosen):
        raise refusal("dtype", chosen.name, f"cannot hold results from {source}. Pass a float type, and round after.")
    return chosen


def _require_room(chosen: DType, source: DType, cells: int) -> None:
    """Wide integers rarely use their whole range, so they are trusted, and wrap as in NumPy."""
    keeps_sign = not (source.kind == "i" and chosen.kind == "u")
    if keeps_sign and (chosen.itemsize == 8 or 4 <= source.itemsize <= chosen.itemsize):
        return
    low, high = (0, 1) if source.kind == "b" else (np.iinfo(source).min, np.iinfo(source).max)
    for worst in (high * cells, low * cells):
        if not np.iinfo(chosen).min <= worst <= np.iinfo(chosen).max:
            complaint = f"could overflow: {cells} cells of {source} can sum to {worst}. Pass '{_widest(source)}'."
            raise refusal("dtype", chosen.name, complaint)
