"""The gradient of a maximum over large windows: each window adds into its winner, which is less work than having
each cell ask every window.

A task owns a band of the first axis and a block of channels. It sums in scratch, in the order of the windows.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from operator import mul

from sash.jit.builder import Builder, Chunk
from sash.jit.types import I64, U32, U64
from sash.jit.values import Index, divide_up, maximum, select
from sash.kernels.pooling.backward.frame import GradientFrame, GradientSource
from sash.kernels.pooling.frame import Place, Sink
from sash.kernels.pooling.strips import Strips
from sash.kernels.schedule import Arguments, Schedule, tile


@dataclass(frozen=True)
class Scatter(Schedule):
    frame: GradientFrame
    lanes: int  # no more than a run of cells that is contiguous in the output
    depth: int  # channels of a task
    blocked: bool  # whether there are more
    rows: Index

    def tasks(self) -> Sequence[Index]:
        frame = self.frame
        return frame.outer, divide_up(frame.axes[0].outputs, self.rows), divide_up(frame.inner, self.depth)

    def _pitch(self, axis: int) -> Index:
        """In scratch."""
        return reduce(mul, (later.outputs for later in self.frame.axes[axis + 1 :]), self.depth)

    def scratch_bytes(self) -> Index:
        return (self.rows * self._pitch(0) + self.lanes + self.depth) * self.frame.reducer.working.bytes

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, size = self.frame, self.rows * self._pitch(0)
        source, sink = frame.source(code, arguments, 0), Sink(code, frame, arguments.arrays[1:])
        sums = Strips(code, frame.reducer, self.lanes, [arguments.scratch.of(frame.reducer.working)])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, band, block):
            rows, channels = tile(band, self.rows, frame.axes[0].outputs), tile(block, self.depth, frame.inner)
            sums.clear(0, size)
            with ExitStack() as loops:
                ranges = [(frame.axes[0].start(rows.start), frame.axes[0].stop(rows.start + self.rows - 1))]
                ranges += [(0, axis.size) for axis in frame.axes[1:]]
                offset, corner = plane * frame.pitch(-1) + channels.start, -rows.start * self._pitch(0)
                for number, (axis, (first, stop)) in enumerate(zip(frame.axes, ranges, strict=True)):
                    window = loops.enter_context(code.loop(first, stop))
                    offset += window * frame.pitch(number)
                    corner += axis.forward.start(window) * self._pitch(number)
                with code.loop(0, self.depth) as channel:
                    self._add_to_winner(source, sums, offset + channel, corner + channel, size)

            place = Place(plane * frame.output_pitch(-1) + rows.start * frame.output_pitch(0) + channels.start)
            repeated = (rows.fresh - rows.start) * self._pitch(0)
            runs, length = (size // self.depth, self.depth) if self.blocked else (1, size)
            for run in code.each(repeated // self.depth if self.blocked else 0, runs):
                own = place._replace(offset=place.offset + run * frame.inner)
                fresh = channels.fresh - channels.start if self.blocked else repeated
                for (chunk,) in code.sweep(length, self.lanes):
                    state = (sums + (run * length + chunk.start)).load()
                    sink.write(own, Chunk(chunk.start, maximum(chunk.fresh, fresh)), state)

    def _add_to_winner(self, source: GradientSource, sums: Strips, offset: Index, corner: Index, size: Index) -> None:
        reducer, axes = source.reducer, [axis.forward for axis in self.frame.axes]
        assert reducer.winner
        winner = (source.winners + offset).load().to(U32 if reducer.winner.bits <= 32 else U64)
        exists, rest, target = winner < reduce(mul, (axis.kernel for axis in axes)), winner, corner
        for number, axis in reversed(list(enumerate(axes))):
            tap, rest = (rest % axis.kernel, rest // axis.kernel) if number else (rest, rest)
            target += tap.to(I64) * (axis.dilation * self._pitch(number))
        # A winner in another task's band, or none, goes to a spare cell: a branch here would be mispredicted.
        cell = sums.parts[0] + select(exists & (target.to(U64) < size), target, size)  # type: ignore[union-attr]
        cell.store(cell.load() + source.gradient(offset))
