"""The fill strategy, for the gradient of a global average over contiguous planes: one value fills each plane."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import power_of_two_below
from sash.jit.builder import Builder
from sash.jit.target import Target
from sash.jit.values import Index
from sash.pooling.axes import Tap
from sash.pooling.backward.frame import GradientFrame
from sash.pooling.backward.view import GradientView
from sash.pooling.frame import Sink
from sash.pooling.tuning import lanes_of


def pays(view: GradientView, target: Target) -> bool:
    return True


def schedule(view: GradientView, target: Target) -> "Fill | None":
    if view.reducer.winner or view.inner > 1 or len(view.axes) > 1 or not view.axes[0].is_whole:
        return None
    size, lanes = view.axes[0].windows.size, lanes_of(view.reducer, target)
    return Fill(view.frame(1, fixed_row=size <= 8 * lanes), min(lanes, power_of_two_below(size)))


@dataclass(frozen=True)
class Fill(Schedule):
    frame: GradientFrame
    lanes: int

    def tasks(self) -> Sequence[Index]:
        return [self.frame.outer]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame = self.frame
        source, sink = frame.source(code, arguments, 0), Sink(code, frame, arguments)
        with code.loop(arguments.begin, arguments.end) as plane:
            state = (source.share(Tap(), plane * frame.pitch(-1)).splat(self.lanes),)
            for chunks in code.sweep(frame.axes[0].outputs, self.lanes, unroll=8):
                for chunk in chunks:
                    sink.write(frame.place(plane, [0]), chunk, state)
