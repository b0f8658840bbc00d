"""Borders of Dask arrays. Their cells may lie in any chunk, so they are joined to the array as chunks of their own."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from sash.chunked.graphs import Lazy, as_lazy
from sash.geometry.axes import Axis, Shape, Windows
from sash.problems import Array


def with_borders(x: Lazy, windows: Mapping[int, Windows]) -> Lazy:
    for number, axis in windows.items():
        if isinstance(axis, Axis) and axis.border:
            left, right = (_side(x, number, axis, side) for side in _positions(axis))
            x = da.core.concatenate([*left, x, *right], number)
    return x


def _positions(axis: Axis) -> tuple[range, range]:
    return range(-axis.left, 0), range(axis.size, axis.size + axis.right)


def _sources(axis: Axis, positions: range) -> Array:
    """The real cell that each position repeats, or -1."""
    border = axis.border
    if border and border.repeats_cells:
        return np.array(border.sources(positions, axis.size), np.int64)
    return np.full(len(positions), -1)


def _repeated(axis: Axis, positions: range) -> tuple[int, int, Shape]:
    """The start and the stop of the cells that some positions repeat, and each position's place among those."""
    sources = _sources(axis, positions)
    start = int(sources.min())
    return start, int(sources.max()) + 1, tuple(sources - start)


def _side(x: Lazy, number: int, axis: Axis, positions: range) -> list[Lazy]:
    assert axis.border
    if not positions:
        return []
    if axis.border.repeats_cells:
        # Dask cannot index with an array along an axis that has many empty chunks.
        start, stop, places = _repeated(axis, positions)
        return [_from_strip(x, number, slice(start, stop), np.take, places, len(positions))]
    chunks = (*x.chunks[:number], (len(positions),), *x.chunks[number + 1 :])
    value = as_lazy(np.array(axis.border.value).astype(x.dtype))
    return [da.core.broadcast_to(value, tuple(map(sum, chunks)), chunks)]


def _along(x: Lazy, number: int, index: slice) -> Any:
    return x[(*[slice(None)] * number, index)]


def _from_strip(x: Lazy, number: int, cells: slice, function: Callable[..., Array], places: Shape, length: int) -> Any:
    """The function gets these cells of the axis in one chunk, and gives `length` of them."""
    strip = _along(x, number, cells).rechunk({number: -1})
    chunks = (*strip.chunks[:number], (length,), *strip.chunks[number + 1 :])
    return strip.map_blocks(function, places, number, chunks=chunks, meta=strip._meta)


def real_indices(indices: Lazy, windows: Sequence[Windows]) -> Any:
    """From row-major indices among the cells with their borders to those of the real cells."""
    if not any(axis.border for axis in windows):
        return indices
    return indices.map_blocks(_real_indices, tuple(windows), meta=indices._meta)


def _real_indices(indices: Array, windows: tuple[Axis, ...]) -> Array:
    """Only the borders have tables, because a whole axis may be far longer than a chunk."""
    sizes = [axis.padded if axis.border else axis.size for axis in windows]
    flat = indices.ravel()
    real, is_lost = np.zeros_like(flat), flat < 0
    for axis, cells in zip(windows, np.unravel_index(np.maximum(flat, 0), sizes), strict=True):
        if axis.border:
            cells = cells - axis.left
            sides = [(side, (cells >= side.start) & (cells < side.stop)) for side in _positions(axis)]
            for side, is_there in sides:
                cells[is_there] = _sources(axis, side)[cells[is_there] - side.start]
        real, is_lost = real * axis.size + cells, is_lost | (cells < 0)
    return np.where(is_lost, -1, real).reshape(indices.shape)


def folded(y: Lazy, windows: Mapping[int, Axis]) -> Lazy:
    """The transpose of `with_borders`: what lies in a border is added to the cell that it repeats."""
    for number, axis in windows.items():
        if not axis.border:
            continue
        real = _along(y, number, slice(axis.left, axis.left + axis.size))
        chunks = real.chunks
        for side in filter(None, _positions(axis)) if axis.border.repeats_cells else ():
            start, stop, places = _repeated(axis, side)
            cells = slice(side.start + axis.left, side.stop + axis.left)
            added = _from_strip(y, number, cells, _added_up, places, stop - start)
            before, met, after = (
                _along(real, number, slice(*ends)) for ends in ((start,), (start, stop), (stop, None))
            )
            real = da.core.concatenate([before, met + added, after], number)
        y = real.rechunk(chunks)
    return y


def _added_up(strip: Array, places: Shape, number: int) -> Array:
    rows = np.moveaxis(strip, number, 0)
    total = np.zeros((max(places) + 1, *rows.shape[1:]), strip.dtype)
    np.add.at(total, list(places), rows)
    return np.moveaxis(total, 0, number)
