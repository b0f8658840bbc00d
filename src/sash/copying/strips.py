"""Moving cells between an array and a strip, which is a box of positions that reaches into the array's border."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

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
from sash.jit.values import Index, Value, clamp, constant, select
from sash.runtime.steps import Operand, Step

_CYCLES_A_CELL = 2
_MOST_MOVED_TOGETHER = 8  # A last axis up to this long is moved as one vector, like the colours of a pixel.
_ROWS_AHEAD = 16  # The rows of a strip at a side lie too far apart for the hardware's prefetcher.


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

            # Along the last axis, whole vectors lie inside the array, and single cells before and after them.
            start = clamp(-last.first, 0, last.length)
            stop = start + (clamp(last.size - last.first, start, last.length) - start) // self.lanes * self.lanes
            for end in (start, stop - 1) if outer else ():
                (array + _ROWS_AHEAD * outer[-1].array_pitch + (last.first + end) * last.array_pitch).prefetch()
            with code.loop(start, stop, self.lanes) as index:
                cell = array + (last.first + index) * last.array_pitch
                self._move(code, cell, strip + index * last.strip_pitch, self.lanes * self.depth, constants)
            with code.loop(0, last.length - (stop - start)) as number:
                index, own = select(number < start, number, number + (stop - start)), [*constants]
                cell = array + self._cell(code, last, index, own) * last.array_pitch
                self._move(code, cell, strip + index * last.strip_pitch, self.depth, own)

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
        self, code: Builder, cell: Pointer, position: Pointer, lanes: int, constants: list[tuple[Value, float]]
    ) -> None:
        if self.folds:
            TypedEpilogue(ACCUMULATE, self.array).store(code, cell, position.load(lanes), 0)
            return
        values = cell.load(lanes)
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
    lanes = min(target.vector_bytes // max(dtype.itemsize, 4), power_of_two_below(len(cells[order[len(axes) - 1]])))
    schedule = MoveStrip(
        tuple(axes), Type.of(dtype), Type.of(strip.layout.dtype), depth, lanes if is_adjacent else 1, folds
    )
    return schedule.step({"array": array, "strip": strip}, target, strip.layout.size / dtype.itemsize * _CYCLES_A_CELL)
