"""Indirection buffers: lists of offsets that tell the microkernel where its rows lie.

A task writes its own lists in scratch, at a fraction of a cycle for each entry. So a new size of input needs no table
from the planner, and a tile at an edge may be smaller than the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.codegen.records import Records, on_stack
from sash.codegen.schedule import Routine, call
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64
from sash.jit.values import Index, Value

SPARE_ENTRIES = 8  # The last entry of a list is repeated so many times, for a register tile that passes the end.
_LANES = 4


class Loop(NamedTuple):
    turns: Index
    pitch: Index


class _ListCall(NamedTuple):
    entries: Pointer
    start: Index
    loops: Pointer  # The innermost comes first.
    loop_count: Index


@dataclass(frozen=True)
class ListOffsets(Routine):
    """Writes `start` plus every offset that some nested loops reach, and returns their number."""

    Call = _ListCall

    def emit(self, code: Builder, call: _ListCall) -> None:
        entries, loops, lanes = call.entries.of(I64), Records(code, Loop, call.loops), _LANES
        innermost = loops[0]
        length = code.variable(innermost.turns)
        offsets = code.variable(code.iota(lanes, I64) * innermost.pitch + call.start)
        with code.loop(0, length.get(), lanes) as entry:
            (entries + entry).store(offsets.get())
            offsets.set(offsets.get() + innermost.pitch * lanes)

        # Each further loop repeats all that is listed so far, moved by its pitch.
        with code.loop(1, call.loop_count) as number:
            loop, listed = loops[number], length.get()
            with code.when(loop.turns > 1):
                with code.loop(1, loop.turns) as turn, code.loop(0, listed, lanes) as entry:
                    (entries + (turn * listed + entry)).store((entries + entry).load(lanes) + turn * loop.pitch)
                length.set(listed * loop.turns)
        (entries + length.get()).store((entries + (length.get() - 1)).load().splat(SPARE_ENTRIES))
        code.leave(length.get())


def list_offsets(code: Builder, lister: Index, entries: Pointer, loops: Sequence[Loop], start: Index = 0) -> Value:
    """Call a linked `ListOffsets`. Here the loops run from the outermost in."""
    return call(code, lister, _ListCall(entries, start, on_stack(code, tuple(reversed(loops))), len(loops)))
