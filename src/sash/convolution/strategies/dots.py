"""The dots strategy, for too few filters to fill a vector: the channels are in the lanes, which are summed at the end.

A panel is one filter, so its packed weights lie as the channels of the input do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.codegen.sizes import power_of_two_below
from sash.codegen.vectors import lane_sums
from sash.convolution.blocking import Blocking, Panel, even_blocks
from sash.convolution.contraction import Contraction
from sash.convolution.microkernel import (
    Accumulators,
    Microkernel,
    MicrokernelCall,
    RegisterTile,
    Run,
    Upcoming,
    entries,
)
from sash.convolution.strategies.direct import DirectStrategy
from sash.geometry.axes import ceil_div
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.values import Index, select

_ROWS = 8
_MOST_CHANNELS = 512  # Each block ends with a sum over the lanes, so blocks are long.
_FEWEST_CHANNELS = 8
_SUMMING_CYCLES = 9  # A row's lanes are summed, and it is found and stored.


def candidates(contraction: Contraction, target: Target) -> list[DirectStrategy]:
    lanes = target.vector_bytes // contraction.accumulator.bytes
    if contraction.filters > lanes // 2 or contraction.channels < _FEWEST_CHANNELS:
        return []
    panels = tuple(Panel(0, filter, 1, 1) for filter in range(contraction.filters))
    blocks = even_blocks(contraction.channels, _MOST_CHANNELS, lanes)
    blocking = Blocking(
        "channels", min(lanes, power_of_two_below(contraction.channels)), contraction.groups, panels, blocks
    )
    return [DotsStrategy(contraction, blocking, target)]


class DotsStrategy(DirectStrategy):
    name = "dots"

    def taps_a_run(self) -> int:
        return 1

    def runs_a_chain(self, runs: int, runs_a_row: int, additions: int = 0) -> int:
        """Each lane has a chain of its own."""
        return super().runs_a_chain(runs, runs_a_row, ceil_div(self.blocking.most_channels, self.blocking.lanes))

    def multiplying_cycles(self, calls: int) -> float:
        blocking, filters = self.blocking, self.contraction.filters * self.contraction.groups
        vectors = sum(ceil_div(len(block), blocking.lanes) + 1 for block in blocking.channel_blocks)
        arithmetic = self.packing.taps * vectors * self.target.load_bound_fma_cycles
        return filters * (arithmetic + calls * len(blocking.channel_blocks) * _SUMMING_CYCLES)

    def microkernel(self, width: int) -> Microkernel:
        tile, has_remainder = (
            RegisterTile(_ROWS, 1, self.blocking.lanes),
            self.contraction.channels % self.blocking.lanes,
        )
        return DotsMicrokernel(self.contraction.accumulator, tile, "channels", has_remainder=bool(has_remainder))


@dataclass(frozen=True)
class DotsMicrokernel(Microkernel):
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
        lanes, weights = self.tile.lanes, call.weights.of(self.element) + run.first_tap * call.channels
        steady = call.channels // lanes * lanes
        with code.loop(0, steady, lanes) as channel:
            vector = (weights + channel).load(lanes)
            for row, place in enumerate(inputs):
                accumulators.add_products(row, (place + (offset + channel)).load(lanes), [vector])
        if self.has_remainder:  # The last vector is moved back. Both factors are cleared, since either may be infinite.
            last = call.channels - lanes
            is_fresh = code.between(code.iota(lanes), steady - last, lanes)
            vector = select(is_fresh, (weights + last).load(lanes), 0.0)
            for row, place in enumerate(inputs):
                accumulators.add_products(row, select(is_fresh, (place + (offset + last)).load(lanes), 0.0), [vector])

    def store(self, code: Builder, call: MicrokernelCall, accumulators: Accumulators, first: Index) -> None:
        """Every load comes before any store, because a tile that passes the last row has that row again."""
        sums = [code.variable(own) for own in lane_sums([total.get() for (total,) in accumulators.rows])]
        places = [call.accumulators.of(self.element) + own for own in entries(call.accumulator_rows, first, len(sums))]
        with code.when(call.adds > 0):
            for total, place in zip(sums, places, strict=True):
                total.set(total.get() + place.load())
        for total, place in zip(sums, places, strict=True):
            place.store(total.get())
