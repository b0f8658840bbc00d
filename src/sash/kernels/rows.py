"""Going along a row in blocks of outputs, whose cells are held in registers.

A row is a first block, a loop of inner blocks and a last block. The padding under the outer two is compiled in, which
takes at most `stride` kernels for rows of all widths. A short row is one block, compiled for its width.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sash.jit.builder import Builder, Chunk
from sash.jit.values import Index, divide_up, minimum, select
from sash.kernels.lanes import Vectors, phase, shuffled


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
    _read: dict[int, Vectors] = field(default_factory=dict)

    def read(self, start: int) -> Vectors:
        """From within the real cells."""
        if start not in self._read:
            self._read[start] = self.source(start)
        return self._read[start]

    def shifted(self, start: int) -> Vectors:
        """From any element on, by shuffling the two vectors that hold it."""
        lanes = self.padding[0].lanes
        shift = (start - self.block.low * self.depth) % lanes
        if not shift:
            return self.padded(start)
        return shuffled(self.padded(start - shift), range(shift, shift + lanes), self.padded(start - shift + lanes))

    def padded(self, start: int) -> Vectors:
        """From any element on. A vector that passes an end of the real cells is read within them, and moved."""
        lanes, low, high = self.padding[0].lanes, self.block.low * self.depth, self.block.high * self.depth
        inside = min(max(start, low), high - lanes)
        if inside == start:
            return self.read(start)
        elements = enumerate(range(start, start + lanes))
        picks = [element - inside if low <= element < high else lanes + lane for lane, element in elements]
        return shuffled(self.read(inside), picks, self.padding)

    def strided(self, start: int, stride: int) -> tuple[Vectors, list[int]]:
        """Every 2**n-th cell of one element from `start` on, and the shuffle that puts them in order."""
        lanes, remainder = self.padding[0].lanes, (start - self.block.low) % stride
        return phase([self.shifted(start - remainder + number * lanes) for number in range(stride)], remainder)
