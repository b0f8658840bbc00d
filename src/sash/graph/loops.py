"""The kernels between the windows: a loop nest that evaluates an expression, and stores or reduces its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from sash.codegen.activations import activate, erf, exp, vectors_together
from sash.codegen.parameters import RunTime
from sash.codegen.records import table
from sash.codegen.schedule import Arguments, Schedule, known, tile
from sash.codegen.sizes import balanced, power_of_two_below
from sash.epilogue import Activation
from sash.geometry.axes import Shape, ceil_div
from sash.graph.nodes import FLOAT, Arithmetic, Conversion, Function, Lookup
from sash.jit.builder import Builder
from sash.jit.convert import convert, quantised
from sash.jit.lookups import looked_up
from sash.jit.memory import Pointer
from sash.jit.products import to_bfloat_flushing
from sash.jit.target import Target
from sash.jit.types import BF16, F32, I64, Type
from sash.jit.values import Index, Value, constant, divide_up, maximum, minimum, select
from sash.problems import Array, DType
from sash.runtime.layout import Layout, Order
from sash.runtime.steps import Operand, Step

_TASK_ELEMENTS = 4096
_LONGEST_CHAIN = 128  # Rounding errors grow with the additions into one lane, so longer sums are taken in slabs.
_ACCUMULATORS = 4  # So many additions are under way at once.
_CYCLES_AN_INSTRUCTION = 2  # for a vector, with its share of the waiting for memory


@dataclass(frozen=True)
class Instruction:
    """An expression is a tuple of these. Its values are numbered: first the inputs, then each instruction's result."""

    function: Arithmetic | Conversion | Activation | Literal["look up"]
    arguments: tuple[int, ...]
    result: Type = F32
    table: Index = 0

    @staticmethod
    def of(function: Function, arguments: tuple[int, ...], dtype: DType) -> "Instruction":
        if isinstance(function, Lookup):
            return Instruction("look up", arguments, Type.of(dtype), table([*function.table], np.uint8))
        return Instruction(function, arguments, Type.of(dtype))


Expression = tuple[Instruction, ...]


class LoopInput(NamedTuple):
    """Axes of one cell are broadcast. Along an axis that has indices, those say which cell is read."""

    operand: Operand
    indices: Mapping[int, Array] = {}


def _evaluate(code: Builder, expression: Expression, inputs: Sequence[Value]) -> Value:
    values = [convert(own, F32) if expression and own.type.scalar == BF16 else own for own in inputs]
    for instruction in expression:
        function, arguments = instruction.function, instruction.arguments
        a, b = values[arguments[0]], values[arguments[-1]]
        match function:
            case "quantise":
                values.append(quantised(a / values[arguments[1]], b, instruction.result))
            case "dequantise":
                values.append((a.to(F32) - b) * values[arguments[1]])
            case "look up":
                values.append(looked_up(code.pointer(instruction.table), a).to(instruction.result))
            case Activation():
                values.append(activate(function, a))
            case "prelu":
                values.append(activate(Activation("prelu"), a, b))
            case "sqrt":
                values.append(a.intrinsic("sqrt"))
            case "exp" | "erf":
                values.append(exp(a) if function == "exp" else erf(a))
            case "add" | "subtract":
                values.append(a + b if function == "add" else a - b)
            case "multiply" | "divide":
                values.append(a * b if function == "multiply" else a / b)
    return values[-1]


@dataclass(frozen=True)
class _Access:
    """How one input moves along one loop. In the lanes, a pitch of 0 or 1 is compiled in, and others are gathered."""

    pitch: Index
    indices: Index | None = None  # This is the address of a table.

    def offset(self, code: Builder, index: Index) -> Index:
        return self.pitch * (index if self.indices is None else (code.pointer(self.indices, I64) + index).load())

    def load(self, code: Builder, start: Pointer, index: Index, lanes: int) -> Value:
        if self.indices is not None:
            return start.gather((code.pointer(self.indices, I64) + index).load(lanes) * self.pitch)
        if isinstance(self.pitch, Value):
            return start.gather((code.iota(lanes, I64) + index) * self.pitch)
        return (start + index).load(lanes)

    @property
    def is_broadcast(self) -> bool:
        return self.indices is None and isinstance(self.pitch, int) and not self.pitch


@dataclass(frozen=True)
class _Loop:
    size: Index
    destination_pitch: Index
    accesses: tuple[_Access, ...]


@dataclass(frozen=True)
class _LoopNest(Schedule):
    """The last loop is in the lanes."""

    expression: Expression
    loops: tuple[_Loop, ...]
    lanes: int
    types: tuple[Type, ...] = field(default=(), kw_only=True)  # Those of the inputs, and then the destination's.

    def starts(self, code: Builder, arguments: Arguments, indices: Sequence[Index]) -> list[Pointer | Value]:
        """Where each input's row starts, for these indices of the outer loops; or its one value, if it has no more."""
        pairs, starts = [*zip(self.loops, indices, strict=False)], list[Pointer | Value]()
        for number, access in enumerate(self.loops[-1].accesses):
            offset = sum(loop.accesses[number].offset(code, index) for loop, index in pairs)
            start = arguments.operands[f"input{number}"].of(self.types[number]) + offset
            starts.append(start.load().splat(self.lanes) if access.is_broadcast else start)
        return starts

    def vector(self, code: Builder, starts: Sequence[Pointer | Value], column: Index) -> Value:
        """It has the destination's type."""
        inputs = [
            start if isinstance(start, Value) else access.load(code, start, column, self.lanes)
            for access, start in zip(self.loops[-1].accesses, starts, strict=True)
        ]
        values = _evaluate(code, self.expression, inputs)
        is_rounded = (values.type.scalar, self.types[-1]) == (F32, BF16)
        return to_bfloat_flushing(values) if is_rounded else convert(values, self.types[-1])

    def place(self, arguments: Arguments, indices: Sequence[Index]) -> Pointer:
        offset = sum(loop.destination_pitch * index for loop, index in zip(self.loops, indices, strict=True))
        return arguments.operands["destination"].of(self.types[-1]) + offset


@dataclass(frozen=True)
class Map(_LoopNest):
    """A task stores a block of the last two loops."""

    block: tuple[Index, Index]

    def tasks(self) -> Sequence[Index]:
        sizes = [loop.size for loop in self.loops]
        return *sizes[:-2], *map(divide_up, sizes[-2:], self.block)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        (rows, columns), (height, width) = self.block, (loop.size for loop in self.loops[-2:])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (*outer, down, across):
            first = tile(across, columns, width).start
            with code.loop(down * rows, minimum((down + 1) * rows, height)) as row:
                starts = self.starts(code, arguments, [*outer, row])
                for ((offset, _),) in code.sweep(columns, self.lanes):
                    values = self.vector(code, starts, first + offset)
                    self.place(arguments, [*outer, row, first + offset]).store(values)


@dataclass(frozen=True)
class _Reduction(_LoopNest):
    """One loop is cut into slabs, and each slab is reduced to one cell of the destination."""

    function: Literal["sum", "max"]
    slabs: Index

    def start(self, code: Builder) -> Value:
        return constant(code, F32.by(self.lanes), 0.0 if self.function == "sum" else float("-inf"))

    def combine(self, a: Value, b: Value) -> Value:
        """The maximum may drop a NaN. It serves only softmax, whose sum brings that back."""
        return a + b if self.function == "sum" else maximum(a, b)


@dataclass(frozen=True)
class ReduceRows(_Reduction):
    """The last loop is reduced. A task adds up the vectors of one slab, and then their lanes."""

    def tasks(self) -> Sequence[Index]:
        return *[loop.size for loop in self.loops[:-1]], self.slabs

    def emit(self, code: Builder, arguments: Arguments) -> None:
        length, lanes = self.loops[-1].size, self.lanes
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (*outer, slab):
            begin, end = slab * length // self.slabs, (slab + 1) * length // self.slabs
            starts, totals = self.starts(code, arguments, outer), [code.variable(self.start(code)) for _ in range(2)]
            for chunks in code.sweep(end - begin, lanes, len(totals)):
                for total, (start, fresh) in zip(totals, chunks, strict=False):
                    values = self.vector(code, starts, begin + start)
                    if start is not fresh:  # The last vector was moved back, so some of its lanes are counted already.
                        values = select(code.between(code.iota(lanes), fresh - start, lanes), values, self.start(code))
                    total.set(self.combine(total.get(), values))
            values = reduce(self.combine, [total.get() for total in totals])
            while (half := values.lanes // 2) > 0:
                values = self.combine(values.shuffle(range(half)), values.shuffle(range(half, 2 * half)))
            self.place(arguments, [*outer, slab]).store(values)


@dataclass(frozen=True)
class ReduceColumns(_Reduction):
    """The loop before the last is reduced. A task adds up the rows of one slab, over a few vectors."""

    vectors: int = field(kw_only=True)

    def tasks(self) -> Sequence[Index]:
        *outer, _, width = [loop.size for loop in self.loops]
        return *outer, self.slabs, divide_up(width, self.vectors * self.lanes)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        height, width = (loop.size for loop in self.loops[-2:])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (*outer, slab, across):
            first = tile(across, self.vectors * self.lanes, width).start
            totals = {number * self.lanes: code.variable(self.start(code)) for number in range(self.vectors)}
            with code.loop(slab * height // self.slabs, (slab + 1) * height // self.slabs) as row:
                starts = self.starts(code, arguments, [*outer, row])
                for offset, total in totals.items():
                    total.set(self.combine(total.get(), self.vector(code, starts, first + offset)))
            for offset, total in totals.items():
                self.place(arguments, [*outer, slab, first + offset]).store(total.get())


def map_steps(expression: Expression, inputs: Sequence[LoopInput], destination: Operand, target: Target) -> list[Step]:
    """An expression with no instructions copies its input."""
    shape, _, pitches = destination.layout
    loops = _loops(shape, destination.layout.order, inputs, pitches)
    *outer, last = [_unit_loop(inputs)] * (2 - len(loops)) + loops
    width = known(last.size)
    narrowest = min(own.layout.dtype.itemsize for own in (destination, *(own.operand for own in inputs)))
    lanes = _lanes(width, expression, target, narrowest) if last.destination_pitch == 1 else 1
    columns = balanced(width, _TASK_ELEMENTS)
    block = RunTime(balanced(known(outer[-1].size), _TASK_ELEMENTS // columns)), RunTime(columns)
    nest = Map(expression, (*outer, _in_lanes(last, is_stored=lanes > 1)), lanes, block)
    return [_step(nest, inputs, destination, prod(shape), target)]


def reduce_steps(
    function: Literal["sum", "max"],
    expression: Expression,
    inputs: Sequence[LoopInput],
    shape: Shape,
    order: Order,
    result_shape: Shape,
    target: Target,
) -> tuple[list[Step], Operand]:
    """Reduce an expression of this shape, walking its axes in this order. The result has a buffer of its own.

    Each step shortens one loop, the longest of those that are left. So the first does nearly all the work.
    """
    # These pitches only keep the reduced axes apart from the others.
    kept = Layout.dense(result_shape, FLOAT, order).pitches
    marks = tuple([pitch * (size == result) for pitch, size, result in zip(kept, shape, result_shape, strict=True)])
    loops, steps = _loops(shape, order, inputs, marks), list[Step]()
    reduced = [number for number, loop in enumerate(loops) if not loop.destination_pitch]
    while pending := [number for number in reduced if known(loops[number].size) > 1]:
        number = max(pending, key=lambda own: known(loops[own].size))
        sizes = [known(loop.size) for loop in loops]
        inner = max(own for own, size in enumerate(sizes) if size > 1)
        lanes, elements = _lanes(sizes[inner], expression, target), prod(sizes)
        sizes[number] = slabs = ceil_div(sizes[number], _LONGEST_CHAIN * (2 * lanes if number == inner else 1))
        partial = Operand.temporary(Layout.dense(tuple(sizes), FLOAT))
        pitches = [*map(RunTime, partial.layout.pitches)]
        placed = [replace(loop, destination_pitch=pitch) for loop, pitch in zip(loops, pitches, strict=True)]
        outer, last = [loop for own, loop in enumerate(placed[:inner]) if own != number], _in_lanes(placed[inner])
        nest: _Reduction
        if number == inner:
            nest = ReduceRows(expression, (*outer, last), lanes, function, RunTime(slabs))
        else:
            vectors = min(_ACCUMULATORS, power_of_two_below(sizes[inner] // lanes))
            own = *outer, placed[number], last
            nest = ReduceColumns(expression, own, lanes, function, RunTime(slabs), vectors=vectors)
        steps.append(_step(nest, inputs, partial, elements, target))
        expression, inputs = (), [LoopInput(partial)]
        loops = [_Loop(RunTime(size), 0, (_Access(pitch),)) for size, pitch in zip(sizes, pitches, strict=True)]
    return steps, inputs[0].operand.viewed(Layout.dense(result_shape, FLOAT, order))


def _lanes(width: int, expression: Expression, target: Target, itemsize: int = FLOAT.itemsize) -> int:
    """Narrow elements fill a vector too, if the registers can hold their floats."""
    functions = [own.function for own in expression]
    has_floats = any(own != "look up" for own in functions)
    itemsize = max(itemsize, 2) if has_floats and target.registers < 32 else itemsize
    functions = [Activation("sigmoid") if own in ("exp", "erf") else own for own in functions]  # They are as long.
    vectors = max([vectors_together(own, target) for own in functions if isinstance(own, Activation)], default=1)
    vectors = max(vectors, FLOAT.itemsize // itemsize)
    return min(vectors * target.vector_bytes // FLOAT.itemsize, power_of_two_below(width))


def _unit_loop(inputs: Sequence[LoopInput]) -> _Loop:
    return _Loop(RunTime(1), RunTime(0), (_Access(RunTime(0)),) * len(inputs))


def _loops(shape: Shape, order: Order, inputs: Sequence[LoopInput], destination: Shape) -> list[_Loop]:
    """One loop for each axis of several cells. Axes that follow each other in every operand are merged."""
    loops: list[_Loop] = []
    outer_pitches = None
    for axis in order:
        if (size := shape[axis]) == 1:
            continue
        tables = [table(own.indices[axis]) if axis in own.indices else None for own in inputs]
        has_tables = any(own is not None for own in tables)
        layouts = [own.operand.layout for own in inputs]
        pitches = [destination[axis], *[own.pitches[axis] * (own.shape[axis] > 1) for own in layouts]]
        if not has_tables and outer_pitches == [size * pitch for pitch in pitches]:
            size *= known(loops.pop().size)
        accesses = tuple(map(_Access, map(RunTime, pitches[1:]), tables))
        loops.append(_Loop(RunTime(size), RunTime(pitches[0]), accesses))
        outer_pitches = None if has_tables else pitches
    return loops


def _in_lanes(loop: _Loop, *, is_stored: bool = True) -> _Loop:
    accesses = [replace(own, pitch=known(own.pitch)) if own.pitch in (0, 1) else own for own in loop.accesses]
    return _Loop(loop.size, 1 if is_stored else loop.destination_pitch, tuple(accesses))


def _step(nest: _LoopNest, inputs: Sequence[LoopInput], destination: Operand, elements: int, target: Target) -> Step:
    operands = {f"input{number}": own.operand for number, own in enumerate(inputs)} | {"destination": destination}
    lanes = min(nest.lanes, target.vector_bytes // FLOAT.itemsize) if nest.expression else nest.lanes
    cycles = elements / lanes * (len(operands) + len(nest.expression)) * _CYCLES_AN_INSTRUCTION
    types = tuple([Type.of(own.layout.dtype) for own in operands.values()])
    return replace(nest, types=types).step(operands, target, cycles)
