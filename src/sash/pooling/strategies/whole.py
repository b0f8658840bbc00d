"""The whole strategy, for global pools of contiguous planes, and for long windows that lie end to end.

It reduces each plane with vector loads, and then reduces the lanes of several planes' vectors together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from sash.codegen.schedule import Arguments, Schedule, tile
from sash.codegen.sizes import power_of_two_below
from sash.geometry.axes import Axis
from sash.jit.builder import Builder, Chunk
from sash.jit.target import Target
from sash.jit.values import Index, as_value, divide_up, minimum
from sash.pooling.axes import Tap
from sash.pooling.frame import Frame, Sink
from sash.pooling.lanes import fold, only
from sash.pooling.reducers import State
from sash.pooling.tuning import accumulators_of, lanes_of
from sash.pooling.view import SOURCE, View
from sash.pooling.windows import RunningStates


def pays(view: View, target: Target) -> bool:
    return True


def schedule(view: View, target: Target) -> "Whole | None":
    axis, reducer = view.axes[0].windows, view.short_reducer
    if view.inner > 1 or len(view.axes) > 1 or not isinstance(axis, Axis) or not view.has_dense_rows(SOURCE):
        return None
    size, lanes, accumulators = axis.kernel, lanes_of(reducer, target), accumulators_of(reducer, target)
    lie_end_to_end = axis.stride == size and axis.dilation == 1 and axis.left == 0 and reducer.key_type is None
    is_long = min(size, axis.size - (axis.outputs - 1) * size) >= 32 * lanes
    if not view.axes[0].is_whole and not (lie_end_to_end and is_long):
        return None
    # Folding costs as much as a few vectors, so small planes share it. A large one is read as a single stream.
    shares = size < 32 * lanes and view.outer_axis.pitches[1:] == (1, 1)
    planes = power_of_two_below(min(view.outer, accumulators, lanes, size)) if shares else 1
    vectors = accumulators if size >= 32 * lanes else 1
    reducer = view.reducer(chain=size // (lanes * vectors))
    lanes = power_of_two_below(min(lanes_of(reducer, target), size))
    frame = view.frame([view.axes[0].for_kernel(fixed_size=size <= 8 * lanes)], 1, reducer)
    return Whole(frame, lanes, min(planes, lanes), vectors, view.axes[0].is_whole)


@dataclass(frozen=True)
class Whole(Schedule):
    frame: Frame
    lanes: int  # This is a power of two, and no more than a plane has cells.
    planes: int  # A task takes so many, and no more than `lanes`.
    vectors: int  # Each plane has so many accumulators.
    is_global: bool

    def tasks(self) -> Sequence[Index]:
        return divide_up(self.frame.outer, self.planes), self.frame.axes[0].outputs

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, reducer, (axis,) = self.frame, self.frame.reducer, self.frame.axes
        source, sink = frame.source(code, arguments, self.lanes), Sink(code, frame, arguments)
        keys = code.iota(self.lanes, reducer.key_type) if reducer.key_type else 0
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (group, window):
            first: Index = 0
            size = axis.size
            if not self.is_global:
                first = axis.start(window)
                size = minimum(axis.start(window + 1), axis.size) - first
            planes = tile(group, self.planes, frame.outer)
            offsets = [(planes.start + plane) * frame.pitch(-1) + first for plane in range(self.planes)]
            totals = [
                RunningStates(
                    code, reducer, [reducer.empty(code, self.lanes, keys + vector * self.lanes)] * self.planes
                )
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
            place, chunk = frame.place(planes.start, [window]), Chunk(0, planes.fresh - planes.start)
            sink.write(place, chunk, fold(reducer, by_plane), keep=self.planes, along=-1)
        source.report()
