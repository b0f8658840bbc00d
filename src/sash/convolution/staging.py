"""Staging: copying the input under a tile, its *patch*, into scratch.

A staged patch is dense, has its channels last, is made of the microkernel's words, and includes its padding. So the
microkernel never meets a layout, a type or an edge. This is BLIS's packing of A, but without im2col's copies: a cell is
staged once, however many taps read it.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

from sash.codegen.borders import is_inside, repeated_cell
from sash.codegen.schedule import Routine, call
from sash.codegen.vectors import SQUARE_BYTES, transposed
from sash.convolution.factors import Factors
from sash.geometry.borders import Border
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.products import words_of
from sash.jit.types import Type
from sash.jit.values import Index, Operand, Value, as_value, divide_up, minimum, select

SPARE_CELLS = 16  # A row's last square may run on by so many cells. Scratch has room for them after the last row.


class Span(NamedTuple):
    """The positions of one axis that a patch holds: some pieces, `gap` apart, each of `length` cells, `step` apart."""

    first: Index
    length: Index
    step: Index
    pieces: Index
    gap: Index
    size: Index  # The array has so many cells along the axis. Other positions are padding.
    pitch: Index  # This is the array's.

    def real_cells(self) -> tuple[Index, Index]:
        """Where the cells that are not padding start and stop, in the first piece."""
        start, stop = (minimum(divide_up(edge - self.first, self.step), self.length) for edge in (0, self.size))
        return start, stop


@dataclass(frozen=True, slots=True)
class SpanKind:
    """What the code knows of a span."""

    border: Border | None = None
    may_have_pieces: bool = False
    reads_padding: bool = True  # If not, the padding's place in scratch is left as it is.

    @property
    def repeated_border(self) -> Border | None:
        return self.border if self.border and self.border.repeats_cells else None

    @property
    def padding_value(self) -> float:
        return self.border.value if self.border else 0.0


class CellLayout(NamedTuple):
    """The channels of a cell in scratch: array channel n * planes + p is element n of plane p.

    Usually there is one plane. With groups in the lanes, n is the group and p is the channel within it.
    """

    width: Index  # A plane has so many elements.
    plane_pitch: Index
    pitch: Index  # This leads from one cell to the next.


@dataclass(frozen=True, slots=True)
class Transfer:
    """What a routine that moves cells between an array and scratch compiles in."""

    scratch: Type
    channels_last: bool  # This describes the array.
    lanes: int
    narrow_width: int  # This is the cells' width if that is less than `lanes`, and otherwise 0.
    planes: int
    is_flat: bool  # A cell in scratch is a single element, so a channels-first row needs no transposing.

    @property
    def channel_lanes(self) -> int:
        return self.narrow_width or self.lanes

    @property
    def side(self) -> int:
        """The side of the squares that are transposed. Wider vectors hold several, which needs no slower shuffles."""
        return min(self.lanes, SQUARE_BYTES // self.scratch.bytes)

    def each_channel_vector(self, code: Builder, width: Index, lanes: int) -> Iterator[tuple[Index, Index]]:
        """Loop over a plane in vectors. The last is moved back, so each comes with how many lanes it repeats."""
        if self.narrow_width == lanes:
            yield 0, 0
            return
        with code.loop(0, width, lanes) as fresh:
            start = minimum(fresh, width - lanes)
            yield start, fresh - start

    def each_square(self, code: Builder, cell: CellLayout) -> Iterator[tuple[Index, list[Index], Index]]:
        """Loop over a cell, a square's side at a time: the offset in it, the array's channels, and how many repeat."""
        count = min(self.side, self.channel_lanes)
        with ExitStack() as loops:
            plane = loops.enter_context(code.loop(0, self.planes)) if self.planes > 1 else 0
            for start, repeated in self.each_channel_vector(code, cell.width, count):
                channels: list[Index] = [(start + number) * self.planes + plane for number in range(count)]
                yield plane * cell.plane_pitch + start, channels, repeated


class SourceChannels(NamedTuple):
    """The channels that are staged."""

    pitch: Index
    real: Index = 0  # There are so many from the first on. It matters only if the last word is not full.
    zero_point: Index = 0


class _StagingCall(NamedTuple):
    source: Pointer
    scratch: Pointer
    rows: Span
    cells: Span
    channels: SourceChannels
    cell: CellLayout


@dataclass(frozen=True)
class StageSheet(Routine):
    """Stages the last two axes of a patch. Rows are written in order, because each may run on into the next."""

    Call = _StagingCall

    factors: Factors
    transfer: Transfer
    rows: SpanKind
    cells: SpanKind

    def emit(self, code: Builder, call: _StagingCall) -> None:
        cells, start = call.cells, (call.source.of(self.factors.source), call.scratch.of(self.transfer.scratch))
        piece_pitch = cells.length * call.cell.pitch
        padding = self._padding(code, call, self.rows)
        for source, row in _each_real_cell(code, call.rows, self.rows, *start, cells.pieces * piece_pitch, padding):
            for piece in code.each(0, cells.pieces if self.cells.may_have_pieces else 1):
                own, place = cells._replace(first=cells.first + piece * cells.gap), row + piece * piece_pitch
                if not self.cells.reads_padding:
                    first, stop = own.real_cells()
                    own = own._replace(first=own.first + first * own.step, length=stop - first)
                    place += first * call.cell.pitch
                stage_row = self._channels_last_row if self.transfer.channels_last else self._channels_first_row
                stage_row(code, call._replace(cells=own), source, place)

    def _padding(self, code: Builder, call: _StagingCall, kind: SpanKind) -> Value:
        return self.factors.padding(code, call.channels.zero_point, kind.padding_value)

    def _read_words(self, call: _StagingCall, place: Pointer, count: int, spare: int = 0) -> Value:
        """Read so many words of adjacent channels, of which the last lacks `spare` channels."""
        lanes = count * self.factors.products.k
        values = self.factors.made_from(place.load(lanes - spare), call.channels.zero_point)
        if spare:
            values = values.shuffle([min(lane, lanes - spare) for lane in range(lanes)], values.like(0))
        return values.bits_as(self.transfer.scratch)

    def _channels_last_row(self, code: Builder, call: _StagingCall, source: Pointer, row: Pointer) -> None:
        cells, cell, transfer, k = call.cells, call.cell, self.transfer, self.factors.products.k
        if border := self.cells.repeated_border:
            with code.loop(0, cells.length) as number:
                real = repeated_cell(code, border, cells.first + number * cells.step, cells.size)
                self._copy_cell(code, call, source + real * cells.pitch, row + number * cell.pitch)
            return
        start, stop = cells.real_cells()
        fill(code, row, start * cell.pitch, padding := self._padding(code, call, self.cells))
        source, source_pitch = source + cells.first * cells.pitch, cells.step * cells.pitch
        # Where neither side has a gap between its cells, the row is one long copy.
        elements = (stop - start) * cell.pitch
        has_gaps = (source_pitch > cell.width * k) | (source_pitch < cell.width * k) | (cell.pitch > cell.width)
        may_be_one_copy = transfer.planes == 1 and not self.factors.spare
        for by_cell in code.cases(has_gaps | (elements < transfer.lanes) if may_be_one_copy else True):
            if by_cell:
                with code.loop(start, stop) as number:
                    self._copy_cell(code, call, source + number * source_pitch, row + number * cell.pitch)
                continue
            for chunks in code.sweep(elements, transfer.lanes, unroll=4):
                for offset in (start * cell.pitch + chunk.start for chunk in chunks):
                    (row + offset).store(self._read_words(call, source + offset * k, transfer.lanes))
        fill(code, row + stop * cell.pitch, (cells.length - stop) * cell.pitch, padding)

    def _copy_cell(self, code: Builder, call: _StagingCall, source: Pointer, place: Pointer) -> None:
        cell, lanes, planes = call.cell, self.transfer.channel_lanes, self.transfer.planes
        k, spare = self.factors.products.k, self.factors.spare
        for start, _ in self.transfer.each_channel_vector(code, cell.width, lanes):
            for is_short in code.cases(call.channels.real < (start + lanes) * k if spare else False):
                words = self._read_words(call, source + start * (planes * k), lanes * planes, spare * is_short)
                for plane in range(planes):
                    own = words.shuffle(range(plane, lanes * planes, planes))
                    (place + (plane * cell.plane_pitch + start)).store(own)

    def _channels_first_row(self, code: Builder, call: _StagingCall, source: Pointer, row: Pointer) -> None:
        """Transpose squares of cells and channels. The cells of a row are adjacent in the array."""
        cells, cell, transfer, lanes = call.cells, call.cell, self.transfer, self.transfer.lanes
        for offset, words, _ in transfer.each_square(code, cell):
            with code.loop(0, cells.length, lanes) as number:
                position = cells.first + number
                read = partial(self._read_cells, code, call, source, words, position)
                vectors = code.either((position >= 0) & (position + lanes <= cells.size), read)
                self._write_cells(
                    code, cast(list[Value], vectors), row + (number * cell.pitch + offset), cell, cells.length - number
                )
        if border := self.cells.repeated_border:
            self._repeat_cells(code, call, border, source, row)

    def _read_cells(
        self, code: Builder, call: _StagingCall, row: Pointer, words: list[Index], position: Index, is_whole: bool
    ) -> list[Value]:
        """Read a vector of cells for each word. Unless it is whole, those outside the row are padding."""
        lanes = self.transfer.lanes
        mask = None if is_whole else code.between(code.iota(lanes), -position, call.cells.size - position)
        vectors = [self._gather_word(call, row + position, word, lanes, mask) for word in words]
        if mask is None or not (self.cells.padding_value or self.factors.has_zero_point):
            return vectors
        return [select(mask, vector, self._padding(code, call, self.cells)) for vector in vectors]

    def _gather_word(self, call: _StagingCall, cells: Pointer, word: Index, lanes: int, mask: Value | None) -> Value:
        """Read one word of adjacent cells, from the row of each of its channels."""
        (pitch, real, zero_point), k, parts = call.channels, self.factors.products.k, []
        for number in range(k):
            channel, may_be_spare = word * k + number, number >= k - self.factors.spare
            place = cells + (minimum(real - 1, channel) if may_be_spare else channel) * pitch
            values = self.factors.made_from(place.load(lanes, mask), zero_point)
            parts.append(select(real > channel, values, values.like(0)) if may_be_spare else values)
        return words_of(parts, self.transfer.scratch)

    def _write_cells(
        self, code: Builder, vectors: list[Value], first: Pointer, cell: CellLayout, wanted: Index
    ) -> None:
        """Write the cells of one vector for each channel. A square with none of the `wanted` cells is left out."""
        if self.transfer.is_flat:
            first.store(vectors[0])
            return
        side = self.transfer.side
        columns = transposed(vectors, side)
        for square in range(0, self.transfer.lanes, side):
            with code.when(square == 0 or wanted > square):
                for number, column in enumerate(columns, square):
                    (first + number * cell.pitch).store(column.shuffle(range(square, square + len(vectors))))

    def _repeat_cells(self, code: Builder, call: _StagingCall, border: Border, source: Pointer, row: Pointer) -> None:
        """Fill the few cells of a channels-first row that lie in the border, one element at a time."""
        cells, cell, planes = call.cells, call.cell, self.transfer.planes
        start, stop = cells.real_cells()
        with code.loop(0, cells.length - (stop - start)) as outside:
            number = select(outside < start, outside, outside + (stop - start))
            real = source + repeated_cell(code, border, cells.first + number, cells.size)
            with code.loop(0, planes) as plane, code.loop(0, cell.width) as element:
                value = self._gather_word(call, real, element * planes + plane, 1, None)
                (row + (number * cell.pitch + plane * cell.plane_pitch + element)).store(value)


@dataclass(frozen=True)
class Stager:
    """A kernel's way to stage whole patches: it loops over the outer axes, and calls `StageSheet` for the rest."""

    sheet: Index
    factors: Factors
    outer: tuple[SpanKind, ...]

    def emit(
        self,
        code: Builder,
        source: Pointer,
        channels: SourceChannels,
        spans: Sequence[Span],
        scratch: Pointer,
        cell: CellLayout,
    ) -> None:
        """`source` points to the first channel that is wanted, in cell 0 of every axis."""
        pitches = patch_pitches(spans, cell.pitch)

        def descend(axis: int, source: Pointer, scratch: Pointer) -> None:
            if axis == len(self.outer):
                call(code, self.sheet, _StagingCall(source, scratch, spans[-2], spans[-1], channels, cell))
                return
            padding = self.factors.padding(code, channels.zero_point, self.outer[axis].padding_value)
            for inner in _each_real_cell(code, spans[axis], self.outer[axis], source, scratch, pitches[axis], padding):
                descend(axis + 1, *inner)

        descend(0, source, scratch)


def dense_pitches(lengths: Sequence[Index], cell_pitch: Index) -> list[Index]:
    """The pitches of a box of cells that lies in scratch in row-major order."""
    pitches = [cell_pitch]
    for length in reversed(lengths[1:]):
        pitches.insert(0, pitches[0] * length)
    return pitches


def patch_pitches(spans: Sequence[Span], cell_pitch: Index) -> list[Index]:
    return dense_pitches([span.pieces * span.length for span in spans], cell_pitch)


def _each_real_cell(
    code: Builder, span: Span, kind: SpanKind, source: Pointer, scratch: Pointer, scratch_pitch: Index, padding: Value
) -> Iterator[tuple[Pointer, Pointer]]:
    """Loop over a span. Give the places of each cell that has a source, and fill those that are constant padding."""
    for piece in code.each(0, span.pieces if kind.may_have_pieces else 1):
        with code.loop(0, span.length) as number:
            position = span.first + piece * span.gap + number * span.step
            place = scratch + (piece * span.length + number) * scratch_pitch
            if border := kind.repeated_border:
                yield source + repeated_cell(code, border, position, span.size) * span.pitch, place
                continue
            for is_real in code.cases(is_inside(code, position, span.size)):
                if is_real:
                    yield source + position * span.pitch, place
                elif kind.reads_padding:
                    fill(code, place, scratch_pitch, padding)


def fill(code: Builder, start: Pointer, elements: Index, value: Operand) -> None:
    """It may run on by a vector, into what is written next."""
    lanes = code.target.vector_bytes // start.element.bytes
    with code.loop(0, elements, lanes) as offset:
        (start + offset).store(as_value(code, value, start.element.by(lanes)))
