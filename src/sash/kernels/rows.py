"""Going along a row in blocks of outputs, whose cells are held in registers.

A row is a first block, a loop of inner blocks and a last block. The padding under the outer two is compiled in, which
takes at most `stride` kernels for rows of all widths. A short row is one block, compiled for its width.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sash.jit.builder import Builder, Chunk
from sash.jit.values import Index, divide_up, maximum, minimum
from sash.kernels.lanes import Vectors, fenced, joined, phase, shuffled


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
    columns: Index | None  # outputs of a task, a multiple of a block's; None for all
    inner_end: Index  # the first output whose window passes the end of the row
    last_start: Index

    @property
    def segments(self) -> Index:
        """Its tasks."""
        return 1 if self.columns is None else divide_up(self.last_start, self.columns)

    def each_block(self, code: Builder, segment: Index) -> Iterator[tuple[Block, Chunk]]:
        """Each with its first output. Where they do not come out even, blocks overlap."""
        for block, columns, stop in self.each_run(code, segment):
            if stop is None:
                yield block, columns
            else:
                with code.loop(columns.start, stop, block.outputs) as fresh:
                    yield block, Chunk(minimum(fresh, self.inner_end - block.outputs), fresh)

    def each_run(self, code: Builder, segment: Index) -> Iterator[tuple[Block, Chunk, Index | None]]:
        """The same with the inner blocks as one, and the output before which the last of them starts."""
        if len(self.blocks) == 1:
            yield self.blocks[0], Chunk(0, 0), None
            return
        first, inner, last = self.blocks
        begin: Index = 0
        stop, length = self.last_start, inner.outputs
        if self.columns is not None:
            begin, stop = segment * self.columns, minimum((segment + 1) * self.columns, stop)
        with code.when(begin <= 0):
            yield first, Chunk(0, 0), None
        with code.when((start := maximum(begin, length)) < stop):
            yield inner, Chunk(start, start), stop
        with code.when(self.columns is None or stop >= self.last_start):
            fresh = minimum(divide_up(self.last_start, length) * length, self.inner_end)
            yield last, Chunk(self.last_start, fresh), None


@dataclass
class Stretch:
    """The cells under a block, counted in elements. Each vector of them is read once, when it is first needed."""

    source: Callable[[int], Vectors]
    padding: Vectors
    low: int  # the real cells are [low, high)
    high: int
    anchor: int = 0  # vectors are read a whole number of them from here, where they can be
    repeats: bool = False  # the nearest real cell may stand in for padding, which saves a blend
    known: dict[int, Vectors] = field(default_factory=dict)

    def read(self, start: int) -> Vectors:
        """From within the real cells."""
        if start not in self.known:
            self.known[start] = self.source(start)
        return self.known[start]

    def shifted(self, start: int) -> Vectors:
        """From any element on, by shuffling the one or two vectors that hold it."""
        lanes, cells = self.padding[0].lanes, self._nearest(start)
        below, last = min(cells) - (min(cells) - self.anchor) % lanes, self.high - lanes
        first, second = last if min(cells) >= last else max(below, self.low), min(below + lanes, last)
        if cells == list(range(start, start + lanes)) and first < start and second == first + lanes:
            return joined(self.read(first), self.read(second), start - first)
        picks = [cell - first if cell < first + lanes else cell - second + lanes for cell in cells]
        return self._padded(start, self.read(first), picks, self.read(second) if max(picks) >= lanes else None)

    def reread(self, start: int) -> Vectors:
        """The same by reading there, which is cheaper where a read is a single load."""
        lanes = self.padding[0].lanes
        first = min(max(start, self.low), self.high - lanes)
        return self._padded(start, self.read(first), [cell - first for cell in self._nearest(start)], None)

    def _nearest(self, start: int) -> list[int]:
        """The elements of a vector, with the nearest real one for each that is padding."""
        return [min(max(element, self.low), self.high - 1) for element in range(start, start + self.padding[0].lanes)]

    def _padded(self, start: int, first: Vectors, picks: list[int], second: Vectors | None) -> Vectors:
        lanes = len(picks)
        if len(set(picks)) == 1:  # or LLVM would reduce that lane apart, in scalar code
            first = fenced(first)
        vectors = first if picks == list(range(lanes)) else shuffled(first, picks, second)
        kept = [lane + lanes * (cell != start + lane) for lane, cell in enumerate(self._nearest(start))]
        return vectors if self.repeats or max(kept) < lanes else shuffled(vectors, kept, self.padding)

    def strided(self, start: int, stride: int) -> tuple[Vectors, list[int]]:
        """Every 2**n-th cell of one element from `start` on, and the shuffle that puts them in order."""
        lanes, remainder = self.padding[0].lanes, (start - self.anchor) % stride
        return phase([self.shifted(start - remainder + number * lanes) for number in range(stride)], remainder)
