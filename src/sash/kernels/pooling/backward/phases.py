"""The row in the lanes, for small windows over few channels.

Cells a stride apart (one phase) take their gradients from consecutive windows, so each phase is computed from plain
loads, and the phases are interleaved on the way out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from sash.jit.builder import Builder, Chunk
from sash.jit.types import I32
from sash.jit.values import Index, Value, clamp, constant, divide_up, minimum, pick, vector
from sash.kernels.pooling.axes import Slide, Tap, Taps
from sash.kernels.pooling.backward.frame import GradientFrame, GradientSource
from sash.kernels.pooling.frame import Place, Sink
from sash.kernels.pooling.windows import Accumulators, each_tap
from sash.kernels.schedule import Arguments, Schedule


@dataclass(frozen=True)
class Phases(Schedule):
    """A step writes `width` cells of each phase."""

    frame: GradientFrame  # with two axes or more
    stride: int
    depth: int
    width: int
    links: tuple[tuple[int, int, int], ...]  # (phase, shift, tap): cell n of the phase is that tap of window n + shift
    last_cells: int  # that the last step of a row writes
    rows: Index  # of a task
    steps: Index  # of a task, along the row

    def tasks(self) -> Sequence[Index]:
        *above, down, across = (axis.outputs for axis in self.frame.axes)
        segments = divide_up(across, self.stride * self.width * self.steps)
        return self.frame.outer, *above, divide_up(down, self.rows), segments

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, down, cells = self.frame, len(self.frame.axes) - 2, self.frame.axes[-1].outputs
        source = frame.source(code, arguments, self.width * self.depth)
        sink = Sink(code, frame, arguments.arrays[1:])
        whole_steps = cells // (self.stride * self.width)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *above, band, segment):
            first_step, first_row = segment * self.steps, band * self.rows
            with code.loop(first_row, minimum(first_row + self.rows, frame.axes[down].outputs)) as row:
                taps = [frame.axes[axis].taps(cell, frame.pitch(axis)) for axis, cell in enumerate([*above, row])]
                place, base = frame.place(plane, [*above, row]), plane * frame.pitch(-1)
                place = place._replace(counted=place.counted * frame.axes[-1].count(0))
                for step in code.each(first_step, minimum(first_step + self.steps, whole_steps)):
                    start = step * self.width
                    for interior in code.cases(self._is_interior(start)):
                        state = self._gather(source, taps, base, start, interior)
                        self._write(sink, place, state, start, start, self.stride * self.width)
                done = whole_steps * self.width
                with code.when((done * self.stride < cells) & (first_step + self.steps > whole_steps)):
                    start = (cells - self.last_cells) // self.stride
                    self._write(
                        sink, place, self._gather(source, taps, base, start, False), start, done, self.last_cells
                    )

    @property
    def _axis(self) -> Slide:
        axis = self.frame.axes[-1].forward
        assert isinstance(axis, Slide)
        return axis

    def _is_interior(self, start: Index) -> Index:
        """Whether all the windows that a step reads exist, and have the same divisor."""
        axis, shifts = self._axis, [shift for _, shift, _ in self.links]
        first, last = start + min(shifts), start + max(shifts) + self.width - 1
        exist = (first >= 0) & (last < axis.outputs)
        return exist if axis.uniform else exist & (axis.start(first) >= 0) & (axis.stop(last) <= axis.size)

    def _gather(self, source: GradientSource, rows: list[Taps], base: Index, start: Index, interior: bool) -> Value:
        code, reducer, axis = source.code, source.reducer, self._axis
        lanes = vector(code, I32, [lane // self.depth for lane in range(source.lanes)])
        shifts = sorted({shift for _, shift, _ in self.links})
        exists = {
            shift: None if interior else code.between(lanes, -(start + shift), axis.outputs - (start + shift))
            for shift in shifts
        }
        # An average sums the rows for each shift, and shares that among the phases. A maximum has to test each link.
        groups = range(self.stride) if reducer.winner else shifts
        sums = Accumulators(code, reducer, [reducer.empty(code, source.lanes)] * len(groups))
        zero = constant(code, reducer.working.by(source.lanes), 0)
        with each_tap(code, rows) as row:

            def share(shift: int, tap: int = 0) -> Value:
                own = row.then(Tap((start + shift) * self.depth, tap * axis.key_step))
                return source.share(own, base, exists[shift])

            if reducer.winner:
                terms = [[share(shift, tap) for own, shift, tap in self.links if own == phase] for phase in groups]
                sums.combine([(reduce(add, phase) if phase else zero,) for phase in terms])
            else:
                sums.combine([(share(shift),) for shift in shifts])
        phases = [total for (total,) in sums.get()]
        if not reducer.winner:
            counts = [self._count(lanes, start + shift, interior) for shift in shifts]
            by_shift = dict(zip(shifts, map(reducer.divided, phases, counts), strict=True))
            terms = [[by_shift[shift] for own, shift, _ in self.links if own == phase] for phase in range(self.stride)]
            phases = [reduce(add, phase) if phase else zero for phase in terms]
        cells = [(cell % self.stride, cell // self.stride) for cell in range(self.stride * self.width)]
        order = [(phase * self.width + cell) * self.depth + c for phase, cell in cells for c in range(self.depth)]
        return pick(phases, order)

    def _count(self, lanes: Value, first: Index, interior: bool) -> Index:
        axis = self._axis
        if axis.counted is None or interior:
            return 1 if axis.counted is None else axis.kernel
        reach = axis.stop(self.width) - axis.start(0)
        edges = (lanes.like(clamp(edge - axis.start(first), 0, reach)) for edge in axis.counted)
        low, high = (axis.taps_before(lanes * axis.stride, edge) for edge in edges)
        return clamp(high - low, 1, axis.kernel)

    def _write(self, sink: Sink, place: Place, gradients: Value, start: Index, fresh: Index, cells: int) -> None:
        scale = self.stride * self.depth
        sink.write(place, Chunk(start * scale, fresh * scale), (gradients,), keep=cells * self.depth)
