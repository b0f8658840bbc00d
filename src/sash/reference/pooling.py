"""Pooling and unpooling."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from sash.geometry.axes import Windows, inside
from sash.geometry.policies import Extremum, Numbering, Total
from sash.problems import Array, DType, Pooling, Unpooling, is_float, starting_value
from sash.reference.borders import border_widths, with_borders
from sash.reference.epilogue import apply_epilogue

Selector = tuple[slice | int, ...]


def windows(problem: Pooling) -> Iterator[tuple[tuple[int, ...], Selector, Selector]]:
    """Each window's coordinates, the selector of its output, and that of its cells in the input with its borders."""
    for position in np.ndindex(*(axis.outputs for axis in problem.windows)):
        output: list[slice | int] = [slice(None)] * len(problem.shape)
        cells = list(output)
        for number, axis, index in zip(problem.axes, problem.windows, position, strict=True):
            left, right = border_widths(axis)
            taps = inside(axis.window(index), -left, axis.size + right)
            output[number] = index
            cells[number] = slice(left + taps.start, left + taps.stop, taps.step) if taps else slice(0)
        yield position, tuple(output), tuple(cells)


def flatten(array: Array, axes: tuple[int, ...]) -> Array:
    """Move the axes to the end and make them one, in row-major order."""
    others = [size for axis, size in enumerate(array.shape) if axis not in axes]
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    return moved.reshape(*others, prod(array.shape[axis] for axis in axes))


def by_axis(problem: Pooling) -> dict[int, Windows]:
    return dict(zip(problem.axes, problem.windows, strict=True))


def pool(problem: Pooling, x: Array, **operands: Array) -> Array | tuple[Array, Array]:
    """The keywords are the epilogue's operands. Accumulating is left to the caller."""
    x = with_borders(x, by_axis(problem))
    exact = replace(problem, result_dtype=np.dtype(np.float64)) if problem.epilogue.changes_values else problem
    values, *indices = _results(exact, x)
    if problem.epilogue.changes_values:
        with np.errstate(all="ignore"):
            values = rounded(
                apply_epilogue(problem.epilogue, values, operands, problem.channel_axis), problem.result_dtype
            )
    return (values, indices[0]) if indices else values


def _results(problem: Pooling, x: Array) -> tuple[Array, ...]:
    if isinstance(problem.reduction, Total):
        if problem.stays_integer:
            return (_integer_totals(problem, problem.reduction, x),)
        with np.errstate(all="ignore"):
            return (rounded(totals(problem, problem.reduction, x), problem.result_dtype),)
    values, indices = extrema(problem, problem.reduction, x, problem.numbering or Numbering())
    return (values,) if problem.numbering is None else (values, indices)


def extrema(problem: Pooling, extremum: Extremum, x: Array, numbering: Numbering) -> tuple[Array, Array]:
    """The input includes its borders. A winner in a constant border has the index -1, as no winner has."""
    x = x.astype(np.float64) if is_float(problem.result_dtype) else x
    x = np.abs(x) if extremum.absolute else x
    names = np.tensordot(numbering.steps(problem.shape, problem.axes), np.indices(problem.shape), 1)
    names = with_borders(names, by_axis(problem), constant=-2)
    start = starting_value(extremum, problem.dtype)
    values = np.full(problem.output_shape, start, x.dtype)
    indices = np.full(problem.output_shape, -1, numbering.dtype)
    for _, output, selector in windows(problem):
        cells, cell_names = flatten(x[selector], problem.axes), flatten(names[selector], problem.axes)
        for tap in range(cells.shape[-1]):
            cell, best = cells[..., tap], values[output]
            wins = cell > best if extremum.largest else cell < best
            if extremum.skip_nan:
                wins = wins | ((indices[output] == -1) & ~np.isnan(cell))
            elif extremum.floor is None:
                wins = wins | (tap == 0) | np.isnan(cell)
            values[output] = np.where(wins, cell, best)
            indices[output] = np.where(wins, cell_names[..., tap], indices[output])
    with np.errstate(over="ignore"):
        return values.astype(problem.result_dtype), np.maximum(indices, -1)


def denominator(problem: Pooling, total: Total, position: tuple[int, ...]) -> float:
    if total.counted is None:
        return total.divisor
    count = prod(
        len(inside(axis.window(index), *total.counted_range(axis)))
        for axis, index in zip(problem.windows, position, strict=True)
    )
    return max(count, total.empty_is_zero) * total.divisor


def totals(problem: Pooling, total: Total, x: Array) -> Array:
    x = x.astype(np.float64)
    result = np.zeros(problem.output_shape)
    for position, output, selector in windows(problem):
        cells = flatten(x[selector], problem.axes)
        terms = np.power(np.abs(cells) if total.absolute else cells, total.power)
        divisor = denominator(problem, total, position)
        if total.skip_nan:
            terms = np.where(np.isnan(cells), 0, terms)
            divisor -= np.isnan(cells).sum(-1) * total.divisor if total.counted else 0
        mean, root = terms.sum(-1) / divisor, 1 / total.power
        result[output] = np.copysign(np.abs(mean) ** root, mean) if total.signed_root else np.power(mean, root)
    return result


def _integer_totals(problem: Pooling, total: Total, x: Array) -> Array:
    """Sums that float64 could not hold exactly. They wrap at 64 bits, as NumPy's do."""
    x = x.astype(np.uint64 if problem.dtype.kind == "u" else np.int64)
    result = np.zeros(problem.output_shape, x.dtype)
    for position, output, selector in windows(problem):
        summed, divisor = flatten(x[selector], problem.axes).sum(-1), int(denominator(problem, total, position))
        result[output] = (summed - np.fmod(summed, divisor)) // divisor
    return result.astype(problem.result_dtype)


def rounded(values: Array, dtype: DType) -> Array:
    if is_float(dtype):
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    return np.array(np.clip(np.rint(np.nan_to_num(values)), limits.min, np.nextafter(limits.max + 1.0, 0)), dtype)


def unpool(problem: Unpooling, x: Array, indices: Array) -> Array:
    result = np.zeros(problem.output_shape, problem.dtype)
    for cell in np.ndindex(*x.shape):
        if indices[cell] < 0:
            continue
        target = list(cell)
        place = np.unravel_index(int(indices[cell]), [problem.output_shape[axis] for axis in problem.axes])
        for axis, coordinate in zip(problem.axes, place, strict=True):
            target[axis] = int(coordinate)
        result[tuple(target)] = x[cell]
    return result
