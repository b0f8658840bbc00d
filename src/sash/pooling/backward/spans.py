"""The spans strategy, for averages over long strides or adaptive windows: each window fills the cells it spans."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import power_of_two_below
from sash.epilogue import PLAIN
from sash.geometry.axes import Axis
from sash.jit.builder import Builder
from sash.jit.target import Target
from sash.jit.values import Index, divide_up, minimum, select
from sash.pooling.axes import Tap
from sash.pooling.backward.frame import GradientFrame
from sash.pooling.backward.view import GradientView
from sash.pooling.frame import Sink
from sash.pooling.tuning import lanes_of
from sash.pooling.view import DESTINATION
from sash.pooling.windows import RunningStates, each_tap


def pays(view: GradientView, target: Target) -> bool:
    return True


def schedule(view: GradientView, target: Target) -> "Spans | None":
    view = view.with_rows()
    is_dilated = any(isinstance(axis.windows, Axis) and axis.windows.dilation > 1 for axis in view.axes[-2:])
    if view.reducer.winner or view.inner > 1 or is_dilated or not view.has_dense_rows(DESTINATION):
        return None
    lanes = min(lanes_of(view.reducer, target), power_of_two_below(view.axes[-1].windows.size))
    return Spans(view.frame(1), lanes, view.rows_of_a_task(target))


@dataclass(frozen=True)
class Spans(Schedule):
    frame: GradientFrame  # It has two axes or more, one channel, and no dilation.
    lanes: int
    rows: Index  # A task takes so many.

    def tasks(self) -> Sequence[Index]:
        *above, down, _ = (axis.outputs for axis in self.frame.axes)
        return self.frame.outer, *above, divide_up(down, self.rows)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, number = self.frame, len(self.frame.axes) - 2
        down, across = frame.axes[-2:]
        source, sink = frame.source(code, arguments, 0), Sink(code, frame, arguments)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *above, band):
            first, previous = band * self.rows, code.variable(-1)
            with code.loop(first, minimum(first + self.rows, down.outputs)) as row:
                taps = [frame.axes[axis].taps(cell, frame.pitch(axis)) for axis, cell in enumerate([*above, row])]
                place = frame.place(plane, [*above, row])
                place = place._replace(counted=place.counted * across.count(0))
                # Both ends of the run of covering windows only grow, so their sum changes whenever either does.
                windows = down.start(row) + down.stop(row)
                repeats = False if frame.epilogue.epilogue != PLAIN else windows.equals(previous.get())  # type: ignore[union-attr]
                previous.set(windows)
                for copied in code.cases(repeats):
                    for (chunk,) in code.sweep(across.outputs, self.lanes):
                        if copied:
                            cells = sink.destination + place.offset + chunk.start
                            cells.store((cells + -frame.output_pitch(number)).load(self.lanes))
                            continue
                        total = RunningStates(code, frame.reducer, [frame.reducer.empty(code, self.lanes)])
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
