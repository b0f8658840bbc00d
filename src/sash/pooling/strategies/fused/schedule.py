"""When the fused strategy applies, and its schedule."""

import functools
from math import inf, prod

import numpy as np

from sash.codegen.parameters import Address, RunTime
from sash.codegen.records import table
from sash.codegen.rows import RowSplit, split_across_lanes, split_along_lanes
from sash.codegen.sizes import balanced, round_up
from sash.geometry.axes import Axis
from sash.jit.target import Target
from sash.pooling.axes import MOST_UNROLLED, SlidingWindows
from sash.pooling.borders import row_border
from sash.pooling.strategies.fused.bands import Bands
from sash.pooling.strategies.fused.kernel import Fused
from sash.pooling.tuning import lanes_of, task_bytes
from sash.pooling.view import SOURCE, View

_ZEROS_BYTES = 2**20  # A row of zeros stands in for padding under a sum, so no row may be longer than this.
_MOST_STEPS, _COST_OF_KEYS = 1000, 4  # More steps would take over 0.3 s to compile.
_BLOCK_CELLS, _BLOCK_VECTORS = 4, 2  # A block has so many outputs with channels in the lanes, or with the row there.


@functools.cache
def _zeros() -> Address:
    return table(np.zeros(_ZEROS_BYTES // 8, np.int64))


def pays(view: View, target: Target) -> bool:
    """With channels in the lanes it must save loads, or the work of starting each window, and spill no registers."""
    vectors, across = view.inner / lanes_of(view.short_reducer, target), view.axes[-1].windows
    slides = isinstance(across, Axis) and across.stride == 1 < across.kernel
    return vectors < 1 or (max(view.taps) <= 5 and (slides or vectors < 4))


def schedule(view: View, target: Target) -> Fused | None:
    reducer, view = view.short_reducer, view.with_rows()
    windows = [axis.windows for axis in view.axes if isinstance(axis.windows, Axis)]
    if len(windows) < len(view.axes) or not all(map(_is_small, windows)):
        return None
    (*_, down, across), last = windows, view.axes[-1]
    depth, taps = view.inner, prod(axis.kernel for axis in windows[:-1])
    row_bytes = across.size * max(depth, last.pitches[0]) * reducer.source.bytes
    if taps > MOST_UNROLLED or not reducer.is_cheap or (taps > 1 and row_bytes > _ZEROS_BYTES) or last.pitches[0] < 0:
        return None

    lanes, row = lanes_of(reducer, target), None
    if across_channels := depth >= lanes:
        row = split_across_lanes(across, depth, _BLOCK_CELLS, last.counted)
    elif view.has_dense_rows(SOURCE) and view.writes_dense_rows:
        row, lanes = split_along_lanes(across, depth, lanes, _BLOCK_VECTORS, last.counted, even=True) or (None, 0)
    if row is None:
        return None

    pairs = down.stride == down.dilation == 1 < min(down.kernel, down.outputs) and reducer.key_type is None
    height = 2 if pairs and taps <= 5 else 1  # More rows would not stay in registers.
    if _steps(row, across, depth, lanes, taps) * height * (_COST_OF_KEYS if reducer.key_type else 1) > _MOST_STEPS:
        return None

    size = int if len(row.blocks) == 1 else RunTime
    window = across.kernel, across.stride, across.dilation, across.left
    along = SlidingWindows(size(across.size), size(across.outputs), *window, None, *last.steps)
    # Stores that skip the cache must fill one line after another, or each costs a trip to memory.
    in_sequence = (
        height == 1
        and not across_channels
        and lanes == lanes_of(reducer, target)
        and across.outputs * depth % lanes == 0
    )
    border = None if across_channels else row_border(view, target)  # Cells of whole vectors make cheap strips.
    axes = [*(axis.for_kernel() for axis in view.axes[:-1]), along]
    frame = view.frame(axes, depth, reducer, streams=in_sequence, border=border)
    rows_a_task = round_up(balanced(down.outputs, task_bytes(target) // (row_bytes * down.stride)), height)
    ahead = 0 if across_channels else target.page_bytes // reducer.source.bytes
    return Fused(Bands(frame, height, RunTime(rows_a_task), _zeros(), ahead), row, lanes, across_channels)


def _is_small(axis: Axis) -> bool:
    return max(axis.kernel, axis.stride) <= MOST_UNROLLED and axis.is_occupied


def _steps(row: RowSplit, across: Axis, depth: int, lanes: int, rows: int) -> float:
    """Estimate the size of the code, in vectors that are read, or shifted for a tap."""
    if depth >= lanes:  # A last vector of channels that overlaps is written out again.
        vectors, windows = 2.0 + bool(depth % (2 * lanes)), 1
    else:  # An awkward stride computes the windows in between too.
        vectors, windows = depth / lanes, across.stride if depth > 1 or across.stride.bit_count() > 1 else 1
    if windows > 1 and across.kernel > 5:
        return inf
    return vectors * sum(rows * block.high + 2 * across.kernel * windows * block.outputs for block in row.blocks)
