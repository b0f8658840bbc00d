"""The routines that take Winograd's squares to their points and back, and the one that tells when that is unsafe.

The transforms' sums cancel only in exact arithmetic. So each output gets a rounding error in proportion to the largest
cell of its whole square, and a NaN or an Inf anywhere in the square.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add, or_
from typing import NamedTuple

from sash.codegen.schedule import Routine
from sash.convolution.winograd_matrices import apply, matrices
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64, Type
from sash.jit.values import Index, Value, constant, maximum, minimum

_GIVES_UP = 1  # With this status, the step's fallback computes the convolution directly.

# A cell that is 2 ** this times the largest of a window would cost that window half of a float32's digits.
_MOST_BINADES_APART = 12
# Zeros have no size to compare with, since padding and masks lie beside any data. Past this, a cell dwarfs them too.
_LARGEST_CELL = 2.0**40


class SquaresCall(NamedTuple):
    """Cells lie in a box in scratch, and their transforms as (point, square, channel)."""

    cells: Pointer
    corners: Pointer  # This lists the first cell of each square.
    squares: Index
    cell_steps: tuple[Index, Index]  # A square's cells are so far apart. With one axis, only the second counts.
    points: Pointer
    square_pitch: Index
    point_pitch: Index
    width: Index


@dataclass(frozen=True)
class _OverSquares(Routine):
    Call = SquaresCall

    element: Type
    outputs: int
    axes: int
    lanes: int

    def corner(self, call: SquaresCall, square: Value) -> Pointer:
        return call.cells.of(self.element) + (call.corners.of(I64) + square).load()

    def cells(self, call: SquaresCall, corner: Pointer, places: Sequence[int]) -> list[Pointer]:
        """The cells that lie at these places from the corner, along each axis."""
        offsets = product(*([place * step for place in places] for step in call.cell_steps[-self.axes :]))
        return [corner + reduce(add, offset) for offset in offsets]

    def each_vector(self, code: Builder, call: SquaresCall, side: int) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """Loop over the squares and their vectors of channels, and give the place of each cell and of each point."""
        with code.loop(0, call.squares) as square, code.loop(0, call.width, self.lanes) as fresh:
            channel = minimum(fresh, call.width - self.lanes)
            first = call.points.of(self.element) + (square * call.square_pitch + channel)
            points = [first + point * call.point_pitch for point in range((self.outputs + 2) ** self.axes)]
            yield self.cells(call, self.corner(call, square) + channel, range(side)), points


@dataclass(frozen=True)
class TransformInput(_OverSquares):
    def emit(self, code: Builder, call: SquaresCall) -> None:
        for cells, points in self.each_vector(code, call, self.outputs + 2):
            transformed = apply(matrices(self.outputs).input, [cell.load(self.lanes) for cell in cells], self.axes)
            for point, vector in zip(points, transformed, strict=True):
                point.store(vector)


@dataclass(frozen=True)
class TransformOutput(_OverSquares):
    """It gives up on a result that is not finite."""

    def emit(self, code: Builder, call: SquaresCall) -> None:
        alarm = code.variable(constant(code, self.element.by(self.lanes), 0))
        for cells, points in self.each_vector(code, call, self.outputs):
            square = apply(matrices(self.outputs).output, [point.load(self.lanes) for point in points], self.axes)
            for cell, vector in zip(cells, square, strict=True):
                cell.store(vector)
            # Every point reaches a corner. Times zero, a finite number vanishes and any other gives NaN.
            corners = sorted({0, self.outputs - 1, len(square) - self.outputs, len(square) - 1})
            alarm.set(reduce(add, (square[corner] for corner in corners)).intrinsic("fmuladd", 0.0, alarm.get()))
        with code.when(alarm.get().is_nan().any()):
            code.leave(_GIVES_UP)


@dataclass(frozen=True)
class FindOutliers(_OverSquares):
    """It gives up on a square in which one cell dwarfs all the cells of a window, in all their channels.

    Magnitudes are compared as integers. Their bits are in the same order, with NaN above all numbers.
    """

    def emit(self, code: Builder, call: SquaresCall) -> None:
        one, two, limit = (constant(code, self.element, own).bits_as(self._bits) for own in (1, 2, _LARGEST_CELL))
        with code.loop(0, call.squares) as square:
            corner = self.corner(call, square)
            largest = self._largest(code, call, corner, self.outputs + 2)
            with code.when(largest > limit):
                code.leave(_GIVES_UP)
            dwarfed = largest - (two - one) * _MOST_BINADES_APART
            # Each window has one of these cells. Nearly always, their first channels are enough to clear the square.
            shared = self.cells(call, corner, sorted({2, max(2, self.outputs - 1)}))
            with code.when(reduce(or_, (~(self._magnitudes(cell) >= dwarfed).any() for cell in shared))):
                self._look_at_each_window(code, call, corner, dwarfed)

    def _look_at_each_window(self, code: Builder, call: SquaresCall, corner: Pointer, dwarfed: Value) -> None:
        with code.loop(0, self.outputs**self.axes) as window:
            start = window // self.outputs * call.cell_steps[0] + window % self.outputs * call.cell_steps[1]
            largest = self._largest(code, call, corner + start, 3)
            with code.when((largest > 0) & (largest < dwarfed)):
                code.leave(_GIVES_UP)

    @property
    def _bits(self) -> Type:
        return Type("int", self.element.bits)

    def _magnitudes(self, cell: Pointer) -> Value:
        return abs(cell.load(self.lanes)).bits_as(self._bits)

    def _largest(self, code: Builder, call: SquaresCall, corner: Pointer, side: int) -> Value:
        """The largest magnitude among so many cells a side."""
        largest = code.variable(constant(code, self._bits.by(self.lanes), 0))
        with code.loop(0, call.width, self.lanes) as fresh:
            cells = self.cells(call, corner + minimum(fresh, call.width - self.lanes), range(side))
            rows = [reduce(maximum, map(self._magnitudes, cells[first::side])) for first in range(side)]
            largest.set(reduce(maximum, rows, largest.get()))
        return code.call(self._bits, f"llvm.vector.reduce.smax.{largest.type.suffix}", largest.get())
