"""A 1x1 convolution with channels first: a matrix product with the cells in the lanes, so nothing is transposed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.jit.builder import Builder, Chunk, Variable
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.types import Type
from sash.jit.values import Index, Value, constant, divide_up, minimum, select
from sash.kernels.convolution.multiply import RegisterTile
from sash.kernels.convolution.transfer import Finish
from sash.kernels.schedule import Arguments, Schedule, tile
from sash.runtime.memory import CACHE_LINE


class Operands(NamedTuple):
    weights: Pointer
    panel: Pointer
    image: Pointer | None = None  # the first tile of filters reads this, and fills the panel as it goes


@dataclass(frozen=True)
class Pointwise(Schedule):
    """The arrays are the input, the weights as (tile of filters, channel, filter), the bias and the output."""

    element: Type
    working: Type
    tile: RegisterTile  # its rows are filters
    batch: Index
    cells: Index  # of a plane
    channels: Index
    filters: Index
    chain: Index | None  # channels that are summed in a row, if not all
    panels: Index  # of a task. A panel is all the channels of as many cells as the tile is wide.
    filter_tiles: Index  # of a task
    accumulate: bool

    def tasks(self) -> Sequence[Index]:
        filter_blocks = divide_up(self.filters, self.filter_tiles * self.tile.rows)
        return self.batch, divide_up(self.cells, self.panels * self.tile.width), filter_blocks

    def scratch_bytes(self) -> Index:
        return self.panels * self._panel_pitch * self.working.bytes

    @property
    def _panel_pitch(self) -> Index:
        """One cell more, or a row's copies would all fall into one set of the cache."""
        return (self.channels + 1) * self.tile.width

    def emit(self, code: Builder, arguments: Arguments) -> None:
        image, output = (arguments.arrays[number].of(self.element) for number in (0, 3))
        weights, bias = (arguments.arrays[number].of(self.working) for number in (1, 2))
        scratch, rows, width = arguments.scratch.of(self.working), self.tile.rows, self.tile.width
        all_tiles, copied = divide_up(self.filters, rows), code.variable(-1)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (sample, part, block):
            planes, first = image + sample * self.channels * self.cells, part * self.panels
            panels, place = minimum(self.panels, divide_up(self.cells, width) - first), sample * self.cells + first
            begin, is_new = block * self.filter_tiles, ~copied.get().equals(place)
            copied.set(place)
            with code.loop(begin, minimum(begin + self.filter_tiles, all_tiles)) as number:
                with code.loop(0, panels) as panel:
                    self._prefetch(code, planes + (first + self.panels + panel) * width, number, all_tiles)
                    filters, cells = tile(number, rows, self.filters), tile(first + panel, width, self.cells)
                    operands = Operands(weights + number * rows * self.channels, scratch + panel * self._panel_pitch)
                    target = output + (sample * self.filters + filters.start) * self.cells
                    for copies in code.cases(is_new & number.equals(begin)):
                        totals = self._multiply(code, operands._replace(image=planes + cells.start if copies else None))
                        self._store(code, totals, target, filters, cells, Finish(bias + filters.start, self.accumulate))

    def _prefetch(self, code: Builder, panel: Pointer, number: Index, tiles: Index) -> None:
        """Each tile of filters fetches its share of a panel of the next task, which hides the wait for memory."""
        share = divide_up(self.channels, tiles)
        with code.loop(number * share, minimum((number + 1) * share, self.channels)) as channel:
            for offset in range(0, self.tile.width, CACHE_LINE // self.element.bytes):
                (panel + (channel * self.cells + offset)).prefetch(level=2)

    def _multiply(self, code: Builder, operands: Operands) -> list[list[Value]]:
        if self.chain is None:
            return self._sum(code, operands, 0, self.channels)
        totals = self._zeros(code)
        with code.loop(0, self.channels, self.chain) as start:
            sums = self._sum(code, operands, start, minimum(start + self.chain, self.channels))
            for own, parts in zip(totals, sums, strict=True):
                for total, part in zip(own, parts, strict=True):
                    total.set(total.get() + part)
        return [[total.get() for total in own] for own in totals]

    def _zeros(self, code: Builder) -> list[list[Variable]]:
        zero = constant(code, self.working.by(self.tile.lanes), 0)
        return [[code.variable(zero) for _ in range(self.tile.vectors)] for _ in range(self.tile.rows)]

    def _sum(self, code: Builder, operands: Operands, start: Index, stop: Index) -> list[list[Value]]:
        totals, (rows, lanes, width) = self._zeros(code), (self.tile.rows, self.tile.lanes, self.tile.width)
        (weights, panel, image), target = operands, code.target
        unroll = 4 if target.is_x86 and target.fuses and not image else 1  # elsewhere LLVM would spill the sums
        steady = start + (stop - start) // unroll * unroll
        for count, begin, end in [(unroll, start, steady), (1, steady, stop)][: 1 + (unroll > 1)]:
            with code.loop(begin, end, count) as channel:
                column, factors = panel + channel * width, weights + channel * rows
                for step in range(count):
                    source = image + channel * self.cells if image else column + step * width
                    vectors = [convert((source + lane).load(lanes), self.working) for lane in range(0, width, lanes)]
                    for number, vector in enumerate(vectors if image else []):
                        (column + number * lanes).store(vector)
                    for row, own in enumerate(totals):
                        weight = (factors + (step * rows + row)).load().splat(lanes)
                        for total, vector in zip(own, vectors, strict=True):
                            total.set(vector.intrinsic("fmuladd", weight, total.get()))
        return [[total.get() for total in own] for own in totals]

    def _store(
        self, code: Builder, totals: list[list[Value]], target: Pointer, filters: Chunk, cells: Chunk, finish: Finish
    ) -> None:
        for row, own in enumerate(totals):
            for number, total in enumerate(own):
                start = cells.start + number * self.tile.lanes
                repeated = select(filters.start + row < filters.fresh, self.tile.lanes, cells.fresh - start)
                finish.put(code, target + (row * self.cells + start), finish.biased(total, row), repeated)
