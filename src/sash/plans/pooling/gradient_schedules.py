"""Schedules of the strategies for gradients. Each gives None for a problem that it cannot take."""

from dataclasses import dataclass
from math import prod

from sash.geometry.axes import Axis, ceil_div
from sash.jit.target import Target
from sash.kernels.pooling.axes import MOST_UNROLLED
from sash.kernels.pooling.backward.fill import Fill
from sash.kernels.pooling.backward.frame import Cover, GradientFrame, Shares
from sash.kernels.pooling.backward.phases import Phases
from sash.kernels.pooling.backward.scatter import Scatter
from sash.kernels.pooling.backward.spans import Spans
from sash.kernels.pooling.direct import Direct
from sash.kernels.schedule import Late
from sash.plans.pooling.schedules import ENOUGH_TASKS, TASK_BYTES, direct_over, lanes_of
from sash.plans.pooling.separable import NARROW_ROW
from sash.plans.pooling.view import WIDEST_PHASED, Extents, overlap
from sash.plans.sizes import balanced, power_of_two_below

_SCATTER_BYTES = 128 * 1024  # of sums in scratch, so that they stay in L2


@dataclass(frozen=True)
class GradientView(Extents):
    reducer: Shares
    accumulate: bool

    @property
    def sharing(self) -> int:
        """The most windows that hold one cell."""
        return prod(min(overlap(axis.windows), axis.windows.outputs) for axis in self.axes)

    def frame(self, inner: int, *, fixed_windows: bool = False, fixed_row: bool = False) -> GradientFrame:
        covers = []
        for number, axis in enumerate(self.axes, 1):
            dilated = isinstance(axis.windows, Axis) and axis.windows.dilation > 1
            fixed_window = dilated or (fixed_windows and not axis.is_whole)
            covers.append(
                Cover(axis.slider(fixed_size=fixed_row and number == len(self.axes), fixed_window=fixed_window))
            )
        return GradientFrame(Late(self.outer), tuple(covers), inner, self.reducer, self.accumulate)

    def rows_of_a_task(self) -> int:
        row_bytes = self.axes[-1].windows.size * self.inner * self.reducer.result.bytes
        return Late(balanced(self.axes[-2].windows.size, TASK_BYTES // row_bytes))


def gather(view: GradientView, target: Target) -> Direct:
    return direct_over(view.frame(view.inner), [axis.windows.size for axis in view.axes], view.sharing, target)


def fill(view: GradientView, target: Target) -> Fill | None:
    if view.reducer.winner or view.inner > 1 or len(view.axes) > 1 or not view.axes[0].is_whole:
        return None
    size, lanes = view.axes[0].windows.size, lanes_of(view.reducer, target)
    return Fill(view.frame(1, fixed_row=size <= 8 * lanes), min(lanes, power_of_two_below(size)))


def phases(view: GradientView, target: Target) -> Phases | None:
    view, lanes = view.with_rows(), lanes_of(view.reducer, target)
    axis, depth = view.axes[-1].windows, view.inner
    if not isinstance(axis, Axis) or axis.kernel > MOST_UNROLLED or axis.stride * depth > 8 or depth > 4:
        return None
    if max(axis.span, axis.left, axis.size - axis.end) > WIDEST_PHASED:
        return None
    links = tuple(
        (phase, (phase + axis.left - tap * axis.dilation) // axis.stride, tap)
        for phase in range(axis.stride)
        for tap in range(axis.kernel)
        if (phase + axis.left - tap * axis.dilation) % axis.stride == 0
    )
    step = axis.stride * lanes
    last_cells = min(axis.size, step - -axis.size % axis.stride)
    narrow = axis.size <= max(NARROW_ROW // depth, step)
    steps = balanced(ceil_div(axis.size, step), TASK_BYTES // (step * depth * view.reducer.result.bytes))
    frame = view.frame(depth, fixed_row=narrow)
    return Phases(
        frame, axis.stride, depth, lanes, links, last_cells, view.rows_of_a_task(), steps if narrow else Late(steps)
    )


def spans(view: GradientView, target: Target) -> Spans | None:
    view = view.with_rows()
    dilated = any(isinstance(axis.windows, Axis) and axis.windows.dilation > 1 for axis in view.axes[-2:])
    if view.reducer.winner or view.inner > 1 or dilated:
        return None
    lanes = min(lanes_of(view.reducer, target), power_of_two_below(view.axes[-1].windows.size))
    return Spans(view.frame(1), lanes, view.rows_of_a_task())


def scatter(view: GradientView, target: Target) -> Scatter | None:
    if not view.reducer.winner:
        return None
    lanes, (first, *rest) = lanes_of(view.reducer, target), (axis.windows for axis in view.axes)
    depth = view.inner if view.inner <= 4 * lanes else 4 * lanes
    row = prod(axis.size for axis in rest) * depth
    bands = ceil_div(ENOUGH_TASKS // 4, view.outer * ceil_div(view.inner, depth))
    rows = min(_SCATTER_BYTES // (row * view.reducer.working.bytes), ceil_div(first.size, bands))
    # A window that straddles two bands is visited by both, so a band is several windows tall.
    rows = balanced(first.size, max(rows, 4 * (overlap(first) - 1) * (first.stride if isinstance(first, Axis) else 1)))
    lanes = min(lanes, power_of_two_below(rows * row))
    frame = view.frame(Late(view.inner) if depth < view.inner else depth, fixed_windows=True)
    return Scatter(frame, lanes, depth, depth < view.inner, Late(rows))
