"""The streamed strategy, for large windows over many channels. It reads the cells in the order of memory, into
partial results in scratch.

Reducing a few vectors of channels over the whole window instead would hop from page to page, and wait at each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule, tile
from sash.codegen.sizes import balanced
from sash.jit.builder import Builder, Chunk
from sash.jit.target import Target
from sash.jit.values import Index, divide_up, maximum
from sash.pooling.frame import Frame, Sink
from sash.pooling.line_buffers import LineBuffer
from sash.pooling.tuning import ENOUGH_TASKS, accumulators_of, lanes_of, stream_bytes
from sash.pooling.view import View, overlap
from sash.pooling.windows import WindowTaps, each_tap


def pays(view: View, target: Target) -> bool:
    """It does where the cells of a large window lie far apart, or all in a row, or do not fit in L1."""
    cell_bytes, reducer = view.inner * view.problem.dtype.itemsize, view.short_reducer
    takes_passes = view.inner > accumulators_of(reducer, target) * lanes_of(reducer, target)
    are_far_apart = cell_bytes >= stream_bytes(target) or (
        takes_passes and cell_bytes * prod(view.taps) > target.l1_bytes
    )
    is_large = prod(view.taps) >= 32 and prod(overlap(axis.windows) for axis in view.axes) <= 4
    return is_large and (are_far_apart or view.axes[-1].is_whole)


def schedule(view: View, target: Target) -> "Streamed | None":
    cells, windows = prod(view.taps), view.outer * prod(axis.windows.outputs for axis in view.axes)
    together = 8 if view.taps[-1] >= 32 else 4
    reducer = view.reducer(chain=cells // view.taps[-1] * (view.taps[-1] // together + together - 1) + together)
    lanes, least = lanes_of(reducer, target), stream_bytes(target) // reducer.source.bytes
    if view.inner < 2 * lanes:
        return None
    channels = balanced(view.inner, min(max(least, view.inner * windows // ENOUGH_TASKS), 4 * least), 2 * lanes)
    # Cells that are read side by side from one page confuse the hardware's prefetcher.
    ahead = target.page_bytes if view.inner * reducer.source.bytes < stream_bytes(target) else 0
    frame = view.frame([axis.for_kernel() for axis in view.axes], RunTime(view.inner), reducer, ahead)
    return Streamed(frame, lanes, RunTime(channels), together)


@dataclass(frozen=True)
class Streamed(Schedule):
    frame: Frame
    lanes: int
    channels: Index  # A task takes so many channels,
    cells: int  # and reads so many cells side by side.

    def tasks(self) -> Sequence[Index]:
        frame = self.frame
        return frame.outer, *(axis.outputs for axis in frame.axes), divide_up(frame.inner, self.channels)

    @property
    def _part_bytes(self) -> Index:
        return divide_up(self.channels, self.lanes) * self.lanes * self.frame.reducer.working.bytes

    def scratch_bytes(self) -> Index:
        return self._part_bytes * len(self.frame.reducer.parts)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, reducer, lanes = self.frame, self.frame.reducer, self.lanes
        source, sink = frame.source(code, arguments, lanes), Sink(code, frame, arguments)
        parts = [(arguments.scratch + number * self._part_bytes).of(part) for number, part in enumerate(reducer.parts)]
        totals = LineBuffer(code, reducer, lanes, parts)  # A last vector that overlaps keeps its own total, at `fresh`.
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *outputs, block):
            channels = tile(block, self.channels, frame.inner)
            base = plane * frame.pitch(-1) + channels.start
            *above, across = (frame.axes[axis].taps(output, frame.pitch(axis)) for axis, output in enumerate(outputs))
            steady = across.number // self.cells * self.cells
            totals.fill(0, self.channels)
            with each_tap(code, above) as row:
                for count, begin, end in (self.cells, 0, steady), (1, steady, across.number):
                    with code.loop(begin, end, count) as tap:
                        window = WindowTaps(source, [], [row.then(across.at(tap + number)) for number in range(count)])
                        for chunks in code.sweep(self.channels, lanes, unroll=2):
                            states = window.reduce([base + chunk.start for chunk in chunks])
                            for chunk, state in zip(chunks, states, strict=True):
                                total = totals + chunk.fresh
                                total.store(reducer.combine(total.load_to_replace(lanes), state))
            place = frame.place(plane, outputs)
            for ((start, fresh),) in code.sweep(self.channels, lanes):
                own = Chunk(channels.start + start, maximum(channels.start + fresh, channels.fresh))
                sink.write(place, own, (totals + fresh).load())
        source.report()
