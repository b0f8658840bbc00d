"""The register tile, and the blocks of groups, filters and channels. None of it depends on the image's size."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from sash.geometry.axes import ceil_div
from sash.jit.target import Target
from sash.kernels.convolution.blocks import Blocks
from sash.kernels.convolution.multiply import RegisterTile
from sash.kernels.schedule import Late
from sash.plans.convolution.contraction import Contraction
from sash.plans.sizes import balanced, power_of_two_below

# (rows, vectors), best first, by the number of registers. Each leaves one for every vector of weights and one or two
# for a cell, and has at least the 8 sums that hide the latency of two FMA units. A row also takes an integer register.
_TILES = {16: ((6, 2), (4, 3), (8, 1)), 32: ((6, 4), (8, 3), (8, 2), (8, 1))}

_PANEL_BYTES = 48 * 1024  # of weights. They stream well from L2, and fewer blocks mean fewer passes over the input.
MOST_FILTERS = 128  # of a task. Each block moves the patch again, which at this width costs a few percent at most.
_MOST_GROUPS = 256


class Cells(NamedTuple):
    """A cell's channels in scratch: see `Block`."""

    width: int
    planes: int
    plane_pitch: int


class Panel(NamedTuple):
    """The lanes of one register tile, within a block."""

    left: int  # its offset in a cell of the patch
    sums: int  # and in a cell of the result
    group: int
    filter: int
    used: int  # lanes


@dataclass(frozen=True)
class Blocking:
    tile: RegisterTile
    totals: tuple[int, int, int]  # groups, filters, channels
    lengths: tuple[int, int, int]
    patch: Cells
    result: Cells
    panels: tuple[Panel, ...]
    lane_axis: int | None  # of the weights: 0 if the lanes are groups, 1 if filters, None if they share a weight

    @property
    def counts(self) -> list[int]:
        return [ceil_div(total, length) for total, length in zip(self.totals, self.lengths, strict=True)]

    @property
    def steps(self) -> int:
        return self.lengths[2]

    @property
    def left_step(self) -> int:
        """From one channel of a group to the next, in the patch."""
        return 1 if self.tile.broadcast else self.patch.plane_pitch

    def packed_size(self, taps: int) -> int:
        """Of one block."""
        return len(self.panels) * taps * self.steps * self.tile.width

    def blocks(self, taps: int) -> Blocks:
        totals, lengths = (tuple(map(Late, sizes)) for sizes in (self.totals, self.lengths))
        return Blocks(totals, lengths, Late(self.packed_size(taps)))


def tile_shapes(target: Target) -> list[tuple[int, int]]:
    """Those that fit. Without a fused multiply-add, the product takes a register too."""
    free = target.registers - (1 if target.fuses else 2)
    return [(rows, vectors) for rows, vectors in _TILES[target.registers] if (rows + 1) * vectors <= free]


def _register_tile(total: int, most: int, contraction: Contraction, target: Target, *, broadcast: bool) -> RegisterTile:
    """The tile that wastes the fewest lanes on so many filters or groups."""
    lanes = min(target.vector_bytes // contraction.working.bytes, max(2, power_of_two_below(2 * total - 1)))
    shapes = tile_shapes(target) if broadcast else [(8, 1)]

    def cost(tile: RegisterTile) -> float:
        length = balanced(total, most, tile.width)
        limited_by_loads = 1.2 if tile.vectors == 1 else 1
        return ceil_div(total, length) * ceil_div(length, tile.width) * tile.width * limited_by_loads

    # Tiles of two heights cover any even number of rows.
    heights = {rows: (rows, rows - 2) if rows >= 6 else (rows,) for rows, _ in shapes}
    return min((RegisterTile(rows, vectors, lanes, broadcast, heights[rows]) for rows, vectors in shapes), key=cost)


def _channel_block(channels: int, most: int) -> int:
    """Whole vectors that divide the channels, where a block of at least half the size allows it."""
    counts = range(fewest := ceil_div(channels, most), 2 * fewest + 1)
    return next((channels // count for count in counts if channels % (8 * count) == 0), ceil_div(channels, fewest))


def dense(contraction: Contraction, target: Target, most_channels: int = 0, most_filters: int = 0) -> Blocking:
    """A group's filters in the lanes."""
    most_filters = most_filters or MOST_FILTERS
    tile = _register_tile(contraction.filters, most_filters, contraction, target, broadcast=True)
    filters = balanced(contraction.filters, most_filters, tile.width)
    taps = max(1, prod(max(map(len, line.phases)) for line in contraction.lines))
    fitting = _PANEL_BYTES // (taps * tile.width * contraction.working.bytes)
    channels = _channel_block(contraction.channels, most_channels or min(max(fitting, 16), 128))
    panels = tuple(Panel(0, at, 0, at, min(tile.width, filters - at)) for at in range(0, filters, tile.width))
    totals = contraction.groups, contraction.filters, contraction.channels
    patch, result = Cells(channels, 1, channels), Cells(filters, 1, len(panels) * tile.width)
    return Blocking(tile, totals, (1, filters, channels), patch, result, panels, lane_axis=1)


def across_groups(contraction: Contraction, target: Target) -> Blocking:
    """Groups in the lanes, for those with too few filters to fill a vector."""
    filters, channels = contraction.filters, contraction.channels
    # Channels last, a wide block reads whole cache lines. Channels first, each channel is a stream of its own.
    most = max(16, _MOST_GROUPS // max(filters, channels)) if not contraction.planar else 16
    tile = _register_tile(contraction.groups, most, contraction, target, broadcast=False)
    groups = balanced(contraction.groups, most, tile.width)
    pitch = ceil_div(groups, tile.width) * tile.width
    panels = tuple(
        Panel(at, filter * pitch + at, at, filter, min(tile.width, groups - at))
        for at in range(0, groups, tile.width)
        for filter in range(filters)
    )
    patch, result = Cells(groups, channels, pitch), Cells(groups, filters, pitch)
    return Blocking(
        tile, (contraction.groups, filters, channels), (groups, filters, channels), patch, result, panels, lane_axis=0
    )


def single_panel(contraction: Contraction, lengths: tuple[int, int, int], lane_axis: int) -> Blocking:
    """For strategies that use no scratch, and so need only an order for their weights: (block, tap, channel, lane)."""
    width, unused = lengths[lane_axis], Cells(1, 1, 1)
    totals = contraction.groups, contraction.filters, contraction.channels
    tile = RegisterTile(1, 1, width, broadcast=True, heights=(1,))
    return Blocking(tile, totals, lengths, unused, unused, (Panel(0, 0, 0, 0, width),), lane_axis)


def has_thin_groups(contraction: Contraction, target: Target) -> bool:
    lanes, sides = target.vector_bytes // contraction.working.bytes, (contraction.filters, contraction.channels)
    return max(sides) <= 8 and min(contraction.groups, lanes) > contraction.filters
