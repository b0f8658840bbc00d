"""What the tasks of every operation do with their chunks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import EllipsisType

import numpy as np

from sash.chunked import Region
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.problems import Array, DType
from sash.runtime.threads import lent, pool


def region_of(cells: Sequence[range], origin: Sequence[int] | None = None) -> Region:
    starts = origin or [0] * len(cells)
    return tuple(slice(axis.start - start, axis.stop - start) for axis, start in zip(cells, starts, strict=True))


def along(vector: Array, axis: int, ndim: int) -> Array:
    """A view that broadcasts along all other axes."""
    return vector.reshape([-1 if other == axis else 1 for other in range(ndim)])


def cut_out(chunk: object, region: Region | EllipsisType, copy: bool = False) -> Array:
    if isinstance(chunk, np.ma.MaskedArray):
        raise SashError(
            "the chunks of a Dask array are masked arrays, whose mask would be lost. "
            "Pass dask.array.ma.filled(x.astype(float), np.nan), with skip_nan=True in a plain pool."
        )
    if not isinstance(chunk, np.ndarray | np.generic):
        raise SashError(
            f"the chunks of a Dask array are of type {type(chunk).__name__}. Make them NumPy arrays with x.map_blocks."
        )
    part = np.asarray(chunk)[region]
    return part.copy("K") if copy else part


def assemble(shape: Shape, dtype: DType, places: Sequence[Region], *parts: Array) -> Array:
    """The parts in their places among zeros, in the memory order of the largest."""
    if not parts:
        return np.zeros(shape, dtype)
    largest = max(parts, key=np.size)
    if largest.shape == shape:
        return largest
    whole = np.empty_like(largest, dtype, shape=shape)
    if sum(map(np.size, parts)) < whole.size:
        whole[...] = 0
    for place, part in zip(places, parts, strict=True):
        whole[place] = part
    return whole


@contextmanager
def one_thread() -> Iterator[None]:
    """Dask runs a task on every core, so a task's kernels stay on the thread that calls them."""
    before, lent.team = lent.team, lambda: (pool(), 1)
    try:
        yield
    finally:
        lent.team = before
