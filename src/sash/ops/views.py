"""Rearrangements of an array on its way into or out of an operation, each with the way back for a gradient.

All but a pad are views in NumPy's sense. They take Dask arrays too.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sash.chunked import any_lazy
from sash.geometry.axes import Axis, Shape
from sash.geometry.pads import InputPad
from sash.problems import Array


class View(NamedTuple):
    forward: Callable[[Any], Any]
    back: Callable[[Array], Array]


def forward(views: Iterable[View], array: Any) -> Any:
    for view in views:
        array = view.forward(array)
    return array


def back(views: Sequence[View], gradient: Array) -> Array:
    for view in reversed(views):
        gradient = view.back(gradient)
    return gradient


def shape_after(views: Iterable[View], shape: Shape) -> Shape:
    """For views that copy nothing."""
    return tuple(forward(views, np.broadcast_to(np.uint8(0), shape)).shape)


def transposing(order: Shape) -> View:
    return View(lambda array: array.transpose(order), lambda gradient: gradient.transpose(np.argsort(order)))


def reshaping(before: Shape, after: Shape) -> View:
    return View(lambda array: array.reshape(after), lambda gradient: gradient.reshape(before))


def flipping(axes: Shape, rank: int) -> View:
    index = tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(rank))

    def flip(array: Any) -> Any:
        # Dask loses cells when it steps backwards over an empty chunk. A weight fits in one.
        return (array.rechunk(-1) if any_lazy([array]) else array)[index]

    return View(flip, flip)


def stepping(shape: Shape, steps: Shape) -> View:
    index = tuple(slice(None, None, step) for step in steps)

    def spread(gradient: Array) -> Array:
        whole = np.zeros(shape, gradient.dtype)
        whole[index] = gradient
        return whole

    return View(lambda array: array[index], spread)


def padding(shape: Shape, pad: InputPad) -> list[View]:
    return [_padding(shape, axis, pad, *sides[:2]) for axis, sides in pad.by_axis(len(shape)).items()]


def _padding(shape: Shape, axis: int, pad: InputPad, left: int, right: int) -> View:
    size, border = shape[axis], pad.border
    added = [*range(-left, 0), *range(size, size + right)] if border.repeats_cells else []
    sources = border.sources(added, size)

    def lengthen(array: Any) -> Any:
        if border.repeats_cells and any_lazy([array]):
            from sash.chunked.borders import with_borders
            from sash.chunked.graphs import as_lazy, for_user

            return for_user(with_borders(as_lazy(array), {axis: Axis(size, 1, left=left, right=right, border=border)}))
        if border.repeats_cells:
            return np.take(array, np.array([*sources[:left], *range(size), *sources[left:]]), axis)
        widths = [(left, right) if other == axis else (0, 0) for other in range(len(shape))]
        return np.pad(array, widths, constant_values=border.value)

    def fold(gradient: Array) -> Array:
        rows = np.moveaxis(gradient, axis, 0)
        total = rows[left : left + size].copy(order="K")
        for position, source in zip(added, sources, strict=True):
            total[source] += rows[left + position]
        return np.moveaxis(total, 0, axis)

    return View(lengthen, fold)
