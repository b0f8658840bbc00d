"""The schedule of the fused strategy."""

import functools
from math import inf, prod

import numpy as np

from sash.geometry.axes import Axis, ceil_div
from sash.jit.target import Target
from sash.kernels.pooling.axes import MOST_UNROLLED, Slide
from sash.kernels.pooling.bands import Bands
from sash.kernels.pooling.frame import Frame
from sash.kernels.pooling.fused import Fused
from sash.kernels.rows import Row
from sash.kernels.schedule import Late, Table
from sash.plans import rows
from sash.plans.pooling.schedules import TASK_BYTES, lanes_of
from sash.plans.pooling.view import View
from sash.plans.sizes import balanced

_ZEROS_BYTES = 2**20  # the longest row under a sum of several
_AHEAD_BYTES = 4096
_MOST_STEPS, _COST_OF_KEYS = 1000, 4  # more would take over 0.3 s to compile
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
    cost = height * (_COST_OF_KEYS if reducer.key_type else 1)
    if _steps(row, across, depth, lanes, taps) * cost > _MOST_STEPS:
        return None

    task_rows = ceil_div(balanced(down.outputs, TASK_BYTES // (row_bytes * down.stride)), height) * height
    size = int if len(row.blocks) == 1 else Late
    last = Slide(
        size(across.size), size(across.outputs), across.kernel, across.stride, across.dilation, across.left, None,
        *view.axes[-1].steps,
    )  # fmt: skip
    sliders = (*(axis.slider() for axis in view.axes[:-1]), last)
    # Stores that skip the cache must fill one line after another, or each costs a trip to memory.
    whole_vectors = lanes == lanes_of(reducer, target) and across.outputs * depth % lanes == 0
    in_sequence = height == 1 and whole_vectors and not across_channels
    streams = view.may_stream and in_sequence and reducer.outputs == (reducer.working,) and not view.accumulate
    frame = Frame(Late(view.outer), sliders, depth, reducer, view.accumulate, streams=streams)
    ahead = 0 if across_channels else _AHEAD_BYTES // reducer.source.bytes
    return Fused(Bands(frame, height, Late(task_rows), _zeros(), ahead), row, lanes, across_channels)


def _is_small(axis: Axis) -> bool:
    return max(axis.kernel, axis.stride) <= MOST_UNROLLED and axis.is_occupied


def _steps(row: Row, across: Axis, depth: int, lanes: int, rows: int) -> float:
    """The size of the code, in vectors that are read, or shifted for a tap."""
    if depth >= lanes:  # a last vector of channels that overlaps is written out again
        vectors, windows = 2.0 + bool(depth % (2 * lanes)), 1
    else:  # an awkward stride computes the windows in between too
        vectors, windows = depth / lanes, across.stride if depth > 1 or across.stride.bit_count() > 1 else 1
    if windows > 1 and across.kernel > 5:
        return inf
    return vectors * sum(rows * block.high + 2 * across.kernel * windows * block.outputs for block in row.blocks)
