"""The gradient of a global average over contiguous planes: one value fills each."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.values import Index
from sash.kernels.pooling.axes import Tap
from sash.kernels.pooling.backward.frame import GradientFrame
from sash.kernels.pooling.frame import Sink
from sash.kernels.schedule import Arguments, Schedule


@dataclass(frozen=True)
class Fill(Schedule):
    frame: GradientFrame
    lanes: int

    def tasks(self) -> Sequence[Index]:
        return [self.frame.outer]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame = self.frame
        source, sink = frame.source(code, arguments, 0), Sink(code, frame, arguments.arrays[1:])
        with code.loop(arguments.begin, arguments.end) as plane:
            state = (source.share(Tap(), plane).splat(self.lanes),)
            for chunks in code.sweep(frame.axes[0].outputs, self.lanes, unroll=8):
                for chunk in chunks:
                    sink.write(frame.place(plane, [0]), chunk, state)
