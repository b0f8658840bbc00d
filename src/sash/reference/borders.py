"""Borders, by making the padded copy that the kernels do without."""

from collections.abc import Mapping

import numpy as np

from sash.geometry.axes import Axis, Windows
from sash.problems import Array


def border_widths(axis: Windows) -> tuple[int, int]:
    """The cells that the border adds on each side."""
    return (max(axis.left, 0), max(axis.right, 0)) if isinstance(axis, Axis) and axis.border else (0, 0)


def with_borders(array: Array, axes: Mapping[int, Windows], constant: float | None = None) -> Array:
    """`constant` takes the place of the constant borders' own values."""
    for number, axis in sorted(axes.items(), reverse=True):  # An earlier axis comes later, and so fills the corners.
        if axis.border:
            widths = [border_widths(axis) if other == number else (0, 0) for other in range(array.ndim)]
            value = axis.border.value if constant is None else constant
            options = {} if axis.border.repeats_cells else {"constant_values": value}
            array = np.pad(array, widths, axis.border.mode, **options)  # type: ignore[call-overload]
    return array


def folded(array: Array, axes: Mapping[int, Windows]) -> Array:
    """The transpose of `with_borders`: add each cell of a border to the real one that it repeats."""
    for number, axis in axes.items():
        if axis.border:
            cells = with_borders(np.arange(axis.size), {0: axis}, constant=-1)
            total = np.zeros_like(array, shape=(*array.shape[:number], axis.size, *array.shape[number + 1 :]))
            np.add.at(np.moveaxis(total, number, 0), cells[cells >= 0], np.moveaxis(array, number, 0)[cells >= 0])
            array = total
    return array
