"""For groups of few filters: groups in the lanes, and a register tile that slides along the row where it can."""

from dataclasses import replace

from sash.jit.target import Target
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.convolution.sliding import Sliding
from sash.plans.convolution.blocking import across_groups
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.direct import DirectChoice, Offsets

_LENGTHS = (8, 7)  # of a tile of registers. The widths of most networks' planes are multiples of one or the other.


def choices(contraction: Contraction, target: Target) -> list[DirectChoice]:
    blocking, last = across_groups(contraction, target), contraction.lines[-1]
    free = target.registers - max(_LENGTHS) - (1 if target.fuses else 4)
    if len(last.phases) > 1 or not 1 <= last.taps * contraction.channels <= free:
        return [DirectChoice(contraction, blocking, target)]
    tiles = [replace(blocking.tile, rows=rows, heights=(rows,)) for rows in _LENGTHS]
    return [SlidingChoice(contraction, replace(blocking, tile=tile), target, tile.rows) for tile in tiles]


class SlidingChoice(DirectChoice):
    def _multiply(self, offsets: Offsets, steps: int = 0) -> Multiply:
        blocking, (taps,) = self.tiling.blocking, offsets.phases[-1]
        run = tuple(int(tap) + step * blocking.left_step for tap in taps for step in range(blocking.steps))
        # As far as the tables go, the last axis has a single tap with more steps.
        plain = super()._multiply(replace(offsets, phases=[*offsets.phases[:-1], [[0]]]), len(run))
        return Sliding(**vars(plain), row_step=int(offsets.positions[-1][1]), taps=run)
