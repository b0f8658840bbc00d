"""Schedules of the direct and the whole-plane strategies. Each gives None for a problem that it cannot take."""

from math import prod

from sash.geometry.axes import ceil_div
from sash.jit.target import Target
from sash.kernels.pooling.axes import MOST_UNROLLED
from sash.kernels.pooling.direct import Direct
from sash.kernels.pooling.frame import Frame
from sash.kernels.pooling.reducers import Reducer
from sash.kernels.pooling.whole import Whole
from sash.kernels.schedule import Late
from sash.plans.pooling.view import View
from sash.runtime.memory import CACHE_LINE

ENOUGH_TASKS = 16
_TASK_BYTES = 32 * 1024  # read by one task: enough to hide what starting it costs


def lanes_of(reducer: Reducer, target: Target) -> int:
    return target.vector_bytes // reducer.working.bytes


def accumulators_of(reducer: Reducer, target: Target) -> int:
    """Half the registers, and no more than the 8 that hide the latency of two 4-cycle units."""
    return min(8, target.registers // 2 // len(reducer.parts)) if reducer.is_cheap else 2


def power_of_two_below(number: int) -> int:
    return 1 << number.bit_length() - 1


def balanced(total: int, most: int, multiple: int = 1) -> int:
    """The length of equal tiles that cover `total`, near `most`."""
    return min(total, ceil_div(ceil_div(total, ceil_div(total, max(most, 1))), multiple) * multiple)


def next_lines(reducer: Reducer, elements: int, distance: int) -> tuple[int, ...]:
    """One offset in each cache line of so many elements, from `distance` on."""
    return tuple(range(distance, distance + elements, CACHE_LINE // reducer.source.bytes))


def direct(view: View, target: Target) -> Direct:
    cells = prod(view.taps)
    reducer = view.reducer(chain=cells)
    lanes = min(lanes_of(reducer, target), view.inner)
    vectors = accumulators_of(reducer, target)
    block = lanes * vectors
    outputs = [axis.windows.outputs for axis in view.axes]
    windows = view.outer * prod(outputs)
    columns = _TASK_BYTES // (cells * view.inner * reducer.source.bytes)
    channels = balanced(view.inner, max(block, view.inner * windows // ENOUGH_TASKS), block)
    size = int if view.inner <= block else Late
    frame = Frame(Late(view.outer), tuple(axis.slider() for axis in view.axes), size(view.inner), reducer, view.accumulate)
    # The CPU's prefetcher follows only so many streams, and each tap of a large window is one.
    ahead = next_lines(reducer, block, block) if cells > 16 and view.inner > block else ()
    most_unrolled = MOST_UNROLLED if reducer.is_cheap else 0
    return Direct(frame, lanes, vectors, size(channels), Late(balanced(outputs[-1], max(columns, 8))), most_unrolled, ahead)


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
