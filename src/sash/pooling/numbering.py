"""Turning the indices that kernels give, which count within a plane, into those that a dialect asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.codegen.borders import is_inside, repeated_cell
from sash.codegen.parameters import at_run_time
from sash.codegen.schedule import Arguments, Schedule
from sash.geometry.borders import Border
from sash.geometry.sections import Section
from sash.jit.builder import Builder
from sash.jit.target import Target
from sash.jit.types import I64, Type
from sash.jit.values import Index, Value, maximum, select
from sash.problems import Pooling
from sash.runtime.layout import Order
from sash.runtime.steps import Operand, Step


@dataclass(frozen=True)
class _StoredAxis:
    """An axis of the array of indices."""

    length: Index
    pitch: Index
    step: Index  # One cell along it adds so much to an index. It is 0 for a pooled axis.


@dataclass(frozen=True)
class _PooledAxis:
    """An axis of the plane that a kernel counted in, which may be a section of the input that reaches into a border."""

    length: Index
    first: Index
    size: Index
    step: Index
    border: Border | None


@dataclass(frozen=True)
class Renumber(Schedule):
    index: Type
    stored: tuple[_StoredAxis, ...]  # These are in the order of memory.
    pooled: tuple[_PooledAxis, ...]

    def tasks(self) -> Sequence[Index]:
        return [axis.length for axis in self.stored[:-1]]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        indices = arguments.operands["indices"].of(self.index)
        with (
            code.grid(arguments.begin, arguments.end, self.tasks()) as outer,
            code.loop(0, self.stored[-1].length) as last,
        ):
            pairs = [*zip(self.stored, [*outer, last], strict=True)]
            place = indices + sum(axis.pitch * own for axis, own in pairs)
            local = place.load().to(I64)
            index, has_cell = self._in_the_input(code, local)
            place.store(select(has_cell, index + sum(axis.step * own for axis, own in pairs), -1).to(self.index))

    def _in_the_input(self, code: Builder, local: Value) -> tuple[Index, Value]:
        """A winner in a constant border is no cell of the input, and so has the index -1, as no winner has."""
        rest, has_cell = maximum(local, 0), local >= 0
        index: Index = 0
        for number, axis in reversed([*enumerate(self.pooled)]):
            position: Index = (rest % axis.length if number else rest) + axis.first
            rest //= axis.length
            if axis.border and axis.border.repeats_cells:
                position = repeated_cell(code, axis.border, position, axis.size)
            elif axis.border:
                has_cell &= is_inside(code, position, axis.size)
            index += position * axis.step
        return index, has_cell


def renumbering_steps(
    problem: Pooling, sections: Sequence[Section], indices: Operand, order: Order, target: Target
) -> list[Step]:
    """The indices are those of one section of the problem, which may be all of it."""
    assert problem.numbering
    steps, (shape, dtype, pitches) = problem.numbering.steps(problem.shape, problem.axes), indices.layout
    pooled: list[_PooledAxis] = []
    for number, axis, (_, cells, _) in zip(problem.axes, problem.windows, sections, strict=True):
        own = _PooledAxis(len(cells), cells.start, axis.size, steps[number], axis.border)
        if pooled and not (own.border or pooled[-1].border) and pooled[-1].step == own.step * own.length:
            own = _PooledAxis(own.length * pooled.pop().length, 0, 0, own.step, None)  # That saves a division.
        pooled.append(own)
    stored = [_StoredAxis(shape[axis], pitches[axis], steps[axis] * (axis not in problem.axes)) for axis in order]
    if [(own.step, own.border) for own in pooled] == [(1, None)] and not any(own.step for own in stored):
        return []
    schedule = Renumber(Type.of(dtype), tuple(map(at_run_time, stored)), tuple(map(at_run_time, pooled)))
    return [schedule.step({"indices": indices}, target, cycles=indices.layout.size / dtype.itemsize * 2 * len(pooled))]
