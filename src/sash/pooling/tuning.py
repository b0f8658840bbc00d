"""Sizes that the schedules of several strategies share."""

from sash.jit.target import Target
from sash.pooling.reducers import Reducer
from sash.pooling.view import View, overlap

ENOUGH_TASKS = 16
NARROW_ROW = 40  # Up to so many elements, the loops of a row cost more than its arithmetic, so they are compiled out.


def task_bytes(target: Target) -> int:
    """A task reads about this much, which is enough to hide what starting it costs."""
    return target.l1_bytes


def stream_bytes(target: Target) -> int:
    """It pays to start a stream of the hardware's prefetcher only where this much is read in a row."""
    return target.page_bytes // 2


def lanes_of(reducer: Reducer, target: Target) -> int:
    return target.vector_bytes // reducer.working.bytes


def accumulators_of(reducer: Reducer, target: Target) -> int:
    """Half the registers, and no more than the 8 that hide the latency of two 4-cycle units."""
    return min(8, target.registers // 2 // len(reducer.parts)) if reducer.is_cheap else 2


def prefetch_distance(view: View, rows: int, block_bytes: int, target: Target) -> int:
    """How many bytes ahead to prefetch, in a pass that reads so many rows side by side, a block of each at a time."""
    if rows > target.prefetch_streams:
        return 2 * block_bytes
    # Where windows overlap, most rows are in the cache already.
    return target.page_bytes if rows <= 4 and all(overlap(axis.windows) == 1 for axis in view.axes) else 0
