"""Writing a tile of accumulators from scratch to the destination, through the epilogue."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import NamedTuple

from sash.codegen.activations import vectors_together
from sash.codegen.epilogue import EpilogueOperands, Result, TypedEpilogue
from sash.codegen.schedule import Routine, call
from sash.codegen.vectors import transposed
from sash.convolution.staging import CellLayout, Transfer
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index, Value, as_value, maximum, minimum, pick, select


class Offsets(NamedTuple):
    """A place, or a pitch, in each of the three arrays. They count elements."""

    scratch: Index
    destination: Index
    residual: Index

    def moved(self, count: Index, pitch: "Offsets") -> "Offsets":
        return Offsets(*(own + count * step for own, step in zip(self, pitch, strict=True)))


class OutputAxis(NamedTuple):
    length: Index
    pitch: Offsets


class OutputTile(NamedTuple):
    """What stays the same over all the cells of a tile."""

    scratch: Pointer
    destination: Pointer
    operands: EpilogueOperands
    first_channel: Index
    channel_pitch: Offsets
    cell: CellLayout


class _StoringCall(NamedTuple):
    tile: OutputTile
    corner: Offsets
    rows: OutputAxis
    cells: OutputAxis


@dataclass(frozen=True)
class StoreSheet(Routine):
    """Stores the last two axes of a tile."""

    Call = _StoringCall

    transfer: Transfer
    epilogue: TypedEpilogue

    def emit(self, code: Builder, call: _StoringCall) -> None:
        scratch, destination = (
            call.tile.scratch.of(self.transfer.scratch),
            call.tile.destination.of(self.epilogue.destination),
        )
        tile = call.tile._replace(scratch=scratch, destination=destination)
        if not self.transfer.channels_last:
            self._channels_first(code, tile, call.corner, call.rows, call.cells)
            return
        with code.loop(0, call.rows.length) as row:
            self._channels_last_row(code, tile, call.corner.moved(row, call.rows.pitch), call.cells)

    def _channels_last_row(self, code: Builder, tile: OutputTile, row: Offsets, cells: OutputAxis) -> None:
        lanes, planes = self.transfer.channel_lanes, self.transfer.planes
        interleaving = [plane * lanes + lane for lane in range(lanes) for plane in range(planes)]
        together = vectors_together(self.epilogue.epilogue.activation, code.target)
        with code.loop(0, cells.length, together) as first:
            # Past the row's end, its last cell is stored again.
            numbers = [first, *(minimum(first + later, cells.length - 1) for later in range(1, together))]
            places = [row.moved(number, cells.pitch) for number in numbers]
            for start, repeated in self.transfer.each_channel_vector(code, tile.cell.width, lanes):
                channel, results = start * planes, []
                for cell in places:
                    own = tile.scratch + (cell.scratch + start)
                    parts = [(own + plane * tile.cell.plane_pitch).load(lanes) for plane in range(planes)]
                    values = pick(parts, interleaving)
                    results.append(Result(values, tile.first_channel + channel, cell.residual + channel))
                finished = self.epilogue.apply_to_each(tile.operands, results, lanes_are_channels=True)
                for later, (cell, values) in enumerate(zip(places, finished, strict=True)):
                    skipped = select(first + later < cells.length, repeated, lanes) if later else repeated
                    self.epilogue.store(code, tile.destination + (cell.destination + channel), values, skipped * planes)

    def _channels_first(
        self, code: Builder, tile: OutputTile, corner: Offsets, rows: OutputAxis, cells: OutputAxis
    ) -> None:
        """Transpose squares of cells and channels. Only a row that is shorter than a vector needs a mask.

        Each channel is a stream of its own, so a few go through all the rows before the next few start.
        """
        lanes = self.transfer.lanes
        for offset, channels, repeated_channels in self.transfer.each_square(code, tile.cell):
            with code.loop(0, rows.length) as down, code.loop(0, cells.length, lanes) as fresh:
                row = corner.moved(down, rows.pitch)
                start = maximum(minimum(fresh, cells.length - lanes), 0)
                vectors = self._read_channels(
                    tile.scratch + (row.scratch + start * tile.cell.pitch + offset), tile.cell
                )
                for is_short in code.cases(cells.length < lanes):
                    mask = code.between(code.iota(lanes), 0, cells.length) if is_short else None
                    places = [row.moved(channel, tile.channel_pitch) for channel in channels]
                    results = [
                        Result(values, tile.first_channel + channel, own.residual + start)
                        for values, channel, own in zip(vectors, channels, places, strict=False)
                    ]
                    finished = self.epilogue.apply_to_each(tile.operands, results, lanes_are_channels=False, mask=mask)
                    for number, (own, values) in enumerate(zip(places, finished, strict=False)):
                        repeated = select(number < repeated_channels, lanes, fresh - start)
                        self.epilogue.store(code, tile.destination + (own.destination + start), values, repeated, mask)

    def _read_channels(self, first: Pointer, cell: CellLayout) -> list[Value]:
        """Give one vector of cells for each channel of a square's side."""
        lanes, side = self.transfer.lanes, self.transfer.side
        if self.transfer.is_flat:
            return [first.load(lanes)]
        cells = [(first + number * cell.pitch).load(side) for number in range(lanes)]
        return transposed([pick(cells[number::side], range(lanes)) for number in range(side)], side)


def store_tile(code: Builder, sheet: Index, tile: OutputTile, corner: Offsets, axes: Sequence[OutputAxis]) -> None:
    """Loop over a tile's outer axes, and call a linked `StoreSheet` for the rest."""
    # Short rows fill vectors badly, so rows with no gaps between them are stored as one.
    rows, cells = axes[-2:]
    gaps = (
        as_value(code, outer - cells.length * inner).equals(0)
        for outer, inner in zip(rows.pitch, cells.pitch, strict=True)
    )
    are_joined = reduce(and_, gaps)
    cells = cells._replace(length=cells.length * select(are_joined, rows.length, 1))
    rows = rows._replace(length=select(are_joined, 1, rows.length))
    with ExitStack() as loops:
        for axis in axes[:-2]:
            corner = corner.moved(loops.enter_context(code.loop(0, axis.length)), axis.pitch)
        call(code, sheet, _StoringCall(tile, corner, rows, cells))
