"""Copying an array into another layout, through an epilogue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sash.codegen.epilogue import EpilogueOperands, TypedEpilogue
from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule, tile
from sash.codegen.sizes import balanced, power_of_two_below
from sash.codegen.vectors import SQUARE_BYTES, transposed
from sash.epilogue import PLAIN, Epilogue
from sash.jit.builder import Builder, Chunk
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import F32, F64, Type
from sash.jit.values import Index, Value, constant, divide_up, maximum, select
from sash.runtime.steps import Operand, Step

_TASK_ELEMENTS = 8 * 1024
_ROWS_OF_SQUARES = 64  # A task that transposes reads whole cache lines of so many rows.


@dataclass(frozen=True)
class _Loop:
    """One axis: its cells, and its pitch in each operand. `channel` is that of the bias, the scale and the slopes."""

    size: Index
    destination: Index = 0
    source: Index = 0
    residual: Index = 0
    channel: Index = 0


@dataclass(frozen=True)
class Reorder(Schedule):
    """A task copies a block of the last two loops. The destination's fastest axis is the last, and is in the lanes."""

    loops: tuple[_Loop, ...]
    block: tuple[Index, Index]
    source: Type
    epilogue: TypedEpilogue
    lanes: int
    lanes_are_channels: bool
    # The source has the lanes side by side, or has the rows so and is transposed; or there is no source.
    reads: Literal["vectors", "squares", "zeros"]

    def tasks(self) -> Sequence[Index]:
        sizes = [loop.size for loop in self.loops]
        return *sizes[:-2], *map(divide_up, sizes[-2:], self.block)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        height = self.lanes if self.reads == "squares" else 1
        operands = EpilogueOperands.among(code, arguments.operands)
        destination = arguments.operands["destination"].of(self.epilogue.destination)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (*outer, down, across):
            rows, columns = map(tile, (down, across), self.block, (loop.size for loop in self.loops[-2:]))
            for (own_rows,) in code.sweep(self.block[0], height):
                for (own_columns,) in code.sweep(self.block[1], self.lanes):
                    row, column = _within(rows, own_rows), _within(columns, own_columns)
                    for number, values in enumerate(self._read(code, arguments, [*outer, row.start, column.start])):
                        cell = [*outer, row.start + number, column.start]
                        channel, residual = self._offset("channel", cell), self._offset("residual", cell)
                        values = self.epilogue.apply(
                            operands, values, channel, residual, lanes_are_channels=self.lanes_are_channels
                        )
                        repeated = select(row.start + number < row.fresh, self.lanes, column.fresh - column.start)
                        self.epilogue.store(code, destination + self._offset("destination", cell), values, repeated)

    def _offset(self, operand: str, cell: Sequence[Index]) -> Index:
        return sum(getattr(loop, operand) * index for loop, index in zip(self.loops, cell, strict=True))

    def _read(self, code: Builder, arguments: Arguments, cell: Sequence[Index]) -> list[Value]:
        """One vector for each row from the cell's on."""
        if self.reads == "zeros":
            return [constant(code, self.source.by(self.lanes), 0)]
        start: Pointer = arguments.operands["source"].of(self.source) + self._offset("source", cell)
        count = self.lanes if self.reads == "squares" else 1
        vectors = [(start + self.loops[-1].source * lane).load(self.lanes) for lane in range(count)]
        if self.epilogue.epilogue.changes_values and not self.source.is_integer:
            vectors = [convert(vector, F64 if self.source == F64 else F32) for vector in vectors]
        return transposed(vectors, count) if count > 1 else vectors


def _within(block: Chunk, own: Chunk) -> Chunk:
    return Chunk(block.start + own.start, maximum(block.start + own.fresh, block.fresh))


def reorder_steps(
    operands: Mapping[str, Operand], target: Target, epilogue: Epilogue = PLAIN, channel_axis: int = 1
) -> list[Step]:
    """Copy the "source" to the "destination". With no source, the destination is set to zero."""
    shape, dtype, _ = operands["destination"].layout
    if 0 in shape:
        return []
    names = [name for name in ("source", "destination", *epilogue.operands) if name in operands]
    *outer, last = _loops(operands, channel_axis if epilogue.channel_operands else None)
    source = Type.of(operands["source"].layout.dtype if "source" in operands else dtype)

    reads: Literal["vectors", "squares", "zeros"] = "vectors" if "source" in operands else "zeros"
    lanes = min(target.vector_bytes // max(source.bytes, dtype.itemsize), power_of_two_below(last[0]))
    if last[1] != 1 or (epilogue.residual and last[3] != 1):
        lanes = 1
    elif reads == "vectors" and last[2] != 1:
        outer.sort(key=lambda loop: loop[2] == 1)
        side = min(SQUARE_BYTES // max(source.bytes, 4), lanes, power_of_two_below(outer[-1][0]))
        reads, lanes = ("squares", side) if outer[-1][2] == 1 and side > 1 else ("vectors", 1)

    columns = balanced(last[0], _TASK_ELEMENTS // (_ROWS_OF_SQUARES if reads == "squares" else 1))
    rows = balanced(outer[-1][0], _TASK_ELEMENTS // columns)
    loops = tuple(_Loop(*map(RunTime, loop)) for loop in (*outer, last))
    typed = TypedEpilogue.of(epilogue, operands)
    schedule = Reorder(loops, (RunTime(rows), RunTime(columns)), source, typed, lanes, last[4] == 1, reads)
    return [schedule.step({name: operands[name] for name in names}, target)]


def _loops(operands: Mapping[str, Operand], channel_axis: int | None) -> list[list[int]]:
    """Describe two or more loops, in the destination's order. Axes that are adjacent in all operands are merged."""
    destination, loops = operands["destination"].layout, [[1, 0, 0, 0, 0]]
    for axis in destination.order:
        pitches = [operands[name].layout.pitches[axis] if name in operands else 0 for name in ("source", "residual")]
        size, *pitches = destination.shape[axis], destination.pitches[axis], *pitches, int(axis == channel_axis)
        if len(loops) > 1 and loops[-1][1:] == [size * pitch for pitch in pitches]:
            size *= loops.pop()[0]
        if size > 1:
            loops.append([size, *pitches])
    return loops[1:] if len(loops) > 2 else loops if len(loops) == 2 else loops * 2
