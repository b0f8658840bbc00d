"""The rows strategy, for filtering a signal or a plane: too few filters and groups to fill a vector.

Neighbouring cells of a row lie in the lanes, and each weight is broadcast. A task takes one filter, and the channels
one by one.
"""

from sash.convolution.blocking import Blocking, Panel
from sash.convolution.contraction import Contraction
from sash.convolution.strategies.direct import DirectStrategy
from sash.jit.target import Target


def candidates(contraction: Contraction, target: Target) -> list[DirectStrategy]:
    lanes, last = target.vector_bytes // contraction.accumulator.bytes, contraction.axes[-1]
    if last.stride > 1 or contraction.filters > lanes // 2:
        return []
    panels = tuple(Panel(0, filter, 1, 1) for filter in range(contraction.filters))
    channels = tuple(range(channel, channel + 1) for channel in range(contraction.channels))
    return [RowsStrategy(contraction, Blocking("cells", lanes, contraction.groups, panels, channels), target)]


class RowsStrategy(DirectStrategy):
    name = "rows"

    def __init__(self, contraction: Contraction, blocking: Blocking, target: Target) -> None:
        super().__init__(contraction, blocking, target)
        self.positions_a_row = blocking.lanes
