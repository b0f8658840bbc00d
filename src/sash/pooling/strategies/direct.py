"""The direct strategy pools one window at a time, with the channels in the lanes.

It takes any geometry, and is the fastest where there are many channels and the windows overlap little.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule, known, tile
from sash.codegen.sizes import balanced
from sash.jit.builder import Builder, Chunk
from sash.jit.target import Target
from sash.jit.values import Index, divide_up, maximum, minimum
from sash.pooling.axes import MOST_UNROLLED
from sash.pooling.frame import Frame, Sink
from sash.pooling.tuning import ENOUGH_TASKS, accumulators_of, lanes_of, prefetch_distance, task_bytes
from sash.pooling.view import View, overlap
from sash.pooling.windows import window_cases
from sash.runtime.memory import CACHE_LINE


def pays(view: View, target: Target) -> bool:
    """If channels fill the lanes and windows overlap little, line buffers would only add a store and a load."""
    sharing = prod(overlap(axis.windows) for axis in view.axes)
    return sharing <= (9 if len(view.axes) == 2 else 4) and view.inner >= 2 * lanes_of(view.short_reducer, target)


def schedule(view: View, target: Target) -> "Direct":
    cells = prod(view.taps)
    reducer = view.reducer(chain=cells)
    ahead = prefetch_distance(view, cells, accumulators_of(reducer, target) * target.vector_bytes // 2, target)
    fills_lines = view.inner * reducer.working.bytes % CACHE_LINE == 0
    frame = view.frame([axis.for_kernel() for axis in view.axes], view.inner, reducer, ahead, streams=fills_lines)
    return schedule_over(frame, [axis.windows.outputs for axis in view.axes], cells, target)


def schedule_over(frame: Frame, outputs: list[int], taps: int, target: Target) -> "Direct":
    """The frame may be a gradient's too. Its inner size is still a plain number."""
    reducer, inner = frame.reducer, known(frame.inner)
    lanes, vectors = min(lanes_of(reducer, target), inner), accumulators_of(reducer, target)
    block, windows = lanes * vectors, known(frame.outer) * prod(outputs)
    columns = balanced(outputs[-1], max(task_bytes(target) // (taps * inner * reducer.source.bytes), 8))
    channels = balanced(inner, max(block, inner * windows // ENOUGH_TASKS), block)
    size = int if inner <= block else RunTime
    most_unrolled = MOST_UNROLLED if reducer.is_cheap else 0
    return Direct(replace(frame, inner=size(inner)), lanes, vectors, size(channels), RunTime(columns), most_unrolled)


@dataclass(frozen=True)
class Direct(Schedule):
    frame: Frame
    lanes: int
    vectors: int  # So many are reduced side by side.
    channels: Index  # A task takes so many channels,
    columns: Index  # of so many outputs along the last axis.
    most_unrolled: int  # At most so many taps are straight-line code.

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
        source, sink = frame.source(code, arguments, self.lanes), Sink(code, frame, arguments)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *row, segment, block):
            channels = tile(block, self.channels, frame.inner)
            base = plane * frame.pitch(-1) + channels.start
            above = [frame.axes[number].taps(output, frame.pitch(number)) for number, output in enumerate(row)]
            row_place = frame.place(plane, row)
            first = segment * self.columns
            for column, alike in self.each_column(code, first, minimum(first + self.columns, frame.axes[last].outputs)):
                taps = [*above, frame.axes[last].taps(column, frame.pitch(last))]
                for window in window_cases(source, taps, self.most_unrolled):
                    vectors = self.vectors if window.looped else min(self.vectors, 2)
                    for chunks in code.sweep(self.channels, self.lanes, vectors, tail=min(vectors, 2)):
                        offsets = [base + chunk.start for chunk in chunks]
                        states = window.reduce(offsets)
                        for chunk, state in zip(chunks, states, strict=True):
                            fresh = maximum(channels.start + chunk.fresh, channels.fresh)
                            for later in code.each(0, alike):
                                place = frame.advance(row_place, last, column + later)
                                sink.write(place, Chunk(channels.start + chunk.start, fresh), state)
        sink.close()
        source.report()

    def each_column(self, code: Builder, first: Index, end: Index) -> Iterator[tuple[Index, Index]]:
        """Loop over some outputs of the last axis. Each comes with how many from it on have the same value."""
        with code.loop(first, end) as column:
            yield column, 1
