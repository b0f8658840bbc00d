"""Going along a row in blocks of outputs, whose cells are held in registers.

A row is a first block, a loop of inner blocks and a last block. The padding under the outer two is compiled in, which
takes at most `stride` kernels for rows of all widths. A short row is one block, compiled for its width.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sash.jit.builder import Builder, Chunk
from sash.jit.values import Index, divide_up, minimum, select
from sash.kernels.lanes import Vectors, joined, phase, shuffled


@dataclass(frozen=True, slots=True)
class Block:
    """Neighbouring outputs of a row. Cells count from the first tap of the first."""

    low: int  # the real cells are [low, high)
    high: int
    counts: tuple[int, ...]  # each output's factor of an average's divisor

    @property
    def outputs(self) -> int:
        return len(self.counts)

    def vectors(self, depth: int, lanes: int) -> list[Chunk]:
        """That cover its outputs of `depth` elements. Where there are fewer than `lanes`, one starts at 0."""
        length = self.outputs * depth
        return [Chunk(max(min(fresh, length - lanes), 0), fresh) for fresh in range(0, length, lanes)]


@dataclass(frozen=True)
class Row:
    blocks: tuple[Block, ...]  # the first, an inner one and the last; or the only one
    columns: Index  # outputs of a task; a multiple of a block's
    inner_end: Index  # the first output whose window passes the end of the row
    last_start: Index

    @property
    def segments(self) -> Index:
        """Its tasks."""
        return 1 if len(self.blocks) == 1 else divide_up(self.last_start, self.columns)

    def each_block(self, code: Builder, segment: Index) -> Iterator[tuple[Block, Chunk]]:
        """Each with its first output. Where they do not come out even, blocks overlap."""
        if len(self.blocks) == 1:
            yield self.blocks[0], Chunk(0, 0)
            return
        first, inner, last = self.blocks
        begin, length = segment * self.columns, inner.outputs
        with code.when(begin <= 0):
            yield first, Chunk(0, 0)
        with code.loop(select(begin > 0, begin, length), minimum(begin + self.columns, self.last_start), length) as at:
            yield inner, Chunk(minimum(at, self.inner_end - length), at)
        with code.when(begin + self.columns >= self.last_start):
            yield last, Chunk(self.last_start, minimum(divide_up(self.last_start, length) * length, self.inner_end))


@dataclass
class Stretch:
    """The cells under a block. Each vector of them is read once, when it is first needed."""

    source: Callable[[int], Vectors]  # reads from so many elements into the block
    padding: Vectors
    block: Block
    depth: int  # elements of a cell
    repeats: bool = False  # the nearest real cell may stand in for padding, which saves a blend
    _read: dict[int, Vectors] = field(default_factory=dict)

    def read(self, start: int) -> Vectors:
        """From within the real cells."""
        if start not in self._read:
            self._read[start] = self.source(start)
        return self._read[start]

    def shifted(self, start: int) -> Vectors:
        """From any element on, by shuffling the one or two vectors that hold it."""
        lanes, cells = self.padding[0].lanes, self._nearest(start)
        low, last = self.block.low * self.depth, self.block.high * self.depth - lanes
        first = last if min(cells) >= last else min(cells) - (min(cells) - low) % lanes
        second = min(first + lanes, last)
        if cells == list(range(start, start + lanes)) and first < start and second == first + lanes:
            return joined(self.read(first), self.read(second), start - first)
        picks = [cell - first if cell < first + lanes else cell - second + lanes for cell in cells]
        return self._padded(start, self.read(first), picks, self.read(second) if max(picks) >= lanes else None)

    def reread(self, start: int) -> Vectors:
        """The same by reading there, which is cheaper where a read is a single load."""
        lanes = self.padding[0].lanes
        first = min(max(start, self.block.low * self.depth), self.block.high * self.depth - lanes)
        return self._padded(start, self.read(first), [cell - first for cell in self._nearest(start)], None)

    def _nearest(self, start: int) -> list[int]:
        """The elements of a vector, with the nearest real one for each that is padding."""
        low, high = self.block.low * self.depth, self.block.high * self.depth
        return [min(max(element, low), high - 1) for element in range(start, start + self.padding[0].lanes)]

    def _padded(self, start: int, first: Vectors, picks: list[int], second: Vectors | None) -> Vectors:
        lanes = len(picks)
        vectors = first if picks == list(range(lanes)) else shuffled(first, picks, second)
        kept = [lane + lanes * (cell != start + lane) for lane, cell in enumerate(self._nearest(start))]
        return vectors if self.repeats or max(kept) < lanes else shuffled(vectors, kept, self.padding)

    def strided(self, start: int, stride: int) -> tuple[Vectors, list[int]]:
        """Every 2**n-th cell of one element from `start` on, and the shuffle that puts them in order."""
        lanes, remainder = self.padding[0].lanes, (start - self.block.low) % stride
        return phase([self.shifted(start - remainder + number * lanes) for number in range(stride)], remainder)
