"""The inner loop for groups in the lanes. With few channels to sum, loads bound it, so each serves several taps."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder, Variable
from sash.jit.memory import Pointer
from sash.jit.values import Index
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.schedule import table_at


@dataclass(frozen=True)
class Sliding(Multiply):
    """A tile's rows are neighbours along the last axis. A run is that axis's taps, held in registers."""

    row_step: int
    taps: tuple[int, ...]  # offset in `left` of each step of a run

    def _accumulate(
        self,
        code: Builder,
        totals: list[list[Variable]],
        lefts: Sequence[Pointer],
        right: Pointer,
        table: Index,
        runs: Sequence[Index],
    ) -> None:
        lanes = self.tile.lanes
        uses = sorted(
            (row * self.row_step + offset, row, tap)
            for row in range(len(totals))
            for tap, offset in enumerate(self.taps)
        )
        with code.loop(*runs) as run:
            left = lefts[0] + table_at(code, table, run, 1)[0]
            column = right + (run - runs[0]) * (len(self.taps) * lanes)
            weights = [(column + tap * lanes).load(lanes) for tap in range(len(self.taps))]
            for offset, row, tap in uses:  # LLVM merges the loads of one offset
                (total,) = totals[row]
                total.set((left + offset).load(lanes).intrinsic("fmuladd", weights[tap], total.get()))
