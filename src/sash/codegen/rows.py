"""Going along a row in blocks of outputs, with the cells under a block held in registers.

    | first block | inner block | inner block | ... | last block |
      sees the left padding                           sees the right padding

The padding under the first and the last block is compiled in, and the inner blocks are a loop that sees none. So rows
of all widths need at most `stride` kernels. A short row is one block, compiled for its width.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from math import gcd
from typing import NamedTuple

from sash.codegen.parameters import RunTime
from sash.codegen.sizes import balanced, power_of_two_below, round_up
from sash.codegen.vectors import Vectors, fenced, joined, phase, shuffled
from sash.geometry.axes import Axis, ceil_div
from sash.jit.builder import Builder, Chunk
from sash.jit.values import Index, divide_up, maximum, minimum

_SHORT_ROW = 56  # Up to so many elements a row is one block, as its loops would cost as much as its arithmetic.
_MOST_READS = 24  # A block reads at most so many vectors from one row, which bounds the size of the code.
_SEGMENT = 32 * 1024  # One task reads at most so many elements of a row.


class RowBlock(NamedTuple):
    """Neighbouring outputs of a row. Its cells are counted from the first tap of its first output."""

    low: int  # The real cells are [low, high), and the others are padding.
    high: int
    reach: int  # Its windows span so many cells.
    counts: tuple[int, ...]  # For each output, this is the row's factor of an average's divisor.

    @property
    def outputs(self) -> int:
        return len(self.counts)

    def vectors(self, depth: int, lanes: int) -> list[Chunk]:
        """The vectors that cover the block, if each output has `depth` elements. A lone one may be too long."""
        length = self.outputs * depth
        return [Chunk(max(min(fresh, length - lanes), 0), fresh) for fresh in range(0, length, lanes)]


@dataclass(frozen=True)
class RowSplit:
    """How a row is cut into blocks, and a long one into segments for several tasks."""

    blocks: tuple[RowBlock, ...]  # These are the first, an inner one and the last; or there is only one.
    segment_outputs: Index | None  # This is a multiple of a block's outputs, or None if one task takes the row.
    inner_end: Index  # This is the first output whose window passes the end of the row.
    last_start: Index

    @property
    def segments(self) -> Index:
        return 1 if self.segment_outputs is None else divide_up(self.last_start, self.segment_outputs)

    def each_block(self, code: Builder, segment: Index) -> Iterator[tuple[RowBlock, Chunk]]:
        """Loop over a segment's blocks, each with its first output. Where they do not come out even, they overlap."""
        for block, columns, stop in self.each_stretch(code, segment):
            if stop is None:
                yield block, columns
            else:
                with code.loop(columns.start, stop, block.outputs) as fresh:
                    yield block, Chunk(minimum(fresh, self.inner_end - block.outputs), fresh)

    def each_stretch(self, code: Builder, segment: Index) -> Iterator[tuple[RowBlock, Chunk, Index | None]]:
        """The same, but the caller writes the loop over inner blocks, which start before the third value."""
        if len(self.blocks) == 1:
            yield self.blocks[0], Chunk(0, 0), None
            return
        first, inner, last = self.blocks
        begin: Index = 0
        stop, length = self.last_start, inner.outputs
        if self.segment_outputs is not None:
            begin, stop = segment * self.segment_outputs, minimum((segment + 1) * self.segment_outputs, stop)
        with code.when(begin <= 0):
            yield first, Chunk(0, 0), None
        with code.when((start := maximum(begin, length)) < stop):
            yield inner, Chunk(start, start), stop
        with code.when(self.segment_outputs is None or stop >= self.last_start):
            fresh = minimum(divide_up(self.last_start, length) * length, self.inner_end)
            yield last, Chunk(self.last_start, fresh), None


Counted = tuple[int, int] | None  # An average counts the taps in [low, high), or all of them.


@functools.lru_cache(maxsize=1024)
def split_along_lanes(
    axis: Axis, depth: int, lanes: int, vectors: int, counted: Counted = None, *, even: bool = False
) -> tuple[RowSplit, int] | None:
    """Split a row that lies in the lanes into blocks of about so many vectors. A short row may take fewer lanes.

    With `even`, no inner block overlaps another, because the last block is wide enough to take what they leave.
    """
    unit = lanes // gcd(lanes, depth)  # A block is whole vectors and whole cells.
    outputs = round_up(max(vectors * lanes // depth, sum(_over_edges(axis))), unit)
    if _reach(axis, min(outputs, axis.outputs)) * depth > _MOST_READS * lanes:  # Decline before listing any block.
        return None
    is_short = axis.outputs * axis.stride * depth <= _SHORT_ROW
    last = max(outputs, round_up(outputs - 1 + _over_edges(axis)[1], unit) * even)
    row = _split(axis, outputs, axis.outputs if is_short else last, depth, counted)
    lanes = min(lanes, power_of_two_below(min(block.high - block.low for block in row.blocks) * depth))
    return (row, lanes) if _reach(axis, row.blocks[-1].outputs) * depth <= _MOST_READS * lanes else None


@functools.lru_cache(maxsize=1024)
def split_across_lanes(axis: Axis, depth: int, outputs: int, counted: Counted = None) -> RowSplit | None:
    """Split a row whose cells have their channels in the lanes into blocks of about so many outputs."""
    outputs = max(outputs, sum(_over_edges(axis)))
    if _reach(axis, min(outputs, axis.outputs)) > _MOST_READS:
        return None
    row = _split(axis, outputs, outputs, depth, counted)
    return row if _reach(axis, row.blocks[0].outputs) <= _MOST_READS else None


def _reach(axis: Axis, outputs: int) -> int:
    """The cells that so many neighbouring windows span."""
    return (outputs - 1) * axis.stride + axis.span


def _over_edges(axis: Axis) -> tuple[int, int]:
    """How many windows begin before the row, and how many end after it."""
    return ceil_div(max(axis.left, 0), axis.stride), ceil_div(max(axis.end - axis.size, 0), axis.stride)


def _split(axis: Axis, outputs: int, last: int, depth: int, counted: Counted) -> RowSplit:
    before, after = _over_edges(axis)
    last_start = axis.outputs - last
    if last_start < max(before, 1) or axis.outputs - after < outputs:
        return RowSplit((_block(axis, 0, axis.outputs, counted),), None, 0, 0)
    reach = _reach(axis, outputs)
    inner = RowBlock(0, reach, reach, (axis.kernel,) * outputs)
    blocks = _block(axis, 0, outputs, counted), inner, _block(axis, last_start, last, counted)
    length = round_up(balanced(last_start, _SEGMENT // (depth * axis.stride)), outputs)
    segment_outputs = RunTime(length) if length < last_start else None
    return RowSplit(blocks, segment_outputs, RunTime(axis.outputs - after), RunTime(last_start))


def _block(axis: Axis, first: int, outputs: int, counted: Counted) -> RowBlock:
    start, counts = first * axis.stride - axis.left, (axis.kernel,) * outputs
    if counted:
        windows = (axis.window(first + number) for number in range(outputs))
        counts = tuple(sum(counted[0] <= cell < counted[1] for cell in window) for window in windows)
    reach = _reach(axis, outputs)
    return RowBlock(max(-start, 0), min(reach, axis.size - start), reach, counts)


class Lane(NamedTuple):
    vectors: Vectors
    number: int


@dataclass
class BlockCells:
    """The cells under a block, counted in elements. Each vector of them is read once, when it is first needed."""

    source: Callable[[int], Vectors]
    padding: Vectors
    low: int  # The real elements are [low, high).
    high: int
    anchor: int = 0  # Where they can be, vectors are read a whole number of vectors from this element.
    nearest_pads: bool = False  # The nearest real cell may stand in for padding, which saves a blend.
    border: dict[int, Lane] = field(default_factory=dict)  # If there is one, it holds each element outside the row.
    known: dict[int, Vectors] = field(default_factory=dict)

    def read(self, start: int) -> Vectors:
        """Read a vector that lies wholly within the real cells."""
        if start not in self.known:
            self.known[start] = self.source(start)
        return self.known[start]

    def shifted(self, start: int) -> Vectors:
        """Make the vector from any element on, by shuffling the one or two anchored vectors that hold it."""
        lanes, cells = self.padding[0].lanes, self._nearest(start)
        below, last = min(cells) - (min(cells) - self.anchor) % lanes, self.high - lanes
        first, second = last if min(cells) >= last else max(below, self.low), min(below + lanes, last)
        if cells == list(range(start, start + lanes)) and first < start and second == first + lanes:
            return joined(self.read(first), self.read(second), start - first)
        picks = [cell - first if cell < first + lanes else cell - second + lanes for cell in cells]
        return self._padded(start, self.read(first), picks, self.read(second) if max(picks) >= lanes else None)

    def reread(self, start: int) -> Vectors:
        """Make the same vector by reading at that element, which is cheaper where a read is a single load."""
        lanes = self.padding[0].lanes
        first = min(max(start, self.low), self.high - lanes)
        return self._padded(start, self.read(first), [cell - first for cell in self._nearest(start)], None)

    def strided(self, start: int, stride: int) -> tuple[Vectors, list[int]]:
        """Give every `stride`-th element from `start` on, and the shuffle that orders them. It is a power of two."""
        lanes, remainder = self.padding[0].lanes, (start - self.anchor) % stride
        return phase([self.shifted(start - remainder + number * lanes) for number in range(stride)], remainder)

    def _nearest(self, start: int) -> list[int]:
        """The elements of a vector, with the nearest real one in place of each that is padding."""
        return [min(max(element, self.low), self.high - 1) for element in range(start, start + self.padding[0].lanes)]

    def _padded(self, start: int, first: Vectors, picks: list[int], second: Vectors | None) -> Vectors:
        lanes = len(picks)
        if len(set(picks)) == 1:  # Unfenced, LLVM would reduce that one lane apart, in scalar code.
            first = fenced(first)
        vectors = first if picks == list(range(lanes)) else shuffled(first, picks, second)
        outside = [lane for lane, cell in enumerate(self._nearest(start)) if cell != start + lane]
        return self._blended(vectors, start, outside) if outside and not self.nearest_pads else vectors

    def _blended(self, vectors: Vectors, start: int, outside: list[int]) -> Vectors:
        """Put the padding or the border into these lanes of the vectors that begin at the element `start`."""
        lanes = vectors[0].lanes
        if not self.border:
            return shuffled(vectors, [lane + lanes * (lane in outside) for lane in range(lanes)], self.padding)
        # Any other lane lies under none of the block's windows.
        wanted = {lane: self.border[start + lane] for lane in outside if start + lane in self.border}
        for _, group in groupby(wanted, lambda lane: wanted[lane].vectors[0].name):  # One shuffle serves each source.
            own = [*group]
            picks = [lanes + wanted[lane].number if lane in own else lane for lane in range(lanes)]
            vectors = shuffled(vectors, picks, wanted[own[0]].vectors)
        return vectors
