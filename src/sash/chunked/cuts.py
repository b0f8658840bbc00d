"""How one axis is cut: the chunks of the result, and the input's cells that each of them needs. No arrays here."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from math import ceil

from sash.geometry.axes import AdaptiveAxis, Axis, Windows, ceil_div, hull, inside

# A window longer than this, and than a chunk, is reduced in stages. A shorter one is cheaper to gather.
ALWAYS_GATHERED = 4


@dataclass(frozen=True, slots=True)
class InputCells:
    """The cells of an axis that one task takes."""

    cells: range
    parts: tuple[tuple[int, range], ...]  # the chunks that it reads, each with its cells. Other cells are zeros


@dataclass(frozen=True, slots=True)
class Piece:
    """One chunk of the result."""

    outputs: range
    reaches: tuple[InputCells, ...]
    staged: bool = False  # each reach gives a partial result; else there is just one


class Chunking:
    """The chunks of one axis."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.edges = [0, *accumulate(lengths)]
        self.size, self.longest = self.edges[-1], max(lengths)
        self._filled = [length for length in lengths if length]

    def reach(self, cells: range, needed: Callable[[range], bool] = bool) -> InputCells:
        return InputCells(cells, tuple(part for part in self._parts(cells) if needed(part[1])))

    def _parts(self, cells: range) -> Iterator[tuple[int, range]]:
        for number in range(max(0, bisect_right(self.edges, cells.start) - 1), len(self.edges) - 1):
            if self.edges[number] >= cells.stop:
                return
            if shared := inside(cells, self.edges[number], self.edges[number + 1]):
                yield number, shared

    def scaled(self, outputs: int, ratio: Fraction) -> list[int]:
        """Where the result's chunks meet, at `ratio` outputs to a cell. Regular chunks stay so, as Zarr needs."""
        if len(self._filled) == 1:
            return []
        if set(self._filled[:-1]) == {self.longest}:
            step = max(1, round(self.longest * ratio))
            return [*range(step, outputs, step)]
        return sorted({cut for edge in self.edges[1:-1] if 0 < (cut := ceil(edge * ratio)) < outputs})


def between(cuts: Sequence[int], size: int) -> list[range]:
    return [range(*ends) for ends in pairwise([0, *cuts, size])]


def unchanged(chunking: Chunking) -> list[Piece]:
    """For an axis without windows."""
    filled = filter(None, between(chunking.edges[1:-1], chunking.size))
    return [Piece(cells, (chunking.reach(cells),)) for cells in filled]


def is_long(chunking: Chunking, axis: Windows) -> bool:
    return (axis.span if isinstance(axis, Axis) else axis.kernel) > max(chunking.longest, ALWAYS_GATHERED)


def sliding(
    chunking: Chunking, axis: Windows, like: Chunking | None = None, *, staged: bool = False, least_stage: int = 1
) -> list[Piece]:
    """For windows over the input. Long ones are always staged. A stage takes a chunk, or up to `least_stage` cells."""
    pieces = gathering(chunking, axis, like or chunking)
    if staged or is_long(chunking, axis):
        return [_staged(piece.outputs, piece.reaches[0], least_stage) for piece in pieces]
    return pieces


def gathering(chunking: Chunking, axis: Windows, like: Chunking) -> list[Piece]:
    """Each piece takes all its cells at once. The result's chunks follow `like`, the input's without a border."""
    ratio = Fraction(1, axis.stride) if isinstance(axis, Axis) else Fraction(axis.outputs, axis.size)
    # Windows that lie wholly in the padding stay with a neighbour that has cells.
    cuts = [
        cut
        for cut in like.scaled(axis.outputs, ratio)
        if hull(axis, range(cut)).stop > 0 and axis.window(cut).start < axis.size
    ]
    pieces = []
    for outputs in between(cuts, axis.outputs):
        cells = inside(hull(axis, outputs), 0, axis.size) or range(1)
        cells = range(axis.size) if chunking.longest == axis.size else cells  # uncut, the chunk needs no copy
        whole = chunking.reach(cells, lambda part: meet(axis, outputs, part))  # noqa: B023
        pieces.append(Piece(outputs, (whole,)))
    return pieces


def spreading(chunking: Chunking, axis: Axis) -> list[Piece]:
    """For a transposed convolution, whose input has a cell for each window and whose result lies under them."""
    staged = ceil_div(axis.span, axis.stride) > max(chunking.longest, ALWAYS_GATHERED)
    pieces = []
    for cells in between(chunking.scaled(axis.size, Fraction(axis.stride)), axis.size):
        windows = axis.windows_over(cells) or range(1)
        whole = chunking.reach(windows, lambda part: meet(axis, part, cells))  # noqa: B023
        pieces.append(_staged(cells, whole, 1) if staged else Piece(cells, (whole,)))
    return pieces


def _staged(outputs: range, whole: InputCells, least: int) -> Piece:
    stages: list[InputCells] = []
    for number, cells in whole.parts:
        if stages and cells.stop - stages[-1].cells.start <= least:
            last = stages.pop()
            stages.append(InputCells(range(last.cells.start, cells.stop), (*last.parts, (number, cells))))
        else:
            stages.append(InputCells(cells, ((number, cells),)))
    return Piece(outputs, tuple(stages) or (InputCells(whole.cells[:1], ()),), staged=stages != [whole])


def meet(axis: Windows, outputs: range, cells: range) -> bool:
    """Whether one of the windows has a tap on one of the cells, which lie within their hull."""
    if isinstance(axis, AdaptiveAxis):
        return True
    near = inside(axis.windows_over(cells), outputs.start, outputs.stop)
    return any(inside(axis.window(output), cells.start, cells.stop) for output in near)


def taps_on(axis: Axis, outputs: range, cells: range) -> range:
    """The taps that are left without those that miss the cells in all of the windows. There is at least one."""
    first = ceil_div(cells.start - axis.window(outputs[-1]).start, axis.dilation)
    last = (cells[-1] - axis.window(outputs[0]).start) // axis.dilation
    return inside(range(first, last + 1), 0, axis.kernel) or range(1)


def with_taps(axis: Axis, taps: range) -> Axis:
    """The same windows with only some of their taps. The padding may turn negative: this is for `Axis.section`."""
    before, after = taps.start * axis.dilation, (axis.kernel - taps.stop) * axis.dilation
    return replace(axis, kernel=len(taps), left=axis.left - before, right=axis.right - after)
