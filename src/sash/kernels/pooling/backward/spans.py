"""The row in the lanes, for averages over long strides or adaptive windows: each window paints the cells it spans."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.values import Index, divide_up, minimum, select
from sash.kernels.pooling.axes import Tap
from sash.kernels.pooling.backward.frame import GradientFrame
from sash.kernels.pooling.frame import Sink
from sash.kernels.pooling.windows import Accumulators, each_tap
from sash.kernels.schedule import Arguments, Schedule


@dataclass(frozen=True)
class Spans(Schedule):
    frame: GradientFrame  # with two axes or more, one channel, and no dilation
    lanes: int
    rows: Index  # of a task

    def tasks(self) -> Sequence[Index]:
        *above, down, _ = (axis.outputs for axis in self.frame.axes)
        return self.frame.outer, *above, divide_up(down, self.rows)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, number = self.frame, len(self.frame.axes) - 2
        down, across = frame.axes[-2:]
        source, sink = frame.source(code, arguments, 0), Sink(code, frame, arguments.arrays[1:])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *above, band):
            first, previous = band * self.rows, code.variable(-1)
            with code.loop(first, minimum(first + self.rows, down.outputs)) as row:
                taps = [frame.axes[axis].taps(cell, frame.pitch(axis)) for axis, cell in enumerate([*above, row])]
                place = frame.place(plane, [*above, row])
                place = place._replace(counted=place.counted * across.count(0))
                # Both ends of the run of covering windows only grow, so their sum changes whenever either does.
                windows = down.start(row) + down.stop(row)
                repeats = False if frame.accumulate else windows.equals(previous.get())  # type: ignore[union-attr]
                previous.set(windows)
                for copied in code.cases(repeats):
                    for (chunk,) in code.sweep(across.outputs, self.lanes):
                        if copied:
                            cells = sink.arrays[0] + place.offset + chunk.start
                            cells.store((cells + -frame.output_pitch(number)).load(self.lanes))
                            continue
                        total = Accumulators(code, frame.reducer, [frame.reducer.empty(code, self.lanes)])
                        with code.loop(across.start(chunk.start), across.stop(chunk.start + self.lanes - 1)) as window:
                            divisor = 1 if across.forward.uniform else across.forward.count(window)
                            edges = (
                                across.forward.start(window) - chunk.start,
                                across.forward.stop(window) - chunk.start,
                            )
                            spanned = code.between(code.iota(self.lanes), *edges)
                            with each_tap(code, taps) as tap:
                                share = source.share(tap.then(Tap(window, divisor=divisor)), plane * frame.pitch(-1))
                                total.combine([(select(spanned, share, 0.0),)])
                        sink.write(place, chunk, total.get()[0])
