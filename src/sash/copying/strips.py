"""Moving cells between an array and a strip, which is a box of positions that reaches into the array's border."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from sash.codegen.borders import is_inside, repeated_cell
from sash.codegen.epilogue import TypedEpilogue
from sash.codegen.parameters import at_run_time
from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import power_of_two_below
from sash.epilogue import ACCUMULATE
from sash.geometry.borders import Border
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import F64, Type
from sash.jit.values import Index, Value, as_value, clamp, constant, maximum, minimum, select
from sash.runtime.steps import Operand, Step

_CYCLES_A_CELL = 2
_MOST_MOVED_TOGETHER = 8  # A last axis up to this long is moved as one vector, like the colours of a pixel.
_ROWS_AHEAD = 16  # The rows of a strip at a side lie too far apart for the hardware's prefetcher.
# From one position of a border to the next, the cell that is repeated moves by so much.
_STEPS = {"wrap": 1, "reflect": -1, "symmetric": -1, "edge": 0, "constant": 0}


@dataclass(frozen=True)
class _StripAxis:
    first: Index  # This is the strip's first position in the array, which may be negative.
    length: Index
    size: Index
    array_pitch: Index
    strip_pitch: Index
    border: Border | None  # None says that the strip lies inside the array on this axis.


@dataclass(frozen=True)
class MoveStrip(Schedule):
    """Gather a strip from the array, or fold one: add each of its positions to the cell that it repeats.

    Several positions may repeat one cell. So a fold shares out only axes without a border, and needs no locks.
    """

    axes: tuple[_StripAxis, ...]  # These are in the order of memory.
    array: Type
    strip: Type
    depth: int  # A cell of the last axis has so many adjacent elements, as a pixel has colours.
    lanes: int  # So many cells move together.
    folds: bool

    def tasks(self) -> Sequence[Index]:
        return [1 if axis.border and self.folds else axis.length for axis in self.axes[:-1]]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        array, strip = arguments.operands["array"].of(self.array), arguments.operands["strip"].of(self.strip)
        *outer, last = self.axes
        with code.grid(arguments.begin, arguments.end, self.tasks()) as shared, ExitStack() as loops:
            constants: list[tuple[Value, float]] = []
            for axis, index in zip(outer, shared, strict=True):
                index = loops.enter_context(code.loop(0, axis.length)) if axis.border and self.folds else index
                array += self._cell(code, axis, index, constants) * axis.array_pitch
                strip += index * axis.strip_pitch

            start = clamp(-last.first, 0, last.length)
            stop = clamp(last.size - last.first, start, last.length)
            for end in (start, stop - 1) if outer else ():
                (array + _ROWS_AHEAD * outer[-1].array_pitch + (last.first + end) * last.array_pitch).prefetch()
            for begin, end, is_border in ((0, start, True), (start, stop, False), (stop, last.length, True)):
                if last.border or not is_border:
                    self._move_run(code, array, strip, begin, end, constants, is_border=is_border)

    def _move_run(
        self, code: Builder, array: Pointer, strip: Pointer, begin: Index, end: Index,
        constants: list[tuple[Value, float]], *, is_border: bool,
    ) -> None:  # fmt: skip
        """Positions of the last axis that lie all inside the array, or all on one side of it."""
        axis = self.axes[-1] if is_border else replace(self.axes[-1], border=None)
        if self.lanes > 1 and not (is_border and self.folds):
            begin = self._move_vectors(code, axis, array, strip, begin, end, constants)
        with code.loop(begin, end) as index:
            own = [*constants]
            cell = array + self._cell(code, axis, index, own) * axis.array_pitch
            self._move(code, cell, strip + index * axis.strip_pitch, [*range(self.depth)], own)

    def _move_vectors(
        self, code: Builder, axis: _StripAxis, array: Pointer, strip: Pointer, begin: Index, end: Index,
        constants: list[tuple[Value, float]],
    ) -> Index:  # fmt: skip
        """Move as much of a run as whole vectors can, and give the position at which the rest begins."""
        step = _STEPS[axis.border.mode] if axis.border else 1
        if self.folds:  # It adds, so no vector may overlap another.
            stop = begin + (end - begin) // self.lanes * self.lanes
        else:
            fits = as_value(code, end - begin) >= self.lanes
            if axis.border and step:  # A border that is wider than the array turns round or starts again.
                fits &= as_value(code, maximum(-axis.first, axis.first + end - axis.size)) < axis.size
            stop = select(fits, end, begin)
        cells = [lane * step + (self.lanes - 1) * (step < 0) for lane in range(self.lanes)]
        picks = [cell * self.depth + part for cell in cells for part in range(self.depth)]
        with code.loop(begin, stop, self.lanes) as place:
            index, own = minimum(place, stop - self.lanes), [*constants]
            cell = array + (self._cell(code, axis, index, own) - cells[0]) * axis.array_pitch
            self._move(code, cell, strip + index * axis.strip_pitch, picks, own)
        return stop

    @staticmethod
    def _cell(code: Builder, axis: _StripAxis, index: Index, constants: list[tuple[Value, float]]) -> Index:
        """The cell to read. A constant border adds a pair to the list: whether it applies, and its value."""
        position = axis.first + index
        if axis.border is None:
            return position
        if axis.border.repeats_cells:
            return repeated_cell(code, axis.border, position, axis.size)
        constants.append((~is_inside(code, position, axis.size), axis.border.value))
        return clamp(position, 0, axis.size - 1)

    def _move(
        self, code: Builder, cell: Pointer, position: Pointer, picks: list[int], constants: list[tuple[Value, float]]
    ) -> None:
        """`picks` says which element from `cell` on goes to each lane. A fold takes them in order."""
        lanes = len(picks)
        if self.folds:
            TypedEpilogue(ACCUMULATE, self.array).store(code, cell, position.load(lanes), 0)
            return
        values = cell.load(max(picks) + 1)
        values = values if picks == [*range(lanes)] else values.shuffle(picks)
        for applies, value in reversed(constants):
            number = constant(code, (self.array if self.array.is_integer else F64).by(lanes), value)
            values = select(applies, convert(number, self.array), values)
        position.store(values)


def strip_step(
    array: Operand, strip: Operand, cells: Sequence[range], borders: Mapping[int, Border | None], target: Target, *,
    folds: bool,
) -> Step:  # fmt: skip
    """`cells` has the strip's positions along each axis of the array, and `borders` is by the number of the axis."""
    shape, dtype, pitches = array.layout
    # A corner takes the value of the earlier axis, so constant borders keep their order even where memory has another.
    constant_axes = sorted(axis for axis, border in borders.items() if border and not border.repeats_cells)
    slots = iter(constant_axes)
    order = [next(slots) if axis in constant_axes else axis for axis in strip.layout.order]
    axes = []
    for axis in order:
        own = cells[axis]
        border = borders.get(axis) if own.start < 0 or own.stop > shape[axis] else None
        own_axis = _StripAxis(own.start, len(own), shape[axis], pitches[axis], strip.layout.pitches[axis], border)
        axes.append(at_run_time(own_axis))
    depth, last = 1, axes[-1]
    is_short = len(axes) > 1 and not last.border and last.first == 0 and last.length <= _MOST_MOVED_TOGETHER
    if is_short and not folds and last.array_pitch == last.strip_pitch == 1:
        depth = len(cells[order[len(axes) - 1]])
        axes.pop()
    is_adjacent = axes[-1].array_pitch == axes[-1].strip_pitch == depth
    # A third of a filter's strip at a side lies in the border.
    shortest_run = max(len(cells[order[len(axes) - 1]]) // (3 if axes[-1].border else 1), 1)
    lanes = min(target.vector_bytes // max(dtype.itemsize, 4), power_of_two_below(shortest_run))
    schedule = MoveStrip(
        tuple(axes), Type.of(dtype), Type.of(strip.layout.dtype), depth, lanes if is_adjacent else 1, folds
    )
    return schedule.step({"array": array, "strip": strip}, target, strip.layout.size / dtype.itemsize * _CYCLES_A_CELL)
