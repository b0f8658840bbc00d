"""The groups strategy, for groups of few filters: one group in each lane.

With so few channels to sum, loads bound the microkernel. So where it can, its register tile slides along the row, and
each vector that it loads serves several taps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sash.codegen.parameters import RunTime
from sash.codegen.schedule import known
from sash.convolution.blocking import Blocking, groups_in_lanes
from sash.convolution.contraction import AxisTaps, Contraction
from sash.convolution.microkernel import (
    Accumulators,
    Microkernel,
    MicrokernelCall,
    RegisterTile,
    Run,
    Upcoming,
    register_tiles,
)
from sash.convolution.strategies.direct import DirectStrategy
from sash.convolution.tiling import Footprint
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.values import Index

_SLIDING_ROWS = (8, 7)  # The widths of most networks' planes are multiples of one or the other.
_MOST_SLIDING_STEPS = 64  # A run is unrolled whole.


def candidates(contraction: Contraction, target: Target) -> list[DirectStrategy]:
    blocking = groups_in_lanes(contraction, target)
    sliding = [SlidingStrategy(contraction, blocking, target, rows) for rows in sliding_rows(contraction, target)]
    return [*sliding, GroupsStrategy(contraction, blocking, target)]


def sliding_rows(contraction: Contraction, target: Target) -> list[int]:
    """The heights of the register tiles that can slide. A weight stays in a register until the last row has used it."""
    last, channels = contraction.axes[-1], contraction.channels
    is_compact = not Footprint.of(last, may_skip=True).may_have_pieces
    if not last.has_one_phase or not is_compact or last.kernel * channels > _MOST_SLIDING_STEPS:
        return []
    free = target.registers - (1 if target.fuses else 4)
    return [
        rows
        for rows in _SLIDING_ROWS
        if rows + min(last.kernel, (rows - 1) * last.input_stride // last.dilation + 1) * channels <= free
    ]


class GroupsStrategy(DirectStrategy):
    """A register tile holds several filters, which share the input's vectors."""

    name = "groups"

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target) -> None:
        super().__init__(contraction, blocking, target)
        self._tiles = register_tiles(contraction.products, target, blocking.lanes)
        self.panels_a_call = max(count for count in self._tiles if contraction.filters % count == 0)

    def microkernel(self, width: int) -> Microkernel:
        pitches = (
            RunTime(self.packing.taps * self.contraction.channels * width),
            RunTime(self.blocks().output.plane_pitch),
        )
        return replace(super().microkernel(width), tile=self._tiles[self.panels_a_call], vector_pitches=pitches)


class SlidingStrategy(DirectStrategy):
    name = "sliding"
    starting_a_run = 2

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target, rows: int) -> None:
        super().__init__(contraction, blocking, target)
        self._rows = rows

    def unit(self, number: int, axis: AxisTaps) -> int:
        return self._rows if number == len(self.contraction.axes) - 1 else 1

    def taps_a_run(self) -> int:
        return self.contraction.axes[-1].kernel

    def microkernel(self, width: int) -> Microkernel:
        coverage, cells = self.tiler.footprints[-1].coverage(self._rows), self.blocks().input
        steps = tuple(
            known(tap * coverage.tap_pitch) * cells.pitch + channel * cells.plane_pitch
            for tap in range(self.taps_a_run())
            for channel in range(self.contraction.channels)
        )
        tile, row_pitch = RegisterTile(self._rows, 1, width), known(coverage.position_pitch) * cells.pitch
        return SlidingMicrokernel(self.contraction.products, tile, "groups", row_pitch=row_pitch, steps=steps)


@dataclass(frozen=True)
class SlidingMicrokernel(Microkernel):
    """A tile's rows are neighbours along the last axis. A run is all of that axis's taps."""

    row_pitch: int = 0
    steps: tuple[int, ...] = ()  # Each step of a run reads the input at this offset.

    @property
    def heights(self) -> tuple[int, ...]:
        return (self.tile.rows,)

    def multiply_run(
        self,
        code: Builder,
        call: MicrokernelCall,
        accumulators: Accumulators,
        inputs: Sequence[Pointer],
        run: Run,
        offset: Index,
        upcoming: Upcoming,
    ) -> None:
        lanes, start = self.tile.lanes, inputs[0] + offset
        packed = call.weights.of(self.element) + run.first_tap * call.steps * lanes
        uses = sorted(
            (row * self.row_pitch + own, row, step) for row in range(len(inputs)) for step, own in enumerate(self.steps)
        )
        for place, row, step in uses:  # LLVM merges the loads of one place.
            accumulators.add_products(row, (start + place).load(lanes), [(packed + step * lanes).load(lanes)])
