"""The loop nest of the separable strategy."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.codegen.schedule import Arguments, Schedule, tile
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index, divide_up, minimum
from sash.pooling.axes import AxisWindows, SlidingWindows
from sash.pooling.frame import Frame, Sink
from sash.pooling.line_buffers import LineBuffer
from sash.pooling.strategies.separable.columns import TABLE_BYTES, Columns
from sash.pooling.strategies.separable.horizontal import AcrossChannels, AcrossTaps, AlongRow, BufferedRow, Ladder
from sash.pooling.strategies.separable.line import Line
from sash.pooling.strategies.separable.vertical import EachRow, InputBand, Scans


@dataclass(frozen=True)
class Separable(Schedule):
    frame: Frame  # It has two axes or more.
    vertical: EachRow | Scans
    horizontal: AlongRow | AcrossChannels | AcrossTaps
    lanes: int
    input_lanes: int  # These are fewer if a row is shorter than a vector.
    depth: int  # A task takes so many channels.
    blocked: bool  # The input has more channels than that.
    rows: Index  # A band has so many output rows,
    columns: Index  # and a tile so many outputs along a row.
    tiles: Index
    pitch: Index  # This leads from one line to the next.
    ladder_rows: Index  # So many lines climb the ladder together.
    margin: Index  # The horizontal pass may read and discard so many elements after a set of lines.

    @property
    def ladder(self) -> Ladder | None:
        return None if isinstance(self.horizontal, AcrossTaps) else self.horizontal.ladder

    @property
    def spread(self) -> int:
        return self.depth if isinstance(self.horizontal, AlongRow) else 1

    def tasks(self) -> Sequence[Index]:
        frame = self.frame
        *above, down, _ = (axis.outputs for axis in frame.axes)
        return frame.outer, *above, divide_up(down, self.rows), self.tiles, divide_up(frame.inner, self.depth)

    def _level_sizes(self) -> list[Index]:
        """The elements in each part of the line buffer and of each rung: two vectors, the rows, and the margin."""
        rows = [self.rows] + [self.ladder_rows] * (self.ladder.rungs if self.ladder else 0)
        return [2 * self.lanes + count * self.pitch + self.margin for count in rows]

    def _table_entries(self) -> Index:
        return (self.columns + 2 * self.lanes) * self.spread

    def scratch_bytes(self) -> Index:
        cell_bytes = sum(part.bytes for part in self.frame.reducer.parts)
        return sum(self._level_sizes()) * cell_bytes + self._table_entries() * TABLE_BYTES

    def _carve(self, code: Builder, scratch: Pointer) -> tuple[list[LineBuffer], Pointer]:
        levels = []
        for size in self._level_sizes():
            parts = []
            for part in self.frame.reducer.parts:
                parts.append(scratch.of(part) + self.lanes)
                scratch += size * part.bytes
            levels.append(LineBuffer(code, self.frame.reducer, self.lanes, parts))
        return levels, scratch

    def emit(self, code: Builder, arguments: Arguments) -> None:
        frame, depth, down = self.frame, self.depth, len(self.frame.axes) - 2
        vertical, across = frame.axes[-2:]
        assert isinstance(vertical, AxisWindows) and isinstance(across, AxisWindows)
        source, sink = frame.source(code, arguments, self.input_lanes), Sink(code, frame, arguments)
        (lines, *rungs), tables = self._carve(code, arguments.scratch)
        prepared = code.variable(-1)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, *above, band, number, block):
            outputs, channels = tile(number, self.columns, across.outputs), tile(block, depth, frame.inner)
            columns = Columns(
                code, across, outputs, self.columns, self.spread, frame.reducer, tables, self._table_entries()
            )
            line = Line(columns.start, columns.stop, across.size, depth, self.input_lanes, frame.border)
            aligned = lines + (line.left - line.real.start & self.lanes - 1)
            with code.when(~prepared.get().equals(number)):
                prepared.set(number)
                columns.fill_tables(self.lanes)
                with code.loop(0, self.rows) as row:
                    line.fill_padding(aligned + row * self.pitch, source)

            first = band * self.rows
            rows = minimum(self.rows, vertical.outputs - first)
            for part in line.each_part(code):
                taps = [frame.axes[axis].taps(output, frame.pitch(axis)) for axis, output in enumerate(above)]
                base = plane * frame.pitch(-1) + (
                    part.start // depth * frame.inner + channels.start if self.blocked else part.start
                )
                inner = frame.inner if self.blocked else None
                self.vertical.emit(
                    InputBand(
                        source, taps, vertical, frame.pitch(down), first, rows, base, part.length, depth,
                        inner, aligned + part.place, self.pitch,
                    )
                )  # fmt: skip

            place = frame.moved(
                frame.moved(frame.place(plane, above), down + 1, outputs.start), down + 2, channels.start
            )
            with code.loop(0, rows, self.ladder_rows) as group:
                levels = [aligned + group * self.pitch, *rungs]
                count = minimum(self.ladder_rows, rows - group)
                line.copy_border(levels[0], count, self.pitch)
                if self.ladder and isinstance(across, SlidingWindows):
                    self.ladder.emit(levels, count * self.pitch, across, depth)
                with code.loop(0, count) as row:
                    own = [level + row * self.pitch for level in levels]
                    own_place = frame.advance(place, down, first + group + row)
                    self.horizontal.emit(
                        BufferedRow(own, columns, sink, own_place, depth, channels.fresh - channels.start)
                    )
        source.report()
