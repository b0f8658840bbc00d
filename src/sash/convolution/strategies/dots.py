"""The dots strategy, for too few filters to fill a vector: the channels are in the lanes, which are summed at the end.

A panel is one filter, so its packed weights lie as the channels of the input do. Loads bound a register tile of one
filter, so where it can the tile holds several filters, or several phases of a transposed convolution.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd

from sash.codegen.parameters import RunTime
from sash.codegen.sizes import power_of_two_below
from sash.codegen.vectors import lane_sums
from sash.convolution.blocking import Blocking, Panel, even_blocks
from sash.convolution.contraction import Contraction, Tap
from sash.convolution.microkernel import (
    Accumulators,
    Microkernel,
    MicrokernelCall,
    Run,
    Upcoming,
    entries,
    register_tiles,
)
from sash.convolution.strategies.direct import DirectStrategy, RunTables
from sash.convolution.tile_loop import Chain
from sash.geometry.axes import ceil_div
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.values import Index, Value, select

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

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target) -> None:
        super().__init__(contraction, blocking, target)
        tiles, last = register_tiles(contraction.products, target, blocking.lanes), contraction.axes[-1]
        # So many neighbouring phases have neighbouring taps, which read the same cells.
        alike = gcd(last.phases, last.stride, last.kernel, last.left) if last.transposed and last.dilation == 1 else 1
        filters, phases = (max(count for count in tiles if own % count == 0) for own in (contraction.filters, alike))
        self.panels_a_call, self._phases_a_call = (filters, 1) if filters >= phases else (1, phases)
        self._tile = tiles[max(filters, phases)]

    def list_runs(self, found: RunTables, axes: Sequence[list[list[Tap]]], kernel: Sequence[int], chain: Chain) -> None:
        super().list_runs(found, axes, kernel, chain)
        found.chains[:] = [own for own in found.chains if own.phase[-1] % self._phases_a_call == 0]

    def taps_a_run(self) -> int:
        return 1

    def runs_a_chain(self, runs: int, runs_a_row: int, additions: int = 0) -> int:
        """Each lane has a chain of its own."""
        return super().runs_a_chain(runs, runs_a_row, ceil_div(self.blocking.most_channels, self.blocking.lanes))

    def multiplying_cycles(self, calls: int) -> float:
        blocking, filters = self.blocking, self.contraction.filters * self.contraction.groups
        vectors = sum(ceil_div(len(block), blocking.lanes) + 1 for block in blocking.channel_blocks)
        loads = 1 / self._tile.vectors + 1 / self._tile.rows
        arithmetic = self.packing.taps * vectors * max(self.target.fma_cycles, loads)
        return filters * (arithmetic + calls * len(blocking.channel_blocks) * _SUMMING_CYCLES)

    def microkernel(self, width: int) -> Microkernel:
        pitches = (-1, self.blocks().output.pitch) if self._phases_a_call > 1 else (self.packing.taps, 1)
        return DotsMicrokernel(
            self.contraction.products,
            self._tile,
            "channels",
            has_remainder=self.contraction.channels % self.blocking.lanes > 0,
            vector_pitches=(RunTime(pitches[0]), RunTime(pitches[1])),
        )


@dataclass(frozen=True)
class DotsMicrokernel(Microkernel):
    """The pitch of its vectors in the weights counts taps."""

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
        assert self.vector_pitches
        lanes, start, pitch = self.tile.lanes, call.weights.of(self.element), self.vector_pitches[0]
        weights = [start + (run.first_tap + vector * pitch) * call.steps for vector in range(self.tile.vectors)]

        def step(channel: Index, cleared: Callable[[Value], Value]) -> None:
            vectors = [cleared((own + channel).load(lanes)) for own in weights]
            for row, place in enumerate(inputs):
                accumulators.add_products(row, cleared((place + (offset + channel)).load(lanes)), vectors)

        steady, last = call.steps // lanes * lanes, call.steps - lanes
        with code.loop(0, steady, lanes) as channel:
            step(channel, lambda vector: vector)
        if self.has_remainder:  # The last vector is moved back. Both factors are cleared, since either may be infinite.
            is_fresh = code.between(code.iota(lanes), steady - last, lanes)
            step(last, lambda vector: select(is_fresh, vector, 0))

    def store(self, code: Builder, call: MicrokernelCall, accumulators: Accumulators, first: Index) -> None:
        """Every load comes before any store, because a tile that passes the last row has that row again."""
        assert self.vector_pitches
        sums = [code.variable(own) for own in lane_sums([total.get() for row in accumulators.rows for total in row])]
        places = [
            call.accumulators.of(self.element) + (own + vector * self.vector_pitches[1])
            for own in entries(call.accumulator_rows, first, len(accumulators.rows))
            for vector in range(self.tile.vectors)
        ]
        with code.when(call.adds > 0):
            for total, place in zip(sums, places, strict=True):
                total.set(total.get() + place.load())
        for total, place in zip(sums, places, strict=True):
            place.store(total.get())
