"""Large windows over many channels: cells are read in the order of memory, into partial results in scratch.

Reducing a few vectors of channels over the whole window instead would hop from page to page, and wait at each.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder, Chunk
from sash.jit.values import Index, divide_up, maximum
from sash.kernels.pooling.frame import Frame, Sink
from sash.kernels.pooling.strips import Strips
from sash.kernels.pooling.windows import Window, each_tap
from sash.kernels.schedule import Arguments, Schedule, tile


@dataclass(frozen=True)
class Streamed(Schedule):
    frame: Frame
    lanes: int
    channels: Index  # of a task
    cells: int  # that are read side by side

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
        source, sink = frame.source(code, arguments, lanes), Sink(code, frame, arguments.arrays[1:])
        parts = [(arguments.scratch + number * self._part_bytes).of(part) for number, part in enumerate(reducer.parts)]
        totals = Strips(code, reducer, lanes, parts)  # a last vector that overlaps keeps its own, at `fresh`
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *outputs, block):
            channels = tile(block, self.channels, frame.inner)
            base = plane * frame.pitch(-1) + channels.start
            *above, across = (frame.axes[axis].taps(output, frame.pitch(axis)) for axis, output in enumerate(outputs))
            steady = across.number // self.cells * self.cells
            totals.clear(0, self.channels)
            with each_tap(code, above) as row:
                for count, begin, end in (self.cells, 0, steady), (1, steady, across.number):
                    with code.loop(begin, end, count) as tap:
                        window = Window(source, [], [row.then(across.at(tap + number)) for number in range(count)])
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
