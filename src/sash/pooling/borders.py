"""The borders that need no strips: those that change no result, and one that a kernel reads at the ends of its rows."""

from dataclasses import replace
from math import prod

import numpy as np

from sash.codegen.parameters import RunTime
from sash.codegen.records import table
from sash.geometry.axes import Axis, Windows
from sash.geometry.borders import Border
from sash.geometry.policies import Extremum
from sash.jit.target import Target
from sash.pooling.frame import RowBorder
from sash.pooling.view import View
from sash.problems import Pooling, starting_value


def without_idle_borders(problem: Pooling) -> Pooling:
    """Some change no maximum: a constant that never wins, and those that only repeat a window's own cells."""
    extremum = problem.reduction
    if not isinstance(extremum, Extremum):
        return problem
    least = Border("constant", starting_value(extremum, problem.dtype))
    never_wins = not extremum.absolute and all(axis.border in (None, least) for axis in problem.windows)
    windows = [
        replace(axis, border=None) if isinstance(axis, Axis) and (never_wins or _repeats_own_cells(axis)) else axis
        for axis in problem.windows
    ]
    return replace(problem, windows=tuple(windows))


def _repeats_own_cells(axis: Axis) -> bool:
    """Whether each window holds all the cells that its part of the border repeats."""
    if not axis.border or axis.border.mode in ("constant", "wrap") or axis.dilation > 1 or axis.overhang:
        return False
    return min(axis.left, axis.right) >= 0 and border_and_its_sources(axis) <= axis.kernel


def border_and_its_sources(axis: Axis) -> int:
    """Count the positions that windows read in the wider side's border, and the real cells that those repeat."""
    assert axis.border
    return _width(axis) + axis.border.least_size(_width(axis))


def _width(axis: Axis) -> int:
    return max(axis.left, axis.end - axis.size, 0)


def row_border(view: View, target: Target) -> RowBorder | None:
    """The border of the last axis as a kernel takes it, if there is one that a kernel can read."""
    *others, row = (axis.windows for axis in view.axes)
    if view.index or not isinstance(row, Axis) or not row.border or _reads_empty_cells(row):
        return None
    if row.border.repeats_cells:
        return RowBorder(row.border.mode) if row.border.least_size(_width(row)) <= row.size else None
    # The columns of a constant must all be alike, so the corners may hold no other, and no empty padding.
    constants = {axis.border for axis in others if axis.border and not axis.border.repeats_cells}
    if constants - {row.border} or any(map(_reads_empty_cells, others)):
        return None
    cells = np.full(target.vector_bytes, row.border.value).astype(view.problem.dtype)  # No vector has more lanes.
    return RowBorder("constant", table(cells, cells.dtype), RunTime(prod(axis.kernel for axis in others)))


def _reads_empty_cells(axis: Windows) -> bool:
    """Whether some window has fewer cells than the kernel has taps."""
    if not isinstance(axis, Axis):
        return True
    return axis.end > axis.size + axis.right if axis.border else _width(axis) > 0
