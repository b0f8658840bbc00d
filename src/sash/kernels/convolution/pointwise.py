"""A 1x1 convolution with channels first: a matrix product with the cells in the lanes, so nothing is transposed."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder, Chunk, Variable
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.types import Type
from sash.jit.values import Index, Value, constant, divide_up, minimum, select
from sash.kernels.convolution.multiply import RegisterTile
from sash.kernels.convolution.transfer import Finish
from sash.kernels.schedule import Arguments, Schedule, tile
from sash.runtime.memory import CACHE_LINE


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
            with code.when(~copied.get().equals(place)):
                copied.set(place)
                self._copy(code, planes, scratch, first, panels)
            begin = block * self.filter_tiles
            with code.loop(begin, minimum(begin + self.filter_tiles, all_tiles)) as number:
                with code.loop(0, panels) as panel:
                    self._prefetch(code, planes + (first + self.panels + panel) * width, number, all_tiles)
                    totals = self._multiply(
                        code, weights + number * rows * self.channels, scratch + panel * self._panel_pitch
                    )
                    filters, cells = tile(number, rows, self.filters), tile(first + panel, width, self.cells)
                    target = output + (sample * self.filters + filters.start) * self.cells
                    self._store(code, totals, target, filters, cells, Finish(bias + filters.start, self.accumulate))

    def _copy(self, code: Builder, planes: Pointer, scratch: Pointer, first: Index, panels: Index) -> None:
        lanes, width = self.tile.lanes, self.tile.width
        with code.loop(0, self.channels) as channel, code.loop(0, panels) as panel:
            source = planes + (channel * self.cells + tile(first + panel, width, self.cells).start)
            for lane in range(0, width, lanes):
                vector = convert((source + lane).load(lanes), self.working)
                (scratch + (panel * self._panel_pitch + channel * width + lane)).store(vector)

    def _prefetch(self, code: Builder, panel: Pointer, number: Index, tiles: Index) -> None:
        """Each tile of filters fetches its share of a panel of the next task, which hides the wait for memory."""
        share = divide_up(self.channels, tiles)
        with code.loop(number * share, minimum((number + 1) * share, self.channels)) as channel:
            for offset in range(0, self.tile.width, CACHE_LINE // self.element.bytes):
                (panel + (channel * self.cells + offset)).prefetch(level=2)

    def _multiply(self, code: Builder, weights: Pointer, panel: Pointer) -> list[list[Value]]:
        if self.chain is None:
            return self._sum(code, weights, panel, 0, self.channels)
        totals = self._zeros(code)
        with code.loop(0, self.channels, self.chain) as start:
            sums = self._sum(code, weights, panel, start, minimum(start + self.chain, self.channels))
            for own, parts in zip(totals, sums, strict=True):
                for total, part in zip(own, parts, strict=True):
                    total.set(total.get() + part)
        return [[total.get() for total in own] for own in totals]

    def _zeros(self, code: Builder) -> list[list[Variable]]:
        zero = constant(code, self.working.by(self.tile.lanes), 0)
        return [[code.variable(zero) for _ in range(self.tile.vectors)] for _ in range(self.tile.rows)]

    def _sum(self, code: Builder, weights: Pointer, panel: Pointer, start: Index, stop: Index) -> list[list[Value]]:
        totals, (rows, lanes, width) = self._zeros(code), (self.tile.rows, self.tile.lanes, self.tile.width)
        unroll = 4 if code.target.is_x86 and code.target.fuses else 1  # elsewhere LLVM would spill the sums
        steady = start + (stop - start) // unroll * unroll
        for count, begin, end in [(unroll, start, steady), (1, steady, stop)][: 1 + (unroll > 1)]:
            with code.loop(begin, end, count) as channel:
                column, factors = panel + channel * width, weights + channel * rows
                for step in range(count):
                    vectors = [(column + (step * width + lane)).load(lanes) for lane in range(0, width, lanes)]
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
