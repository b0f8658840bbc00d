"""Winograd's convolution, fused: a task transforms its patch, multiplies point by point, and transforms back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index, constant, minimum
from sash.kernels.convolution.direct import Direct
from sash.kernels.convolution.fetching import Fetcher
from sash.kernels.convolution.transforms import apply, matrices
from sash.kernels.schedule import table_at

NOT_FINITE = 1  # the kernel's status: the transforms spread an Inf or a NaN too far, so the direct path must run


@dataclass(frozen=True)
class Squares:
    """Where the squares of a block of scratch lie, and where their transforms do: (point, square, channel)."""

    corners: Index  # a table
    count: Index
    steps: tuple[Index, ...]  # between a square's cells, along each transformed axis
    pitch: int  # between the transforms of two squares
    point_pitch: Index

    def each(self, code: Builder, side: int, width: int, lanes: int) -> Iterator[tuple[list[Index], Index]]:
        """Loop over the squares and their vectors of channels: the cells' offsets, and that of the first point."""
        with code.loop(0, self.count) as square, code.loop(0, width, lanes) as fresh:
            (corner,), channel = table_at(code, self.corners, square, 1), minimum(fresh, width - lanes)
            cells = product(*([cell * step for cell in range(side)] for step in self.steps))
            yield [reduce(add, cell, corner + channel) for cell in cells], square * self.pitch + channel


@dataclass(frozen=True)
class Winograd(Direct):
    outputs: int  # along the side of a square
    inputs: Squares
    products: Squares

    @property
    def _points(self) -> int:
        return int((self.outputs + 2) ** len(self.inputs.steps))

    def scratch_bytes(self) -> Index:
        transforms = self._points * (self.inputs.point_pitch + self.products.point_pitch)
        return super().scratch_bytes() + transforms * self.patch.working.bytes

    def _transforms(self, result: Pointer) -> tuple[Pointer, Pointer]:
        inputs = result + self.result.size
        return inputs, inputs + self._points * self.inputs.point_pitch

    def contract(
        self, code: Builder, patch: Pointer, weights: Pointer, result: Pointer, first: Index, fetchers: list[Fetcher]
    ) -> None:
        (inputs, products), lanes = self._transforms(result), min(self.patch.lanes, self.patch.width)
        for cells, place in self.inputs.each(code, self.outputs + 2, self.patch.width, lanes):
            square = [(patch + cell).load(lanes) for cell in cells]
            for point, vector in enumerate(apply(matrices(self.outputs).input, square, len(self.inputs.steps))):
                (inputs + place + point * self.inputs.point_pitch).store(vector)
        self.multiply.emit(code, inputs, weights, products, first, fetchers)

    def complete(self, code: Builder, result: Pointer) -> None:
        products, lanes = self._transforms(result)[1], self.multiply.tile.lanes
        alarm = code.variable(constant(code, result.element.by(lanes), 0))
        for cells, place in self.products.each(code, self.outputs, self.result.plane_pitch, lanes):
            points = [
                (products + place + point * self.products.point_pitch).load(lanes) for point in range(self._points)
            ]
            square = apply(matrices(self.outputs).output, points, len(self.products.steps))
            for cell, vector in zip(cells, square, strict=True):
                (result + cell).store(vector)
            # Every point reaches a corner. Times zero, a finite number vanishes and any other gives NaN.
            corners = {0, self.outputs - 1, len(square) - self.outputs, len(square) - 1}
            alarm.set(
                reduce(add, (square[corner] for corner in sorted(corners))).intrinsic("fmuladd", 0.0, alarm.get())
            )
        with code.when(alarm.get().is_nan().any()):
            code.leave(NOT_FINITE)
