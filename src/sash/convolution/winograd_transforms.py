"""The routines that take Winograd's squares to their points and back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from operator import add
from typing import NamedTuple

from sash.codegen.schedule import Routine
from sash.convolution.winograd_matrices import Form, apply, matrices
from sash.convolution.winograd_outliers import GIVES_UP
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64, Type
from sash.jit.values import Index, constant, minimum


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
    forms: tuple[Form, ...]
    lanes: int

    def each_vector(
        self, code: Builder, call: SquaresCall, sides: Sequence[int]
    ) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """Loop over the squares and their vectors of channels, and give the place of each cell and of each point."""
        with code.loop(0, call.squares) as square, code.loop(0, call.width, self.lanes) as fresh:
            channel = minimum(fresh, call.width - self.lanes)
            first = call.points.of(self.element) + (square * call.square_pitch + channel)
            points = [first + point * call.point_pitch for point in range(prod(form.points for form in self.forms))]
            corner = call.cells.of(self.element) + ((call.corners.of(I64) + square).load() + channel)
            steps = zip(sides, call.cell_steps[-len(sides) :], strict=True)
            offsets = product(*([place * step for place in range(side)] for side, step in steps))
            yield [corner + reduce(add, offset) for offset in offsets], points


@dataclass(frozen=True)
class TransformInput(_OverSquares):
    def emit(self, code: Builder, call: SquaresCall) -> None:
        along = [matrices(form).input for form in self.forms]
        for cells, points in self.each_vector(code, call, [form.points for form in self.forms]):
            for point, vector in zip(points, apply(along, [cell.load(self.lanes) for cell in cells]), strict=True):
                point.store(vector)


@dataclass(frozen=True)
class TransformOutput(_OverSquares):
    """It gives up on a result that is not finite."""

    def emit(self, code: Builder, call: SquaresCall) -> None:
        alarm, side = code.variable(constant(code, self.element.by(self.lanes), 0)), self.forms[-1].outputs
        along = [matrices(form).output for form in self.forms]
        for cells, points in self.each_vector(code, call, [form.outputs for form in self.forms]):
            square = apply(along, [point.load(self.lanes) for point in points])
            for cell, vector in zip(cells, square, strict=True):
                cell.store(vector)
            # Every point reaches a corner. Times zero, a finite number vanishes and any other gives NaN.
            corners = sorted({0, side - 1, len(square) - side, len(square) - 1})
            alarm.set(reduce(add, (square[corner] for corner in corners)).intrinsic("fmuladd", 0.0, alarm.get()))
        with code.when(alarm.get().is_nan().any()):
            code.leave(GIVES_UP)
