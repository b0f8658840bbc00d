"""The pointwise strategy, for 1x1 convolutions with channels first."""

from sash.geometry.axes import ceil_div
from sash.jit.target import Target
from sash.kernels.convolution.multiply import RegisterTile
from sash.kernels.convolution.pointwise import Pointwise
from sash.kernels.schedule import Late
from sash.plans.convolution.blocking import single_panel, tile_shapes
from sash.plans.convolution.choice import Choice
from sash.plans.convolution.contraction import Contraction
from sash.plans.convolution.direct import LONGEST_CHAIN
from sash.plans.convolution.packing import Packing
from sash.plans.convolution.tiling import CORES, MOVING_A_VECTOR, SCRATCH_BYTES, STARTING_A_TILE_OF_REGISTERS
from sash.plans.sizes import balanced

_TASKS_A_CORE = 8
_MOST_PANELS = 8


def choices(contraction: Contraction, target: Target) -> list["PointwiseChoice"]:
    lines, lanes = contraction.lines, target.vector_bytes // contraction.working.bytes
    if not (contraction.planar and contraction.groups == 1 and len(lines) == 2 and lines[1].is_pointwise):
        return []
    tiles = [RegisterTile(rows, vectors, lanes, True, (rows,)) for rows, vectors in tile_shapes(target)]
    return [
        PointwiseChoice(contraction, tile)
        for tile in tiles
        if tile.rows <= contraction.filters and tile.width <= lines[1].outputs
    ]


class PointwiseChoice(Choice):
    def __init__(self, contraction: Contraction, tile: RegisterTile) -> None:
        self.contraction, self.tile = contraction, tile
        self.packing = Packing.of(contraction, single_panel(contraction, (1, tile.rows, contraction.channels), 1))
        self.batch, self.cells = (line.outputs for line in contraction.lines)
        self.panels, self.filter_tiles = ceil_div(self.cells, tile.width), ceil_div(contraction.filters, tile.rows)

    @property
    def cycles(self) -> float:
        tile, channels = self.tile, self.contraction.channels
        limited_by_loads = 1.2 if tile.vectors == 1 else 1
        multiplying = channels * tile.rows * tile.vectors / 2 * limited_by_loads + STARTING_A_TILE_OF_REGISTERS
        return self.batch * self.panels * (self.filter_tiles * multiplying + channels * tile.vectors * MOVING_A_VECTOR)

    def schedule(self, *, accumulate: bool = False) -> Pointwise:
        contraction, channels = self.contraction, self.contraction.channels
        fitting = SCRATCH_BYTES // 2 // (channels * self.tile.width * contraction.working.bytes)
        panels = balanced(self.panels, min(max(fitting, 2), _MOST_PANELS))
        blocks = ceil_div(_TASKS_A_CORE * CORES, self.batch * ceil_div(self.panels, panels))
        chain = Late(balanced(channels, LONGEST_CHAIN, 4)) if channels > LONGEST_CHAIN else None
        sizes = Late(self.batch), Late(self.cells), Late(channels), Late(contraction.filters)
        return Pointwise(
            contraction.element, contraction.working, self.tile, *sizes, chain,
            Late(panels), Late(ceil_div(self.filter_tiles, blocks)), accumulate,
        )  # fmt: skip
