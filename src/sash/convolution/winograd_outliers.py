"""The routine that tells when Winograd's method is unsafe.

The transforms' sums cancel only in exact arithmetic. So each output gets a rounding error in proportion to the largest
cell that its square reads, and a NaN or an Inf from any of them.
"""

from dataclasses import dataclass
from typing import NamedTuple

from sash.codegen.schedule import Routine
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64, Type
from sash.jit.values import Index, Value, constant, maximum, minimum

GIVES_UP = 1  # With this status, the step's fallback computes the convolution directly.

# A cell that is 2 ** this times the largest of a window would cost that window half of a float32's digits.
_MOST_BINADES_APART = 12
# Zeros have no size to compare with, since padding and masks lie beside any data. Past this, a cell dwarfs them too.
_LARGEST_CELL = 2.0**40


class SquareWindows(NamedTuple):
    """Along one axis, the cells that a square of outputs reads, and the windows among them."""

    cells: Index
    taps: Index
    stride: Index
    pitch: Index


class OutliersCall(NamedTuple):
    patch: Pointer
    cells: Index
    cell_pitch: Index
    width: Index
    corners: Pointer  # This lists the first cell of each square.
    squares: Index
    down: SquareWindows
    across: SquareWindows


@dataclass(frozen=True)
class FindOutliers(Routine):
    """It gives up on a square in which one cell dwarfs all the cells of a window, in all their channels.

    Magnitudes are compared as integers. Their bits are in the same order, with NaN above all numbers.
    """

    Call = OutliersCall

    element: Type
    lanes: int

    def emit(self, code: Builder, call: OutliersCall) -> None:
        patch = call.patch.of(self.element)
        largest = self._largest_of_patch(code, call)
        with code.when(largest > constant(code, self.element, _LARGEST_CELL).bits_as(self._bits)):
            code.leave(GIVES_UP)
        # Only a patch with a dwarfed cell can have a dwarfed window. Nearly always, a cell's first channels clear it.
        dwarfed, is_suspect = self._dwarfed_by(largest), code.variable(0)
        with code.loop(0, call.cells * call.cell_pitch, call.cell_pitch) as cell:
            with code.when(~(self._magnitudes(patch + cell, self.lanes) >= dwarfed).any()):
                own = self._largest(code, call, patch + cell, 1, 1)
                is_suspect.set(is_suspect.get() | ((own > 0) & (own < dwarfed)).to(I64))
        with code.loop(0, call.squares * is_suspect.get()) as square:
            self._look_at_each_window(code, call, patch + (call.corners.of(I64) + square).load())

    def _look_at_each_window(self, code: Builder, call: OutliersCall, corner: Pointer) -> None:
        down, across = call.down, call.across
        dwarfed = self._dwarfed_by(self._largest(code, call, corner, down.cells, across.cells))
        with (
            code.loop(0, down.cells - down.taps + 1, down.stride) as row,
            code.loop(0, across.cells - across.taps + 1, across.stride) as column,
        ):
            own = self._largest(code, call, corner + (row * down.pitch + column * across.pitch), down.taps, across.taps)
            with code.when((own > 0) & (own < dwarfed)):
                code.leave(GIVES_UP)

    @property
    def _bits(self) -> Type:
        return Type("int", self.element.bits)

    def _dwarfed_by(self, largest: Value) -> Value:
        one, two = (constant(largest.code, self.element, own).bits_as(self._bits) for own in (1, 2))
        return largest - (two - one) * _MOST_BINADES_APART

    def _magnitudes(self, cell: Pointer, lanes: int) -> Value:
        return abs(cell.load(lanes)).bits_as(self._bits)

    def _across_lanes(self, code: Builder, magnitudes: Value) -> Value:
        return code.call(self._bits, f"llvm.vector.reduce.smax.{magnitudes.type.suffix}", magnitudes)

    def _largest_of_patch(self, code: Builder, call: OutliersCall) -> Value:
        patch, elements = call.patch.of(self.element), call.cells * call.cell_pitch
        lanes = 2 * code.target.vector_bytes // self.element.bytes
        largest = code.variable(constant(code, self._bits, 0))
        for is_one_run in code.cases((call.width >= call.cell_pitch) & (elements >= lanes)):
            if not is_one_run:
                as_a_row = call._replace(across=call.across._replace(pitch=call.cell_pitch))
                largest.set(self._largest(code, as_a_row, patch, 1, call.cells))
                continue
            by_lane = code.variable(constant(code, self._bits.by(lanes), 0))
            with code.loop(0, elements, lanes) as fresh:
                by_lane.set(maximum(by_lane.get(), self._magnitudes(patch + minimum(fresh, elements - lanes), lanes)))
            largest.set(self._across_lanes(code, by_lane.get()))
        return largest.get()

    def _largest(self, code: Builder, call: OutliersCall, corner: Pointer, rows: Index, columns: Index) -> Value:
        """The largest magnitude in a box of cells."""
        largest = code.variable(constant(code, self._bits.by(self.lanes), 0))
        with code.loop(0, rows) as row, code.loop(0, columns) as column:
            cell = corner + (row * call.down.pitch + column * call.across.pitch)
            with code.loop(0, call.width, self.lanes) as fresh:
                own = self._magnitudes(cell + minimum(fresh, call.width - self.lanes), self.lanes)
                largest.set(maximum(largest.get(), own))
        return self._across_lanes(code, largest.get())
