"""The gather strategy: each cell sums what the windows that cover it hand down, with the channels in the lanes.

It takes any geometry, and its loop nest is that of the forward direct strategy.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from sash.geometry.axes import Axis
from sash.jit.builder import Builder
from sash.jit.target import Target
from sash.jit.values import Index, minimum, select
from sash.pooling.backward.frame import CoveringWindows, GradientFrame
from sash.pooling.backward.view import GradientView
from sash.pooling.strategies.direct import Direct, schedule_over
from sash.pooling.tuning import lanes_of

_SHORTEST_STRETCH = 3


def pays(view: GradientView, target: Target) -> bool:
    """For a maximum, each cell asks every window over it, so those must be few."""
    return (view.reducer.winner is None or view.sharing <= 27) and view.inner >= lanes_of(view.reducer, target)


def schedule(view: GradientView, target: Target) -> Direct:
    direct = schedule_over(view.frame(view.inner), [axis.windows.size for axis in view.axes], view.sharing, target)
    last = view.axes[-1].windows
    has_stretches = last.size >= _SHORTEST_STRETCH * last.outputs and (not isinstance(last, Axis) or last.dilation == 1)
    return Stretches(**vars(direct)) if has_stretches and not view.reducer.winner else direct


@dataclass(frozen=True)
class Stretches(Direct):
    """Under an average, neighbouring cells that the same windows cover get the same sum. It is computed once."""

    frame: GradientFrame

    def each_column(self, code: Builder, first: Index, end: Index) -> Iterator[tuple[Index, Index]]:
        axis, column = self.frame.axes[-1], code.variable(first)
        remaining = code.variable(end - first)
        with code.loop(0, remaining, 0):
            cell = column.get()
            # The stretch ends where the first window over it ends, or where another starts.
            stop = minimum(minimum(axis.forward.stop(axis.start(cell)), end), _later_start(axis, cell, end))
            yield cell, stop - cell
            column.set(stop)
            remaining.set(end - stop)


def _later_start(axis: CoveringWindows, cell: Index, otherwise: Index) -> Index:
    window = axis.stop(cell)
    return select(window < axis.size, axis.forward.start(window), otherwise)
