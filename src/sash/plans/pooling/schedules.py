"""Schedules of the direct and the whole-plane strategies. Each gives None for a problem that it cannot take."""

from dataclasses import replace
from math import prod

from sash.jit.target import Target
from sash.kernels.pooling.axes import MOST_UNROLLED
from sash.kernels.pooling.direct import Direct
from sash.kernels.pooling.frame import Frame
from sash.kernels.pooling.reducers import Reducer
from sash.kernels.pooling.streamed import Streamed
from sash.kernels.pooling.whole import Whole
from sash.kernels.schedule import Late
from sash.plans.plan import known
from sash.plans.pooling.view import View, overlap
from sash.plans.sizes import balanced, power_of_two_below
from sash.runtime.memory import CACHE_LINE

ENOUGH_TASKS = 16
TASK_BYTES = 32 * 1024  # read by one task: enough to hide what starting it costs

# The CPU's prefetcher follows only so many streams, and stops at the end of a page.
_STREAMS_FOLLOWED = 16
_PAGE = 4096
STREAM_BYTES = 2048  # read in a row, before a stream is worth starting


def lanes_of(reducer: Reducer, target: Target) -> int:
    return target.vector_bytes // reducer.working.bytes


def accumulators_of(reducer: Reducer, target: Target) -> int:
    """Half the registers, and no more than the 8 that hide the latency of two 4-cycle units."""
    return min(8, target.registers // 2 // len(reducer.parts)) if reducer.is_cheap else 2


def prefetch_distance(view: View, rows: int, block_bytes: int) -> int:
    """For a pass that reads so many rows side by side, a block of each at a time."""
    if rows > _STREAMS_FOLLOWED:
        return 2 * block_bytes
    # Where windows overlap, most rows are in the cache already.
    return _PAGE if rows <= 4 and all(overlap(axis.windows) == 1 for axis in view.axes) else 0


def direct(view: View, target: Target) -> Direct:
    cells = prod(view.taps)
    reducer = view.reducer(chain=cells)
    ahead = prefetch_distance(view, cells, accumulators_of(reducer, target) * target.vector_bytes // 2)
    sliders = tuple(axis.slider() for axis in view.axes)
    whole_lines = reducer.outputs == (reducer.working,) and view.inner * reducer.working.bytes % CACHE_LINE == 0
    streams = view.may_stream and whole_lines
    frame = Frame(Late(view.outer), sliders, view.inner, reducer, view.accumulate, ahead, streams)
    return direct_over(frame, [axis.windows.outputs for axis in view.axes], cells, target)


def direct_over(frame: Frame, outputs: list[int], taps: int, target: Target) -> Direct:
    reducer, inner = frame.reducer, known(frame.inner)
    lanes, vectors = min(lanes_of(reducer, target), inner), accumulators_of(reducer, target)
    block, windows = lanes * vectors, known(frame.outer) * prod(outputs)
    columns = balanced(outputs[-1], max(TASK_BYTES // (taps * inner * reducer.source.bytes), 8))
    channels = balanced(inner, max(block, inner * windows // ENOUGH_TASKS), block)
    size = int if inner <= block else Late
    most_unrolled = MOST_UNROLLED if reducer.is_cheap else 0
    return Direct(replace(frame, inner=size(inner)), lanes, vectors, size(channels), Late(columns), most_unrolled)


def streamed(view: View, target: Target) -> Streamed | None:
    cells, windows = prod(view.taps), view.outer * prod(axis.windows.outputs for axis in view.axes)
    together = 8 if view.taps[-1] >= 32 else 4
    reducer = view.reducer(chain=cells // view.taps[-1] * (view.taps[-1] // together + together - 1) + together)
    lanes, least = lanes_of(reducer, target), STREAM_BYTES // reducer.source.bytes
    if view.inner < 2 * lanes:
        return None
    channels = balanced(view.inner, min(max(least, view.inner * windows // ENOUGH_TASKS), 4 * least), 2 * lanes)
    sliders = tuple(axis.slider() for axis in view.axes)
    frame = Frame(Late(view.outer), sliders, Late(view.inner), reducer, view.accumulate)
    return Streamed(frame, lanes, Late(channels), together)


def whole(view: View, target: Target) -> Whole | None:
    if view.inner > 1 or len(view.axes) > 1 or not view.axes[0].is_whole:
        return None
    size, reducer = view.axes[0].windows.size, view.reducer(chain=1)
    lanes, accumulators = lanes_of(reducer, target), accumulators_of(reducer, target)
    # Folding costs as much as a few vectors, so small planes share it; a large one is read as a single stream.
    planes = power_of_two_below(min(view.outer, accumulators, lanes, size)) if size < 32 * lanes else 1
    vectors = accumulators if size >= 32 * lanes else 1
    reducer = view.reducer(chain=size // (lanes * vectors))
    lanes = power_of_two_below(min(lanes_of(reducer, target), size))
    frame = Frame(Late(view.outer), (view.axes[0].slider(fixed_size=size <= 8 * lanes),), 1, reducer, view.accumulate)
    return Whole(frame, lanes, min(planes, lanes), vectors)
