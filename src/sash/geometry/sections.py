"""Cutting a problem with borders into sections, of which only thin ones at the edges meet the border.

+-----------------+     The first axis with a border is cut into two edges and an interior. Only the interior is
|                 |     cut again, along the next such axis. So two axes give at most five sections, and the one in
+--+-----------+--+     the middle is nearly everything.
|  |           |  |
+--+-----------+--+
|                 |     If the kernel reads the border at the ends of its rows, that axis is not cut, and three
+-----------------+     sections are left.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sash.geometry.axes import Axis, Windows, ceil_div, hull, inside


class Section(NamedTuple):
    """One axis of a section: some of its windows over some of its positions, which may lie in the border."""

    outputs: range
    cells: range
    windows: Windows


def output_sections(axes: Sequence[Windows], uncut: int | None = None) -> Iterator[list[Section]]:
    """Share out the windows. Each section has all the positions that its windows read, so it needs no border.

    The exception is the axis with the number `uncut`, which every section has whole, with its border.
    """
    wholes, interiors = [range(axis.outputs) for axis in axes], []
    is_cut = [axis.border is not None and number != uncut for number, axis in enumerate(axes)]
    for axis, whole, cuts in zip(axes, wholes, is_cut, strict=True):
        if isinstance(axis, Axis) and cuts:
            stop = (axis.size + axis.left - axis.span) // axis.stride + 1
            whole = inside(whole, ceil_div(axis.left, axis.stride), stop)
        interiors.append(whole)
    # The interior comes first, so that all threads share the first touch of a new result's pages.
    for chosen in [interiors] * all(interiors) + _edges(wholes, interiors):
        yield [*map(_with_its_cells, axes, chosen, is_cut)]


def _with_its_cells(axis: Windows, outputs: range, is_cut: bool) -> Section:
    if not (isinstance(axis, Axis) and is_cut):
        return Section(outputs, range(axis.size), axis)
    covered = hull(axis, outputs)
    stop = min(covered.stop, axis.size + axis.right)
    cells = range(min(covered.start, stop - 1), stop)  # Windows that lie wholly in the overhang get a cell to ignore.
    local = axis.section(outputs, cells)
    return Section(
        outputs, cells, Axis(local.size, axis.kernel, axis.stride, axis.dilation, local.left, 0, local.overhang)
    )


def border_strips(axes: Sequence[Windows]) -> Iterator[list[Section]]:
    """Share out the positions of the border that repeat real cells, each strip with the windows that read it."""
    real = [range(axis.size) for axis in axes]
    padded = [
        range(min(-axis.left, 0), axis.size + max(axis.right, 0))
        if isinstance(axis, Axis) and axis.border and axis.border.repeats_cells
        else cells
        for axis, cells in zip(axes, real, strict=True)
    ]
    for chosen in _edges(padded, real):
        if all(strip := [*map(_with_its_windows, axes, chosen)]):
            yield [section for section in strip if section]


def _with_its_windows(axis: Windows, cells: range) -> Section | None:
    if not (isinstance(axis, Axis) and axis.border):
        return Section(range(axis.outputs), cells, axis)
    outputs = axis.windows_over(cells)
    return Section(outputs, cells, axis.section(outputs, cells)) if outputs else None


def _edges(wholes: list[range], interiors: list[range]) -> list[list[range]]:
    """Boxes that cover what lies between an outer box and an inner one."""
    boxes: list[list[range]] = []
    for number, (whole, interior) in enumerate(zip(wholes, interiors, strict=True)):
        sides = (range(whole.start, interior.start), range(interior.stop, whole.stop)) if interior else (whole,)
        boxes += [[*interiors[:number], side, *wholes[number + 1 :]] for side in sides if side]
        if not interior:
            break
    return boxes
