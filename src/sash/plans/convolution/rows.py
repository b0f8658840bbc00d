"""The row in the lanes, for filtering a signal or a plane: too few filters and groups to fill a vector."""

from dataclasses import replace

from sash.jit.target import Target
from sash.kernels.convolution.multiply import Multiply, RegisterTile
from sash.plans.convolution.blocking import Blocking, Cells, Panel
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.direct import DirectChoice, Offsets


def choices(contraction: Contraction, target: Target) -> list[DirectChoice]:
    """A task takes one filter, and the channels one by one. Each weight is packed as a whole vector."""
    lanes, last = target.vector_bytes // contraction.working.bytes, contraction.lines[-1]
    if last.stride > 1 or len(last.phases) > 1 or contraction.filters > lanes // 2:
        return []
    tile, single = RegisterTile(8, 1, lanes, broadcast=False, heights=(8, 6)), Cells(1, 1, 1)
    totals = contraction.groups, contraction.filters, contraction.channels
    blocking = Blocking(tile, totals, (1, 1, 1), single, single, (Panel(0, 0, 0, 0, lanes),), lane_axis=None)
    return [RowsChoice(contraction, blocking, target)]


class RowsChoice(DirectChoice):
    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target) -> None:
        super().__init__(contraction, blocking, target, row_unit=blocking.tile.lanes)
        self.positions_a_row = blocking.tile.lanes / 1.3  # most of its loads are unaligned, and cost more

    def _multiply(self, offsets: Offsets, steps: int = 0) -> Multiply:
        positions, results = (
            [*axes[:-1], axes[-1][:: self.tiling.lanes]] for axes in (offsets.positions, offsets.results)
        )
        return super()._multiply(replace(offsets, positions=positions, results=results))
