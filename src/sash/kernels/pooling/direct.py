"""Channels in the lanes, one window at a time. Takes any geometry, and is the fastest where windows overlap little."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder, Chunk
from sash.jit.values import Index, divide_up, maximum, minimum
from sash.kernels.pooling.frame import Frame, Sink
from sash.kernels.pooling.windows import window_cases
from sash.kernels.schedule import Arguments, Schedule, tile


@dataclass(frozen=True)
class Direct(Schedule):
    frame: Frame
    lanes: int
    vectors: int  # reduced side by side
    channels: Index  # of a task
    columns: Index  # outputs of a task along the last axis
    most_unrolled: int  # taps

    def tasks(self) -> Sequence[Index]:
        frame = self.frame
        rows = [axis.outputs for axis in frame.axes[:-1]]
        return (
            frame.outer,
            *rows,
            divide_up(frame.axes[-1].outputs, self.columns),
            divide_up(frame.inner, self.channels),
        )

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, last = self.frame, len(self.frame.axes) - 1
        source, sink = frame.source(code, arguments, self.lanes), Sink(code, frame, arguments.arrays[1:])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *row, segment, block):
            channels = tile(block, self.channels, frame.inner)
            base = plane * frame.pitch(-1) + channels.start
            above = [frame.axes[number].taps(output, frame.pitch(number)) for number, output in enumerate(row)]
            row_place = frame.place(plane, row)
            first = segment * self.columns
            with code.loop(first, minimum(first + self.columns, frame.axes[last].outputs)) as column:
                place = frame.advance(row_place, last, column)
                taps = [*above, frame.axes[last].taps(column, frame.inner)]
                for window in window_cases(source, taps, self.most_unrolled):
                    vectors = self.vectors if window.looped else min(self.vectors, 2)
                    for chunks in code.sweep(self.channels, self.lanes, vectors, tail=min(vectors, 2)):
                        offsets = [base + chunk.start for chunk in chunks]
                        states = window.reduce(offsets)
                        for chunk, state in zip(chunks, states, strict=True):
                            fresh = maximum(channels.start + chunk.fresh, channels.fresh)
                            sink.write(place, Chunk(channels.start + chunk.start, fresh), state)
        if frame.streams:
            code.fence()
        source.report()
