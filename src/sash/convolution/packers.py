"""The kernels that pack weights, and that unpack their gradient."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, product
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from sash.codegen.parameters import Address, RunTime, at_run_time
from sash.codegen.records import Records, table
from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import power_of_two_below
from sash.codegen.vectors import SQUARE_BYTES, transposed
from sash.convolution.packing import PackedPitches, PackedTaps, Packing
from sash.convolution.winograd_matrices import Form, apply, matrices, most_points
from sash.convolution.winograd_pieces import weights_by_point
from sash.geometry.axes import Shape
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.products import Products, words_of
from sash.jit.target import Target
from sash.jit.types import I64, Type
from sash.jit.values import Index, Value, constant, minimum, pick, select
from sash.problems import Array
from sash.runtime.layout import Layout
from sash.runtime.steps import Buffer, Operand, Step


def pack_step(packing: Packing, weights: Operand, packed: Operand, target: Target) -> Step:
    """The weights are the forward convolution's (groups, filters, channels, *kernel), with any pitches."""
    return _step(packing, weights.layout, target, unpacks=False)._replace(operands=(weights, packed))


def unpack_step(packing: Packing, gradient: Operand, sums: Operand, slabs: int, target: Target) -> Step:
    """Add up so many packed partial sums, and write them out as a gradient of the weights."""
    step = _step(packing, gradient.layout, target, unpacks=True)
    return step._replace(operands=(gradient, sums), cycles=step.cycles * (1 + slabs / 8), sizes=(slabs,))


class _PanelSource(NamedTuple):
    weights_offset: Index
    first_lane: Index
    used: Index
    width: Index


class _BlockRecord(NamedTuple):
    first_channel: Index
    channels: Index  # These two count words.
    rows: Index
    real_channels: Index  # If a word may be partial, this table says how many channels each row's word has.
    row_offsets: Index  # This table says where in the weights each row's first lane lies.
    # Where a lane's weights lie in runs, this table covers them with squares to transpose. Each entry is an offset in
    # the weights, and then the row of each weight from there on.
    squares: Index
    square_count: Index


class _Matrix(NamedTuple):
    """One block of one panel, as a task sees it."""

    weights: Pointer
    packed: Pointer
    panel: _PanelSource
    block: _BlockRecord


@dataclass(frozen=True)
class _Walk:
    """Where the matrices lie in both arrays."""

    weights: Type
    products: Products
    has_partial_word: bool
    has_adjacent_words: bool  # The runs that squares cover are then whole words, and otherwise one channel's taps.
    lanes: int  # So many lanes are moved together. It divides every panel's width.
    side: int  # This is the side of the squares, or 0 if there are none.
    groups: Index
    group_pitch: Index
    channel_pitch: Index
    lane_pitch: Index
    packed_pitches: PackedPitches
    panels: Index
    panel_count: Index
    blocks: Index
    block_count: Index

    @property
    def packed(self) -> Type:
        return self.products.accumulator

    def tasks(self) -> Sequence[Index]:
        return self.groups, self.panel_count, self.block_count

    @contextmanager
    def each_matrix(self, code: Builder, arguments: Arguments) -> Iterator[_Matrix]:
        weights, packed = arguments.operands["weights"].of(self.weights), arguments.operands["packed"].of(self.packed)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (group, panel_number, block_number):
            panel = Records(code, _PanelSource, self.panels)[panel_number]
            block = Records(code, _BlockRecord, self.blocks)[block_number]
            first_channel = block.first_channel * self.products.k
            weights += group * self.group_pitch + panel.weights_offset + first_channel * self.channel_pitch
            packed += self.packed_pitches.offset(group, block.first_channel, block.channels, panel.first_lane)
            yield _Matrix(weights, packed, panel, block)

    def each_column(self, code: Builder, matrix: _Matrix) -> Iterator[tuple[_Matrix, Index | None]]:
        """Loop over columns of `lanes` lanes. A column that is not full comes with the number of its lanes in use."""
        with code.loop(0, matrix.panel.width, self.lanes) as lane:
            column = matrix._replace(weights=matrix.weights + lane * self.lane_pitch, packed=matrix.packed + lane)
            for is_full in code.cases(lane + self.lanes <= matrix.panel.used):
                yield column, None if is_full else minimum(matrix.panel.used - lane, self.lanes)

    @contextmanager
    def each_row(self, code: Builder, column: _Matrix) -> Iterator[tuple[Pointer, Pointer, Index]]:
        """Loop over the rows. Give the first lane of each in the weights and in the packed matrix, and its channels."""
        with code.loop(0, column.block.rows) as row:
            offset = (code.pointer(column.block.row_offsets, I64) + row).load()
            yield column.weights + offset, column.packed + row * column.panel.width, self._channels(code, column, row)

    def _channels(self, code: Builder, column: _Matrix, row: Index) -> Index:
        if not self.has_partial_word:
            return self.products.k
        return (code.pointer(column.block.real_channels, I64) + row).load()

    def each_square(self, code: Builder, column: _Matrix) -> Iterator[tuple[list[Pointer], list[Pointer], Index]]:
        """Loop over the squares. Give the start of each lane's run and of each packed row, and a word's channels."""
        with code.loop(0, column.block.square_count) as square:
            entry = code.pointer(column.block.squares, I64) + square * (1 + self.side)
            offset, *rows = ((entry + word).load() for word in range(1 + self.side))
            for first in range(0, self.lanes, self.side):
                lanes = range(first, min(first + self.side, self.lanes))
                runs = [column.weights + (offset + lane * self.lane_pitch) for lane in lanes]
                places = [column.packed + (row * column.panel.width + first) for row in rows]
                yield runs, places, self._channels(code, column, rows[0])

    def gather(self, code: Builder, matrix: _Matrix) -> None:
        """Copy the weights into the packed matrix."""
        for column, used in self.each_column(code, matrix):
            if used is None and self.side:
                for runs, rows, channels in self.each_square(code, column):
                    vectors = transposed([self._read_run(run, self.side, channels) for run in runs], self.side)
                    for row, vector in zip(rows, vectors, strict=True):
                        row.store(vector.shuffle(range(len(runs))))
                continue
            with self.each_row(code, column) as (weights, row, channels):
                if used is None:
                    row.store(self._read_lanes(weights, channels))
                    continue
                row.store(constant(code, self.packed.by(self.lanes), 0))
                with code.loop(0, used) as lane:
                    (row + lane).store(self._read_run(weights + lane * self.lane_pitch, 1, channels))

    def _read_run(self, start: Pointer, count: int, channels: Index) -> Value:
        if self.has_adjacent_words:
            return convert(start.load(count * self.products.k), self.products.weight).bits_as(self.packed)
        return self._words(start, channels, lambda own: own.load(count))

    def _read_lanes(self, weights: Pointer, channels: Index) -> Value:
        def read(start: Pointer) -> Value:
            if isinstance(self.lane_pitch, int):
                return start.load(self.lanes)
            return pick([(start + lane * self.lane_pitch).load(1) for lane in range(self.lanes)], range(self.lanes))

        return self._words(weights, channels, read)

    def _words(self, start: Pointer, channels: Index, read: Callable[[Pointer], Value]) -> Value:
        """Read a vector for each channel of a word, and join them. Past the real channels come zeros."""
        parts = []
        for number in range(self.products.k):
            factors = convert(read(start + minimum(channels - 1, number) * self.channel_pitch), self.products.weight)
            parts.append(select(channels > number, factors, factors.like(0)))
        return words_of(parts, self.packed)

    def scatter(self, code: Builder, matrix: _Matrix) -> None:
        """Copy the packed matrix out into the weights."""
        for column, used in self.each_column(code, matrix):
            if used is None and self.side:
                for runs, rows, _ in self.each_square(code, column):
                    order = [min(lane, len(runs) - 1) for lane in range(self.side)]
                    vectors = transposed([row.load(len(runs)).shuffle(order) for row in rows], self.side)
                    for run, vector in zip(runs, vectors, strict=False):
                        run.store(convert(vector, self.weights))
                continue
            with self.each_row(code, column) as (weights, row, _):
                if used is None and isinstance(self.lane_pitch, int):
                    weights.store(convert(row.load(self.lanes), self.weights))
                    continue
                for lane in code.each(0, self.lanes if used is None else used):
                    (weights + lane * self.lane_pitch).store(convert((row + lane).load(), self.weights))


@dataclass(frozen=True)
class Pack(Schedule):
    walk: _Walk

    def tasks(self) -> Sequence[Index]:
        return self.walk.tasks()

    def emit(self, code: Builder, arguments: Arguments) -> None:
        with self.walk.each_matrix(code, arguments) as matrix:
            self.walk.gather(code, matrix)


@dataclass(frozen=True)
class PackTransformed(Pack):
    """Gathers each matrix in scratch, and applies Winograd's weight transform to each of its pieces."""

    forms: tuple[Form, ...]  # These are of the axes that are transformed.
    lanes: int
    pieces: Index  # This is the table that `_list_pieces` gives.
    piece_count: Index
    taps: Index  # After the kernel's taps, the scratch has one of zeros, and one for the points that are not stored.
    largest_tap: Index

    def scratch_bytes(self) -> Index:
        return (self.taps + 2) * self.largest_tap * self.walk.packed.bytes

    def emit(self, code: Builder, arguments: Arguments) -> None:
        gathered, walk = arguments.scratch.of(self.walk.packed), self.walk
        taps, points = prod(form.taps for form in self.forms), prod(form.points for form in self.forms)
        with walk.each_matrix(code, arguments) as matrix:
            walk.gather(code, matrix._replace(packed=gathered))
            channels, lane = matrix.block.channels, matrix.panel.first_lane
            tap_pitch, block = (
                channels * matrix.panel.width,
                matrix.packed + -(lane * walk.packed_pitches.taps * channels),
            )
            with code.loop(0, tap_pitch, self.lanes) as offset:
                (gathered + (self.taps * tap_pitch + offset)).store(constant(code, walk.packed.by(self.lanes), 0))
            with code.loop(0, self.piece_count) as piece:
                entry = code.pointer(self.pieces, I64) + piece * (taps + 3 * points)
                sources = [gathered + (entry + tap).load() * tap_pitch for tap in range(taps)]
                places, unused = [], gathered + (self.taps + 1) * tap_pitch
                for point in range(points):
                    number, first, count = ((entry + (taps + 3 * point + word)).load() for word in range(3))
                    start = walk.packed_pitches.offset(0, 0, channels, lane, PackedTaps(first, count))
                    own = block + (start + number * tap_pitch)
                    places.append(Pointer(select(number < 0, unused.address, own.address), walk.packed))
                with code.loop(0, tap_pitch, self.lanes) as offset:
                    square = [(source + offset).load(self.lanes) for source in sources]
                    for place, vector in zip(places, self._transformed(square), strict=True):
                        (place + offset).store(vector)

    def _transformed(self, square: Sequence[Value]) -> list[Value]:
        """The largest form serves every m, so that a point has the same bits in every packing."""
        largest = [Form(most_points(len(self.forms)) + 1 - form.taps, form.taps) for form in self.forms]
        vectors = apply([matrices(form).weight for form in largest], square)
        by_point = dict(zip(product(*(range(form.points) for form in largest)), vectors, strict=True))
        return [by_point[point] for point in product(*map(Form.points_among, self.forms, largest))]


def _list_pieces(packing: Packing) -> list[list[int]]:
    """For each piece of the kernel: its taps, and for each point its number there (or -1) and the `PackedTaps`."""
    cuts, by_point, entries = packing.cuts, weights_by_point(packing.cuts), []
    numbers = [[{own: n for n, own in enumerate(cut.at(point))} for point in range(cut.form.points)] for cut in cuts]
    for pieces in product(*(cut.pieces for cut in cuts)):
        entry = [
            _row_major(tap, packing.kernel, otherwise=prod(packing.kernel))
            for tap in product(*(piece.taps for piece in pieces))
        ]
        for point, (first, kernel) in by_point.items():
            place = [own[number].get(piece) for own, number, piece in zip(numbers, point, pieces, strict=True)]
            entry += _row_major(place, kernel, otherwise=-1), first, prod(kernel)
        entries.append(entry)
    return entries


def _row_major(coordinates: Sequence[int | None], shape: Shape, otherwise: int) -> int:
    number = 0
    for coordinate, size in zip(coordinates, shape, strict=True):
        if coordinate is None:
            return otherwise
        number = number * size + coordinate
    return number


@dataclass(frozen=True)
class Unpack(Pack):
    """Adds the later slabs of partial sums into the first, in order, and writes that out."""

    def emit(self, code: Builder, arguments: Arguments) -> None:
        walk, slabs = self.walk, arguments.sizes.load()
        with walk.each_matrix(code, arguments) as matrix:
            with (
                code.loop(1, slabs) as slab,
                code.loop(0, matrix.block.rows * matrix.panel.width, walk.lanes) as offset,
            ):
                total = matrix.packed + offset
                total.store(
                    total.load(walk.lanes) + (total + slab * walk.groups * walk.packed_pitches.group).load(walk.lanes)
                )
            walk.scatter(code, matrix)


@functools.lru_cache(maxsize=1024)
def _step(packing: Packing, weights: Layout, target: Target, *, unpacks: bool) -> Step:
    """It has stand-ins for its operands, and so serves all layers and sizes that have this packing."""
    walk, blocking = _walk(packing, weights), packing.blocking
    schedule = (Unpack if unpacks else Pack)(walk)
    if packing.cuts:
        forms, pieces = tuple([cut.form for cut in packing.cuts if cut.is_transformed]), _list_pieces(packing)
        sizes = len(pieces), prod(packing.kernel), blocking.most_channels * max(own.width for own in blocking.panels)
        schedule = PackTransformed(walk, forms, blocking.lanes, table(pieces), *map(RunTime, sizes))
    operands = {"weights": Operand(Buffer(0), weights), "packed": Operand(Buffer(0), packing.layout)}
    return schedule.step(operands, target, cycles=packing.layout.shape[0])


def _walk(packing: Packing, weights: Layout) -> _Walk:
    blocking, (group_pitch, filter_pitch, channel_pitch, *tap_pitches) = packing.blocking, weights.pitches
    if packing.transposed:
        filter_pitch, channel_pitch = channel_pitch, filter_pitch
    lane_pitch = group_pitch if blocking.lanes_hold == "groups" else filter_pitch

    taps = np.zeros((), np.int64)
    for size, pitch in zip(packing.kernel, tap_pitches, strict=True):
        taps = np.add.outer(taps, np.arange(size)[:: -1 if packing.transposed else 1] * pitch)
    k, channels = packing.products.k, range(weights.shape[1 if packing.transposed else 2])
    channel_blocks = [channels[block.start * k : block.stop * k] for block in blocking.channel_blocks]
    lengths, has_partial_word = set(map(len, channel_blocks)), len(channels) % k > 0
    rows = {length: np.add.outer(taps, np.arange(0, length, k) * channel_pitch).ravel() for length in lengths}
    has_adjacent_words = k > 1 and channel_pitch == 1 and not has_partial_word

    side, lanes = SQUARE_BYTES // packing.element.bytes, gcd(*(panel.width for panel in blocking.panels))
    lanes = gcd(lanes, 2 * side) if lane_pitch == 1 and lanes > side else side if lanes % side == 0 else lanes
    if k > 1 and not has_adjacent_words:  # A run is then no longer than the kernel.
        side = min(side, max(power_of_two_below(taps.size), 2))
    step = k if has_adjacent_words else 1
    mixes_words = has_partial_word and channel_pitch < max(taps.size, 2)  # All of a square's words must be as full.
    may_transpose = lane_pitch != 1 and lanes > 2 and not mixes_words
    squares = {length: _squares(rows[length], side, step) if may_transpose else None for length in lengths}
    transposes = all(entries is not None for entries in squares.values())

    def tables(length: int) -> tuple[int, Address, Address, int, int]:
        entries = squares[length]
        own_squares = (0, 0) if entries is None else (table(entries), len(entries))
        real = np.tile(np.minimum(np.arange(length, 0, -k), k), taps.size) if has_partial_word else [k]
        return len(rows[length]), table(real), table(rows[length]), *own_squares

    by_length = {length: tables(length) for length in lengths}
    pairs = zip(blocking.channel_blocks, channel_blocks, strict=True)
    blocks = [_BlockRecord(words.start, len(words), *by_length[len(own)]) for words, own in pairs]
    panels = [
        _PanelSource(panel.group * group_pitch + panel.filter * filter_pitch, lane, panel.used, panel.width)
        for panel, lane in zip(blocking.panels, packing.first_lanes, strict=True)
    ]
    return _Walk(
        weights=Type.of(weights.dtype),
        products=packing.products,
        has_partial_word=has_partial_word,
        has_adjacent_words=has_adjacent_words,
        lanes=lanes,
        side=side * transposes,
        groups=RunTime(blocking.looped_groups),
        group_pitch=RunTime(group_pitch),
        channel_pitch=RunTime(channel_pitch),
        lane_pitch=1 if lane_pitch == 1 or lanes == 1 == blocking.width else RunTime(lane_pitch),
        packed_pitches=at_run_time(packing.pitches),
        panels=table(panels),
        panel_count=RunTime(len(panels)),
        blocks=table(blocks),
        block_count=RunTime(len(blocks)),
    )


def _squares(offsets: Array, side: int, step: int) -> Array | None:
    """Cover the runs of offsets that are a step apart with squares, if every run is at least a side long."""
    rows = np.argsort(offsets, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(offsets[rows]) != step) + 1).tolist(), len(rows)]
    if np.diff(edges).min() < side:
        return None
    starts = np.array([min(start, end - side) for begin, end in pairwise(edges) for start in range(begin, end, side)])
    covered = rows[starts[:, np.newaxis] + np.arange(side)]
    return np.column_stack([offsets[covered[:, 0]], covered])
