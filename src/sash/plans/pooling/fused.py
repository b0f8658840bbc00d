"""The schedule of the fused strategy."""

import functools
from dataclasses import replace
from math import prod

import numpy as np

from sash.geometry.axes import Axis, ceil_div
from sash.jit.target import Target
from sash.kernels.pooling.axes import MOST_UNROLLED
from sash.kernels.pooling.frame import Frame
from sash.kernels.pooling.fused import Fused
from sash.kernels.schedule import Late, Table
from sash.plans import rows
from sash.plans.pooling.schedules import TASK_BYTES, lanes_of
from sash.plans.pooling.view import View
from sash.plans.sizes import balanced

_ZEROS_BYTES = 2**20  # the longest row under a sum of several
_AHEAD_BYTES = 4096
_CELLS, _VECTORS = 4, 2  # of a block, with channels in the lanes and with the row


@functools.cache
def _zeros() -> Table:
    return Table(np.zeros(_ZEROS_BYTES // 8, np.int64))


def fused(view: View, target: Target) -> Fused | None:
    view = view.with_rows()
    windows = [axis.windows for axis in view.axes if isinstance(axis.windows, Axis)]
    if len(windows) < len(view.axes) or not all(map(_is_small, windows)):
        return None
    *_, down, across = windows
    reducer, depth, counted = view.reducer(chain=1), view.inner, view.axes[-1].counted
    row_bytes, taps = across.size * depth * reducer.source.bytes, prod(axis.kernel for axis in windows[:-1])
    if taps > MOST_UNROLLED or not reducer.is_cheap or (taps > 1 and row_bytes > _ZEROS_BYTES):
        return None

    lanes = lanes_of(reducer, target)
    if across_channels := depth >= lanes:
        row = rows.across_lanes(across, depth, _CELLS, counted)
    else:
        row, lanes = rows.along_lanes(across, depth, lanes, _VECTORS, counted, even=True) or (None, 0)
    if row is None:
        return None

    pairs = down.stride == down.dilation == 1 < min(down.kernel, down.outputs) and reducer.key_type is None
    height = 2 if pairs and taps <= 5 else 1  # more rows would not stay in registers
    task_rows = ceil_div(balanced(down.outputs, TASK_BYTES // (row_bytes * down.stride)), height) * height
    last = replace(view.axes[-1].slider(fixed_size=len(row.blocks) == 1), left=across.left, counted=None)
    sliders = (*(axis.slider() for axis in view.axes[:-1]), last)
    aligned = depth * (1 if across_channels else across.outputs) % lanes == 0
    streams = view.may_stream and aligned and reducer.outputs == (reducer.working,) and not view.accumulate
    frame = Frame(Late(view.outer), sliders, depth, reducer, view.accumulate, streams=streams)
    ahead = 0 if across_channels else _AHEAD_BYTES // reducer.source.bytes
    return Fused(frame, lanes, across_channels, height, Late(task_rows), row, _zeros(), ahead)


def _is_small(axis: Axis) -> bool:
    return max(axis.kernel, axis.stride) <= MOST_UNROLLED and axis.is_occupied
