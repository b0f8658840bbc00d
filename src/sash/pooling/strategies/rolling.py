"""The rolling strategy, for sums of long windows that move along a contiguous row one cell at a time.

The windows of a block of outputs all share a middle. Each adds to it the cells from its start up to the middle, and
those from the middle up to its end, and both are running sums:

    cells    | heads, summed from the right | middle | tails, summed from the left |
    window            [-------------------------------------------]

So the cost does not grow with the window. No cell is ever subtracted, so a NaN or a huge value stays in its windows.
The one exception is the count of skipped NaN, which is exact: it rises for a cell that enters and falls for one that
leaves, and so needs no heads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import sub

from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import round_up
from sash.epilogue import ACCUMULATE, PLAIN
from sash.geometry.axes import Axis
from sash.geometry.policies import Total
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import I64
from sash.jit.values import Index, as_value, divide_up, maximum, minimum, select
from sash.pooling.axes import SlidingWindows
from sash.pooling.frame import Frame
from sash.pooling.lanes import only
from sash.pooling.reducers import State
from sash.pooling.tuning import lanes_of
from sash.pooling.view import SOURCE, View
from sash.pooling.windows import RunningStates

_CELLS_AHEAD = 256  # Short blocks need their cells fetched a few blocks early.
_LONGEST_BLOCK = 2**20  # Its sums lie in the scratch. A longer window has a longer middle instead.


def pays(view: View, target: Target) -> bool:
    """A block needs a few vectors to outweigh the summing of its middle."""
    axis, lanes = view.axes[0].windows, lanes_of(view.short_reducer, target)
    return min(axis.kernel, axis.outputs) > max(3 * lanes, 24)


def schedule(view: View, target: Target) -> "Rolling | None":
    axis, problem = view.axes[0].windows, view.problem
    is_row = view.inner == len(view.axes) == 1 and view.has_dense_rows(SOURCE) and view.writes_dense_rows
    if not is_row or not isinstance(axis, Axis) or (axis.stride, axis.dilation) != (1, 1):
        return None
    if not isinstance(problem.reduction, Total) or problem.epilogue not in (PLAIN, ACCUMULATE):
        return None
    reducer = view.reducer(chain=axis.kernel // lanes_of(view.short_reducer, target))
    lanes = lanes_of(reducer, target)
    block = min((axis.kernel - 1) // lanes * lanes, round_up(axis.outputs, lanes), _LONGEST_BLOCK)
    return Rolling(view.frame([view.axes[0].for_kernel()], 1, reducer), lanes, RunTime(block)) if block else None


@dataclass(frozen=True)
class Rolling(Schedule):
    frame: Frame
    lanes: int
    block: Index  # It has whole vectors of outputs, and fewer than a window has cells.

    def tasks(self) -> Sequence[Index]:
        return self.frame.outer, divide_up(self.frame.axes[0].outputs, self.block)

    def scratch_bytes(self) -> Index:
        return self.block * self.frame.reducer.working.bytes

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, reducer, (axis,) = self.frame, self.frame.reducer, self.frame.axes
        assert isinstance(axis, SlidingWindows)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (row, number):
            source = arguments.operands["source"].of(reducer.source) + row * frame.pitch(-1)
            destination = arguments.operands["destination"].of(reducer.result) + row * frame.output_pitch(-1)
            first = as_value(code, number * self.block)
            is_inside = (axis.start(first) >= 0) & (axis.stop(first + self.block - 1) <= axis.size)
            for is_plain in code.cases(is_inside & (first + self.block <= axis.outputs)):
                self._block(code, axis, source, destination, arguments.scratch, first, is_plain)

    def _block(
        self,
        code: Builder,
        axis: SlidingWindows,
        source: Pointer,
        destination: Pointer,
        scratch: Pointer,
        first: Index,
        is_plain: bool,
    ) -> None:
        """A block that is not plain meets an end of the row, and masks every vector."""
        reducer, lanes, start = self.frame.reducer, self.lanes, axis.start(first)
        heads, end = scratch.of(reducer.working), start + axis.kernel - 1

        def read(position: Index, stop: Index | None = None) -> State:
            stop = stop if is_plain or stop is not None else axis.size
            wanted = None if stop is None else code.between(code.iota(lanes), 0 - position, stop - position)
            state = reducer.lift(convert((source + position).load(lanes, wanted), reducer.working), 0)
            return state if wanted is None else only(reducer, state, wanted)

        # A state is a sum, and then the count of NaN if they are skipped. The heads' counts go into the middle's.
        empty = reducer.empty(code, lanes)
        running, skipped = RunningStates(code, reducer, [empty[:1]]), RunningStates(code, reducer, [empty[1:]])
        with code.loop(0, self.block, lanes) as done:
            # The heads are in the cache, so memory would idle.
            (source + end + done + _CELLS_AHEAD).prefetch(level=2)
            (destination + first + done + _CELLS_AHEAD).prefetch(level=2, to_write=True)
            offset = self.block - lanes - done
            state = read(start + offset)
            (heads + offset).store(*self._scanned(code, state[:1], running, to_left=True))
            skipped.combine([state[1:]])

        middle = RunningStates(code, reducer, [(empty[0], *skipped.get()[0])])
        with code.loop(maximum(start + self.block, 0), stop := minimum(end, axis.size), lanes) as position:
            middle.combine([read(position, stop)], in_order=True)
        running = RunningStates(code, reducer, [empty])
        self._scanned(code, middle.get()[0], running, to_left=False)

        with code.loop(0, minimum(self.block, axis.outputs - first), lanes) as offset:
            (entering, *entering_nan), (_, *leaving_nan) = read(end + offset), read(start + offset)
            tail = self._scanned(code, (entering, *map(sub, entering_nan, leaving_nan)), running, to_left=False)
            # The scan has taken the window's own first cell off the count, so that is added back.
            state = reducer.combine(((heads + offset).load(lanes), *leaving_nan), tail)
            count = axis.kernel
            if not is_plain and axis.counted and reducer.count_type:
                starts, (low, high) = code.iota(lanes, I64) + (start + offset), axis.counted
                count = maximum(minimum(starts + axis.kernel, high) - maximum(starts, low), 0).to(reducer.count_type)
            wanted = None if is_plain else code.between(code.iota(lanes), 0, axis.outputs - first - offset)
            self.frame.epilogue.store(code, destination + first + offset, reducer.finish(state, count, 0)[0], 0, wanted)

    def _scanned(self, code: Builder, state: State, running: RunningStates, *, to_left: bool) -> State:
        """Each lane with all that came before it: the lanes on one side, and `running`, which then takes them in."""
        reducer, lanes = self.frame.reducer, self.lanes
        for step in (2**power for power in range(lanes.bit_length() - 1)):
            # Shifting zeros in would become an expansion, which on Zen waits for the last use of its register.
            earlier = [(lane + step if to_left else lane - step) % lanes for lane in range(lanes)]
            has_earlier = code.iota(lanes) < lanes - step if to_left else code.iota(lanes) >= step
            longer = reducer.combine(state, tuple(part.shuffle(earlier) for part in state))
            state = tuple(select(has_earlier, *parts) for parts in zip(longer, state, strict=True))
        (before,) = running.get()
        running.combine([tuple(part.shuffle([0 if to_left else lanes - 1] * lanes) for part in state)], in_order=True)
        return reducer.combine(before, state)
