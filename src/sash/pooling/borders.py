"""The borders that need no strips: those that change no result, and one that a kernel reads at the ends of its rows."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from sash.codegen.parameters import RunTime
from sash.codegen.records import table
from sash.geometry.axes import Axis, Windows
from sash.geometry.borders import Border, Mode
from sash.geometry.policies import Extremum
from sash.jit.values import Index, as_value
from sash.pooling.axes import Tap
from sash.pooling.frame import Source
from sash.pooling.reducers import State
from sash.pooling.view import View
from sash.problems import Pooling, starting_value

_MOST_LANES = 64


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
    return min(axis.left, axis.right) >= 0 and reach_of_border(axis) <= axis.kernel


def reach_of_border(axis: Axis) -> int:
    """The positions of the wider side's border that windows read, and the real cells that it takes to fill them."""
    assert axis.border
    return _width(axis) + axis.border.least_size(_width(axis))


def _width(axis: Axis) -> int:
    return max(axis.left, axis.end - axis.size, 0)


@dataclass(frozen=True)
class RowBorder:
    """The border of the last axis, for a strategy that first reduces the other axes, one column at a time.

    A column of the border then has the same state as the real column that it repeats. Strips at the sides would
    instead fetch both ends of every row again, and leave the interior's stores unaligned.
    """

    mode: Mode
    constants: Index = 0  # A constant border has a vector of its cells at this address,
    taps: Index = 0  # and so many of them in each column.

    @staticmethod
    def of(view: View) -> "RowBorder | None":
        """None says that the row has no border, or that it needs strips."""
        *others, row = (axis.windows for axis in view.axes)
        if view.index or not isinstance(row, Axis) or not row.border or _reads_empty_cells(row):
            return None
        if row.border.repeats_cells:
            return RowBorder(row.border.mode) if row.border.least_size(_width(row)) <= row.size else None
        # Columns must all be alike, so each corner has this constant too.
        has_other_constant = any(
            axis.border and axis.border.mode == "constant" and axis.border != row.border for axis in others
        )
        if has_other_constant or any(map(_reads_empty_cells, others)):
            return None
        cells = np.full(_MOST_LANES, row.border.value).astype(view.problem.dtype)
        return RowBorder("constant", table(cells, cells.dtype), RunTime(prod(axis.kernel for axis in others)))

    def constant_column(self, source: Source, lanes: int) -> State:
        """The state of a column of a constant border, in every lane."""
        (state,) = source.read_rows([(source.code.pointer(self.constants, source.cells.element), Tap())])
        source.watch()
        times = 1 if source.reducer.idempotent else self.taps
        return tuple((part.lane(0) * as_value(source.code, times, part.type.scalar)).splat(lanes) for part in state)


def _reads_empty_cells(axis: Windows) -> bool:
    """Whether some window has fewer cells than the kernel has taps."""
    if not isinstance(axis, Axis):
        return True
    return axis.end > axis.size + axis.right if axis.border else _width(axis) > 0
