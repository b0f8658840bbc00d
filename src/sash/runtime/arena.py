"""Placing a program's buffers in one arena. Two may share memory if no step needs both."""

from collections.abc import Mapping

from sash.runtime.memory import CACHE_LINE
from sash.runtime.steps import Buffer


def place_buffers(lifetimes: Mapping[Buffer, tuple[int, int]], start: int) -> tuple[dict[Buffer, int], int]:
    """Give each buffer's offset and the arena's end. A lifetime is the first and the last step that use the buffer.

    The largest buffers go first, each into the lowest gap that is free throughout its life.
    """
    offsets: dict[Buffer, int] = {}
    alive: dict[int, list[tuple[int, int]]] = {}  # For each step, these stretches of memory are taken.
    end = start = _aligned(start)
    for buffer in sorted(lifetimes, key=lambda own: -own.size):
        (first, last), offset = lifetimes[buffer], start
        steps = [alive.setdefault(step, []) for step in range(first, last + 1)]
        for low, high in sorted({stretch for own in steps for stretch in own}):
            if offset + buffer.size <= low:
                break
            offset = max(offset, high)
        offsets[buffer], stretch = offset, (offset, _aligned(offset + buffer.size))
        for own in steps:
            own.append(stretch)
        end = max(end, stretch[1])
    return offsets, end


def _aligned(offset: int) -> int:
    return -(-offset // CACHE_LINE) * CACHE_LINE
