"""When the separable strategy applies, and its schedule."""

import functools
from math import prod

from sash.codegen.parameters import RunTime
from sash.codegen.sizes import balanced, power_of_two_below
from sash.geometry.axes import AdaptiveAxis, Axis, Windows, ceil_div
from sash.jit.target import Target
from sash.pooling.axes import MOST_UNROLLED
from sash.pooling.borders import border_and_its_sources, row_border
from sash.pooling.reducers import Reducer
from sash.pooling.strategies.separable.horizontal import AcrossChannels, AcrossTaps, AlongRow, Ladder
from sash.pooling.strategies.separable.kernel import Separable
from sash.pooling.strategies.separable.vertical import EachRow, Scans
from sash.pooling.tuning import NARROW_ROW, accumulators_of, lanes_of, prefetch_distance
from sash.pooling.view import SOURCE, View, overlap

_WIDEST_WINDOW_BYTES = 64 * 2**20
_SCANS_FROM = 5  # If fewer windows share a row, reading every tap is cheaper than two scans.

Horizontal = AlongRow | AcrossChannels | AcrossTaps


def pays(view: View, target: Target) -> bool:
    return True


def schedule(view: View, target: Target) -> Separable | None:
    if not (view.has_dense_rows(SOURCE) and view.writes_dense_rows):
        return None
    # The input's rows pass through L1 too, so the lines take only a part of it. A band of scans is as tall as its
    # window, and lives in L2.
    band_bytes, line_bytes, scan_bytes = target.l1_bytes // 4, target.l1_bytes // 2, target.l2_bytes // 2
    view = view.with_rows()
    down, across = (axis.windows for axis in view.axes[-2:])
    looped = across.kernel // (8 if view.inner == 1 else 1) if overlap(across) < _SCANS_FROM else 0
    reducer = view.reducer(chain=prod(view.taps[:-1]) + looped)
    lanes, vectors = lanes_of(reducer, target), accumulators_of(reducer, target)
    cell_bytes = sum(part.bytes for part in reducer.parts)
    depth = _depth(view.inner, lanes, vectors, _reach(across, across.outputs) * cell_bytes, line_bytes)
    if _reach(across, min(across.outputs, 2)) * depth * cell_bytes > _WIDEST_WINDOW_BYTES:  # the least that a tile has
        return None

    scans = isinstance(down, Axis) and down.dilation == 1 and overlap(down) >= _SCANS_FROM
    rows = min(down.outputs, overlap(down))
    line_cells = min(line_bytes, scan_bytes // rows if scans else line_bytes) // (depth * cell_bytes)
    columns = _columns(across, line_cells, least=lanes if depth < lanes and _stride(across) <= 4 * lanes else 1)
    horizontal = _horizontal(across, columns, depth, view.inner, lanes, reducer)

    width, tiles = across.size * depth, ceil_div(across.outputs, columns)
    input_lanes, used = min(lanes, width), _reach(across, columns) * depth
    border = row_border(view, target)
    if border and isinstance(across, Axis) and border_and_its_sources(across) > _reach(across, columns):
        border = None  # A line takes its border from its own real cells, and a tile at an end would lack some.
    # A part of a row that is less than a vector is loaded as a whole one, which must not reach another line. It may
    # stick out at the line's end, or after a crop at its start.
    left, wraps = across.window(0).start * depth, border is not None and border.mode == "wrap"
    spills = tiles > 1 or wraps or input_lanes - left > used or left + input_lanes > width
    pitch = ceil_div(used + lanes * spills, lanes) * lanes
    band_rows = max(1, band_bytes // (pitch * cell_bytes))
    rows = rows if scans else balanced(down.outputs, band_rows)
    ladder = None if isinstance(horizontal, AcrossTaps) else horizontal.ladder
    ladder_rows = balanced(rows, band_rows // 2) if ladder and ladder.rungs else rows
    # Lanes that are computed and then discarded reach this far: a vector of windows, or on a ladder one window.
    discarded = _reach(across, lanes + 2 if isinstance(horizontal, AlongRow) else 1) * depth if ladder else 0
    margin = ceil_div(discarded + 4 * lanes, lanes) * lanes

    narrow = width <= max(NARROW_ROW, lanes) and tiles == 1
    size = int if narrow else RunTime
    frame_axes = [axis.for_kernel() for axis in view.axes[:-1]]
    frame_axes.append(view.axes[-1].for_kernel(fixed_size=narrow, fixed_window=ladder is not None))
    vertical = Scans(vectors) if scans else EachRow(min(vectors, 4), MOST_UNROLLED if reducer.is_cheap else 0)
    block_bytes = vertical.vectors * lanes * reducer.source.bytes
    ahead = (
        0 if narrow else block_bytes if scans else prefetch_distance(view, prod(view.taps[:-1]), block_bytes, target)
    )
    inner = RunTime(view.inner) if depth < view.inner else depth
    frame = view.frame(frame_axes, inner, reducer, ahead, border=border)
    return Separable(
        frame, vertical, horizontal, lanes, input_lanes, depth, depth < view.inner,
        RunTime(rows), size(columns), size(tiles), size(pitch), RunTime(ladder_rows), RunTime(margin),
    )  # fmt: skip


def _stride(axis: Windows) -> int:
    return axis.stride if isinstance(axis, Axis) else axis.size // axis.outputs


def _reach(axis: Windows, outputs: int) -> int:
    """The most cells that so many neighbouring windows span."""
    if isinstance(axis, AdaptiveAxis):
        return min(axis.size, ceil_div(outputs * axis.size, axis.outputs) + 1)
    return (outputs - 1) * axis.stride + axis.span


def _depth(inner: int, lanes: int, vectors: int, bytes_a_channel: int, line_bytes: int) -> int:
    """All the channels if their line is small or they are few, else a block of whole vectors."""
    if inner <= 2 * lanes or (inner * bytes_a_channel <= line_bytes and inner <= 16 * lanes):
        return inner
    counts = range(min(vectors, inner // lanes), 1, -1)
    return lanes * min(counts, key=lambda count: ceil_div(inner, count * lanes) * (count + 1))


def _columns(axis: Windows, line_cells: int, least: int) -> int:
    """Choose the outputs of a tile. A wide window gets a line of several spans, or most work would be repeated."""
    if isinstance(axis, AdaptiveAxis):
        most = min(line_cells * axis.outputs // axis.size, 4 * line_cells)
    else:
        most = max(line_cells - axis.span, 3 * axis.span * (axis.stride < axis.span)) // axis.stride + 1
    return balanced(axis.outputs, max(most, 2 * least))


def _horizontal(axis: Windows, columns: int, depth: int, inner: int, lanes: int, reducer: Reducer) -> Horizontal:
    if isinstance(axis, Axis):
        ladder = _ladder(axis.kernel, axis.stride if depth >= lanes else 1, reducer.idempotent)
        if depth == inner and axis.stride == 1:
            return AlongRow(ladder, 1, min(lanes, columns * depth))
        # Picking channels out of a stride takes many shuffles; with indices too, it takes long to compile.
        most = 4 if depth == 1 else 12 if reducer.key_type is None else 24 // len(ladder.terms)
        if depth == inner < lanes and axis.stride * depth <= most:
            return AlongRow(ladder, axis.stride, min(lanes, columns))
        if depth > 1 or axis.dilation > 1 or overlap(axis) > 4 * lanes:
            return AcrossChannels(ladder if axis.kernel <= MOST_UNROLLED or overlap(axis) >= _SCANS_FROM else None)
    if depth > 1:
        return AcrossChannels(None)
    lanes = min(lanes, 16, max(4, power_of_two_below(2 * axis.kernel - 1)))
    vectors = ceil_div(axis.kernel, lanes)
    return AcrossTaps(lanes, min(lanes, columns, 8 if vectors > 4 else 16), vectors if vectors <= 4 else None)


@functools.lru_cache(maxsize=256)
def _ladder(kernel: int, stride: int, overlapping: bool) -> Ladder:
    """Find the ladder with the fewest loads and stores. Rungs are computed at each cell, and terms at each output."""
    candidates = []
    for radix in (2, 3, 4, 5):
        rungs = 0
        while (run := radix**rungs) <= kernel:
            if kernel <= run * MOST_UNROLLED:
                candidates.append(Ladder(radix, rungs, _terms(kernel, radix, rungs, overlapping)))
            rungs += 1
    return min(candidates, key=lambda ladder: ladder.rungs * (ladder.radix + 2) * stride + len(ladder.terms))


def _terms(kernel: int, radix: int, rungs: int, overlapping: bool) -> tuple[tuple[int, int], ...]:
    """Runs that make up the window. For a sum they must not overlap, so they follow the digits of `kernel`."""
    if overlapping:
        run = radix**rungs
        return tuple((rungs, min(tap, kernel - run)) for tap in range(0, kernel, run))
    terms, tap = [], 0
    for level in range(rungs, -1, -1):
        while tap + radix**level <= kernel:
            terms.append((level, tap))
            tap += radix**level
    return tuple(terms)
