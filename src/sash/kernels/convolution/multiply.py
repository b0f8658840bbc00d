"""The one inner loop of every convolution: a tile of sums that stays in registers while two operands stream past."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.jit.builder import Builder, Variable
from sash.jit.memory import Pointer
from sash.jit.values import Index, constant, select
from sash.kernels.convolution.fetching import Fetcher
from sash.kernels.schedule import table_at
from sash.runtime.memory import CACHE_LINE

_UNROLL = 4


@dataclass(frozen=True)
class RegisterTile:
    rows: int
    vectors: int
    lanes: int
    broadcast: bool  # a row gives one number for all lanes; otherwise, as in a depthwise convolution, one for each
    heights: tuple[int, ...]  # `rows`, and perhaps fewer for the last rows of a patch

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class Tables(NamedTuple):
    """Those of `Multiply`, or the like for operands in other pitches."""

    panels: Index
    rows: Index
    runs: Index


@dataclass(frozen=True)
class Multiply:
    """For each panel and row, sums[panel + row] is the total, over the panel's runs and the steps of each, of

    left[panel + row + run + step * left_step] * right[panel + (steps taken so far) * right_step].
    """

    tile: RegisterTile
    steps: int
    left_step: int
    right_step: int
    panels: Index  # table of (left, right, sums, first run, end run, whether it continues the panel before)
    panel_count: Index
    rows: Index  # table of (left, sums). To fill the last tile, its last row is repeated.
    row_ends: tuple[Index, ...]  # for each of the tile's heights
    runs: Index  # table of left
    ahead: int  # prefetch `right` so many elements on

    @property
    def tables(self) -> Tables:
        return Tables(self.panels, self.rows, self.runs)

    def emit(
        self,
        code: Builder,
        left: Pointer,
        right: Pointer,
        sums: Pointer,
        first: Index,
        fetchers: Sequence[Fetcher] = (),
        reading: Tables | None = None,
        writing: Tables | None = None,
        start: Callable[[Index], Pointer] | None = None,
    ) -> None:
        """Unless it is the `first` to, add to the sums. The first adds what `start` gives for a panel's own offset."""
        reading, writing = reading or self.tables, writing or self.tables
        with code.loop(0, self.panel_count) as panel:
            own_left, own_right, _, *runs, continues = table_at(code, reading.panels, panel, 6)
            own_sums, fresh = sums + table_at(code, writing.panels, panel, 6)[2], continues.equals(0) & first
            initial = start and start(table_at(code, self.panels, panel, 6)[2])
            begin: Index = 0
            for height, end in zip(self.tile.heights, self.row_ends, strict=True):
                with code.loop(begin, end, height) as row:
                    for fetch in fetchers:
                        fetch()
                    lefts = [left + own_left + table_at(code, reading.rows, row + n, 2)[0] for n in range(height)]
                    zero = constant(code, right.element.by(self.tile.lanes), 0)
                    totals = [[code.variable(zero) for _ in range(self.tile.vectors)] for _ in lefts]
                    self._accumulate(code, totals, lefts, right + own_right, reading.runs, runs)
                    targets = [own_sums + table_at(code, writing.rows, row + n, 2)[1] for n in range(height)]
                    self._store(code, totals, targets, fresh, initial)
                begin = end

    def _accumulate(
        self,
        code: Builder,
        totals: list[list[Variable]],
        lefts: Sequence[Pointer],
        right: Pointer,
        table: Index,
        runs: Sequence[Index],
    ) -> None:
        unroll = self.steps if self.steps <= 2 * _UNROLL else _UNROLL
        if not (code.target.is_x86 and code.target.fuses):  # there LLVM would load the steps ahead, and spill the sums
            unroll = 1
        steady = self.steps // unroll * unroll
        with code.loop(*runs) as run:
            (offset,) = table_at(code, table, run, 1)
            own_right = right + (run - runs[0]) * (self.steps * self.right_step)

            def take(start: Index, count: int) -> None:
                rows = [left + (offset + start * self.left_step) for left in lefts]
                column = own_right + start * self.right_step
                for step in range(count):
                    self._step(totals, [row + step * self.left_step for row in rows], column + step * self.right_step)

            if steady == unroll:
                take(0, unroll)
            else:
                with code.loop(0, steady, unroll) as start:
                    take(start, unroll)
            take(steady, self.steps - steady)

    def _step(self, totals: Sequence[Sequence[Variable]], rows: Sequence[Pointer], column: Pointer) -> None:
        lanes = self.tile.lanes
        weights = [(column + vector * lanes).load(lanes) for vector in range(self.tile.vectors)]
        for offset in range(0, self.tile.width if self.ahead else 0, CACHE_LINE // column.element.bytes):
            (column + (offset + self.ahead)).prefetch()
        for own, row in zip(totals, rows, strict=True):
            shared = row.load().splat(lanes) if self.tile.broadcast else None
            for vector, (total, weight) in enumerate(zip(own, weights, strict=True)):
                cells = (row + vector * lanes).load(lanes) if shared is None else shared
                total.set(cells.intrinsic("fmuladd", weight, total.get()))

    def _store(
        self,
        code: Builder,
        totals: list[list[Variable]],
        targets: Sequence[Pointer],
        first: Index,
        initial: Pointer | None,
    ) -> None:
        lanes = self.tile.lanes
        if initial:
            earlier = [Pointer(select(first, initial.address, own.address), own.element) for own in targets]
        for fresh in code.cases(False if initial else first):  # every load before any store, as a row may be repeated
            for own, source in () if fresh else zip(totals, earlier if initial else targets, strict=True):
                for vector, total in enumerate(own):
                    total.set(total.get() + (source + vector * lanes).load(lanes))
        for own, target in zip(totals, targets, strict=True):
            for vector, total in enumerate(own):
                (target + vector * lanes).store(total.get())
