"""Global pooling of planes that are contiguous: the cells go in the lanes, which are folded at the end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from sash.jit.builder import Builder
from sash.jit.values import Index, as_value, divide_up
from sash.kernels.pooling.axes import Tap
from sash.kernels.pooling.frame import Frame, Sink
from sash.kernels.pooling.lanes import fold, only
from sash.kernels.pooling.reducers import State
from sash.kernels.pooling.windows import Accumulators
from sash.kernels.schedule import Arguments, Schedule, tile


@dataclass(frozen=True)
class Whole(Schedule):
    frame: Frame
    lanes: int  # a power of two, and no more than a plane has cells
    planes: int  # of a task; no more than `lanes`
    vectors: int  # accumulators for each plane

    def tasks(self) -> Sequence[Index]:
        return [divide_up(self.frame.outer, self.planes)]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, reducer, size = self.frame, self.frame.reducer, self.frame.axes[0].size
        source, sink = frame.source(code, arguments, self.lanes), Sink(code, frame, arguments.arrays[1:])
        keys = code.iota(self.lanes, reducer.key_type) if reducer.key_type else 0
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (group,):
            planes = tile(group, self.planes, frame.outer)
            offsets = [(planes.start + plane) * size for plane in range(self.planes)]
            totals = [
                Accumulators(code, reducer, [reducer.empty(code, self.lanes, keys + vector * self.lanes)] * self.planes)
                for vector in range(self.vectors)
            ]
            for chunks in code.sweep(size, self.lanes, self.vectors):
                for accumulators, (start, fresh) in zip(totals, chunks, strict=False):
                    states = [state for (state,) in source.read([Tap(start, keys + start)], offsets)]
                    if not reducer.idempotent and start is not fresh:
                        wanted = code.iota(self.lanes) >= as_value(code, fresh - start)
                        states = [only(reducer, state, wanted) for state in states]
                    accumulators.combine(states, in_order=True)
            by_plane: list[State] = [
                reduce(reducer.combine, states) for states in zip(*(vector.get() for vector in totals), strict=True)
            ]
            sink.write(frame.place(0, [0]), planes, fold(reducer, by_plane), keep=self.planes)
        source.report()
