"""The scatter strategy, for a maximum over large windows. Each window adds into its winner, which is less work than
having each cell ask every window.

A task owns a band of the first axis and a block of channels. It sums in scratch, in the order of the windows.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import mul

from sash.codegen.borders import is_inside
from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule, tile
from sash.codegen.sizes import balanced, power_of_two_below
from sash.geometry.axes import Axis, ceil_div
from sash.jit.builder import Builder, Chunk
from sash.jit.target import Target
from sash.jit.types import I64, U32, U64
from sash.jit.values import Index, divide_up, maximum, select
from sash.pooling.backward.frame import GradientFrame, GradientSource
from sash.pooling.backward.view import GradientView
from sash.pooling.frame import Place, Sink
from sash.pooling.line_buffers import LineBuffer
from sash.pooling.tuning import ENOUGH_TASKS, lanes_of
from sash.pooling.view import overlap


def pays(view: GradientView, target: Target) -> bool:
    return True


def schedule(view: GradientView, target: Target) -> "Scatter | None":
    if not view.reducer.winner:
        return None
    lanes, (first, *rest) = lanes_of(view.reducer, target), (axis.windows for axis in view.axes)
    depth = view.inner if view.inner <= 4 * lanes else 4 * lanes
    row = prod(axis.size for axis in rest) * depth
    bands = ceil_div(ENOUGH_TASKS // 4, view.outer * ceil_div(view.inner, depth))
    rows = min(target.l2_bytes // 4 // (row * view.reducer.working.bytes), ceil_div(first.size, bands))
    # A window that straddles two bands is visited by both, so a band is several windows tall.
    rows = balanced(first.size, max(rows, 4 * (overlap(first) - 1) * (first.stride if isinstance(first, Axis) else 1)))
    lanes = min(lanes, power_of_two_below(rows * row))
    frame = view.frame(RunTime(view.inner) if depth < view.inner else depth, fixed_windows=True)
    has_border = tuple(axis.windows.border is not None for axis in view.axes)
    return Scatter(frame, lanes, depth, depth < view.inner, RunTime(rows), has_border)


@dataclass(frozen=True)
class Scatter(Schedule):
    frame: GradientFrame
    lanes: int  # These are no more than a run of cells that is contiguous in the output.
    depth: int  # A task takes so many channels.
    blocked: bool  # The input has more channels than that.
    rows: Index
    has_border: tuple[bool, ...]  # Along these axes, a winner may lie outside the cells that are written.

    def tasks(self) -> Sequence[Index]:
        frame = self.frame
        return frame.outer, divide_up(frame.axes[0].outputs, self.rows), divide_up(frame.inner, self.depth)

    def _pitch(self, axis: int) -> Index:
        """The pitch of an axis in scratch."""
        return reduce(mul, (later.outputs for later in self.frame.axes[axis + 1 :]), self.depth)

    def scratch_bytes(self) -> Index:
        return (self.rows * self._pitch(0) + self.lanes + self.depth) * self.frame.reducer.working.bytes

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, size = self.frame, self.rows * self._pitch(0)
        source, sink = frame.source(code, arguments, 0), Sink(code, frame, arguments)
        sums = LineBuffer(code, frame.reducer, self.lanes, [arguments.scratch.of(frame.reducer.working)])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, band, block):
            rows, channels = tile(band, self.rows, frame.axes[0].outputs), tile(block, self.depth, frame.inner)
            sums.fill(0, size)
            with ExitStack() as loops:
                ranges = [(frame.axes[0].start(rows.start), frame.axes[0].stop(rows.start + self.rows - 1))]
                ranges += [(0, axis.size) for axis in frame.axes[1:]]
                offset, corner = plane * frame.pitch(-1) + channels.start, -rows.start * self._pitch(0)
                starts: list[Index] = []
                for number, (axis, (first, stop)) in enumerate(zip(frame.axes, ranges, strict=True)):
                    window = loops.enter_context(code.loop(first, stop))
                    offset += window * frame.pitch(number)
                    starts.append(axis.forward.start(window))
                    corner += starts[-1] * self._pitch(number)
                with code.loop(0, self.depth) as channel:
                    self._add_to_winner(source, sums, offset + channel, corner + channel, starts)

            place = Place(plane * frame.output_pitch(-1) + rows.start * frame.output_pitch(0) + channels.start)
            repeated = (rows.fresh - rows.start) * self._pitch(0)
            runs, length = (size // self.depth, self.depth) if self.blocked else (1, size)
            for run in code.each(repeated // self.depth if self.blocked else 0, runs):
                own = place._replace(offset=place.offset + run * frame.inner)
                fresh = channels.fresh - channels.start if self.blocked else repeated
                for (chunk,) in code.sweep(length, self.lanes):
                    state = (sums + (run * length + chunk.start)).load()
                    sink.write(own, Chunk(chunk.start, maximum(chunk.fresh, fresh)), state)

    def _add_to_winner(
        self, source: GradientSource, sums: LineBuffer, offset: Index, corner: Index, starts: Sequence[Index]
    ) -> None:
        reducer, axes, size = source.reducer, [axis.forward for axis in self.frame.axes], self.rows * self._pitch(0)
        assert reducer.winner
        winner = (source.winners + offset).load().to(U32 if reducer.winner.bits <= 32 else U64)
        exists, rest, target = winner < reduce(mul, (axis.kernel for axis in axes)), winner, corner
        for number, axis in reversed(list(enumerate(axes))):
            tap, rest = (rest % axis.kernel, rest // axis.kernel) if number else (rest, rest)
            target += tap.to(I64) * (axis.dilation * self._pitch(number))
            if self.has_border[number]:
                exists &= is_inside(source.code, starts[number] + tap.to(I64) * axis.dilation, axis.size)
        # A winner in another task's band, or none, goes to a spare cell: a branch here would be mispredicted.
        cell = sums.parts[0] + select(exists & (target.to(U64) < size), target, size)  # type: ignore[union-attr]
        cell.store(cell.load() + source.gradient(offset))
