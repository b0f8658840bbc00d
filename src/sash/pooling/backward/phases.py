"""The phases strategy puts the row in the lanes, for small windows over few channels.

Cells a stride apart (one phase) take their gradients from consecutive windows, so each phase is computed from plain
loads, and the phases are interleaved on the way out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add

from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import balanced
from sash.geometry.axes import Axis, ceil_div
from sash.jit.builder import Builder, Chunk
from sash.jit.target import Target
from sash.jit.types import I32
from sash.jit.values import Index, Value, clamp, constant, divide_up, minimum, pick, vector
from sash.pooling.axes import MOST_UNROLLED, SlidingWindows, Tap, Taps
from sash.pooling.backward.frame import GradientFrame, GradientSource
from sash.pooling.backward.view import GradientView
from sash.pooling.frame import Place, Sink
from sash.pooling.tuning import NARROW_ROW, lanes_of, task_bytes
from sash.pooling.view import DESTINATION, WIDEST_PHASED
from sash.pooling.windows import RunningStates, each_tap


def pays(view: GradientView, target: Target) -> bool:
    """It pays for each cell. A maximum can instead be scattered, which pays mostly for each window."""
    cells_a_window = prod(axis.windows.size / axis.windows.outputs for axis in view.axes)
    return view.reducer.winner is None or (view.sharing <= 9 and cells_a_window < 24)


def schedule(view: GradientView, target: Target) -> "Phases | None":
    view, lanes = view.with_rows(), lanes_of(view.reducer, target)
    axis, depth = view.axes[-1].windows, view.inner
    if not isinstance(axis, Axis) or axis.kernel > MOST_UNROLLED or axis.stride * depth > 8 or depth > 4:
        return None
    if max(axis.span, abs(axis.left), axis.size - axis.end) > WIDEST_PHASED or not view.has_dense_rows(DESTINATION):
        return None
    terms = tuple(
        (phase, (phase + axis.left - tap * axis.dilation) // axis.stride, tap)
        for phase in range(axis.stride)
        for tap in range(axis.kernel)
        if (phase + axis.left - tap * axis.dilation) % axis.stride == 0
    )
    step = axis.stride * lanes
    last_cells = min(axis.size, step - -axis.size % axis.stride)
    is_narrow = axis.size <= max(NARROW_ROW // depth, step)
    steps = balanced(ceil_div(axis.size, step), task_bytes(target) // (step * depth * view.reducer.result.bytes))
    task = view.rows_of_a_task(target), steps if is_narrow else RunTime(steps)
    return Phases(view.frame(depth, fixed_row=is_narrow), axis.stride, depth, lanes, terms, last_cells, *task)


@dataclass(frozen=True)
class Phases(Schedule):
    """A step writes `width` cells of each phase."""

    frame: GradientFrame  # It has two axes or more.
    stride: int
    depth: int
    width: int
    # Each is (phase, shift, tap), and says that cell n of the phase is that tap of window n + shift.
    terms: tuple[tuple[int, int, int], ...]
    last_cells: int  # The last step of a row writes so many.
    rows: Index  # A task takes so many rows,
    steps: Index  # and so many steps along them.

    def tasks(self) -> Sequence[Index]:
        *above, down, across = (axis.outputs for axis in self.frame.axes)
        segments = divide_up(across, self.stride * self.width * self.steps)
        return self.frame.outer, *above, divide_up(down, self.rows), segments

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, down, cells = self.frame, len(self.frame.axes) - 2, self.frame.axes[-1].outputs
        source = frame.source(code, arguments, self.width * self.depth)
        sink = Sink(code, frame, arguments)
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
    def _axis(self) -> SlidingWindows:
        axis = self.frame.axes[-1].forward
        assert isinstance(axis, SlidingWindows)
        return axis

    def _is_interior(self, start: Index) -> Index:
        """Whether all the windows that a step reads exist, and have the same divisor."""
        axis, shifts = self._axis, [shift for _, shift, _ in self.terms]
        first, last = start + min(shifts), start + max(shifts) + self.width - 1
        exist = (first >= 0) & (last < axis.outputs)
        return exist if axis.uniform else exist & (axis.start(first) >= 0) & (axis.stop(last) <= axis.size)

    def _gather(self, source: GradientSource, rows: list[Taps], base: Index, start: Index, interior: bool) -> Value:
        code, reducer, axis = source.code, source.reducer, self._axis
        lanes = vector(code, I32, [lane // self.depth for lane in range(source.lanes)])
        shifts = sorted({shift for _, shift, _ in self.terms})
        exists = {
            shift: None if interior else code.between(lanes, -(start + shift), axis.outputs - (start + shift))
            for shift in shifts
        }
        # An average sums the rows for each shift, and shares that among the phases. A maximum has to test each term.
        groups = range(self.stride) if reducer.winner else shifts
        sums = RunningStates(code, reducer, [reducer.empty(code, source.lanes)] * len(groups))
        zero = constant(code, reducer.working.by(source.lanes), 0)
        with each_tap(code, rows) as row:

            def share(shift: int, tap: int = 0) -> Value:
                own = row.then(Tap((start + shift) * self.depth, tap * axis.key_step))
                return source.share(own, base, exists[shift])

            if reducer.winner:
                terms = [[share(shift, tap) for own, shift, tap in self.terms if own == phase] for phase in groups]
                sums.combine([(reduce(add, phase) if phase else zero,) for phase in terms])
            else:
                sums.combine([(share(shift),) for shift in shifts])
        phases = [total for (total,) in sums.get()]
        if not reducer.winner:
            counts = [self._count(lanes, start + shift, interior) for shift in shifts]
            by_shift = dict(zip(shifts, map(reducer.divided, phases, counts), strict=True))
            terms = [[by_shift[shift] for own, shift, _ in self.terms if own == phase] for phase in range(self.stride)]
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
