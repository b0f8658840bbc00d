"""Cutting the weights into panels for the microkernel, and the channels into blocks for the cache.

None of it depends on the size of the image, so one packed copy of the weights serves every size.
"""

from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import NamedTuple

from sash.codegen.sizes import power_of_two_below, round_up
from sash.convolution.contraction import Contraction
from sash.convolution.microkernel import LONGEST_CHAIN, LanesHold, register_tiles
from sash.geometry.axes import ceil_div
from sash.jit.products import FEWEST_LANES
from sash.jit.target import Target

_MOST_WINDOW_CHANNELS = 64


class Panel(NamedTuple):
    """The weights under the lanes of one register tile. They start at this group and filter."""

    group: int
    filter: int
    used: int  # The lanes after these are zeros.
    width: int


@dataclass(frozen=True)
class Blocking:
    lanes_hold: LanesHold
    lanes: int
    looped_groups: int  # The panels are repeated for so many groups. It is 1 if the groups are in the lanes.
    panels: tuple[Panel, ...]
    channel_blocks: tuple[range, ...]  # These count words.

    @property
    def width(self) -> int:
        """The lanes of all panels together."""
        return sum(panel.width for panel in self.panels)

    @property
    def most_channels(self) -> int:
        return max(map(len, self.channel_blocks))


def lanes_for(count: int, contraction: Contraction, target: Target) -> int:
    """A narrower vector serves where so many filters or groups would not fill half of a whole one."""
    fewest = FEWEST_LANES if contraction.products.k > 1 else 2
    return min(target.vector_bytes // contraction.accumulator.bytes, max(fewest, power_of_two_below(2 * count - 1)))


def even_blocks(total: int, most: int, multiple: int) -> tuple[range, ...]:
    """Blocks of about `most`, in whole vectors but for the last. That is never shorter than a vector, unless alone."""
    length = round_up(ceil_div(total, ceil_div(total, most)), multiple)
    starts = range(0, max(total - multiple, 0) + 1, length)
    return tuple(map(range, starts, [*starts[1:], total]))


def longest_chain(width: int, contraction: Contraction, target: Target) -> int:
    """Long chains pass over the accumulators less often. Their weights stream well at three times the size of L1."""
    return min(LONGEST_CHAIN, 3 * target.l1_bytes // (width * contraction.accumulator.bytes))


def filters_in_lanes(contraction: Contraction, target: Target, most_channels: int = 0) -> Blocking:
    """The usual blocking. Panels may differ in width, so that less than one vector of a group's lanes is wasted."""
    filters, lanes = contraction.filters, lanes_for(contraction.filters, contraction, target)
    widths = [vectors * lanes for vectors in _panel_vectors(ceil_div(filters, lanes), contraction, target)]
    starts = accumulate(widths, initial=0)
    panels = tuple(
        Panel(0, start, min(width, filters - start), width) for start, width in zip(starts, widths, strict=False)
    )
    if not most_channels:
        is_long = _gains_from_long_blocks(contraction)
        most_channels = longest_chain(widths[0], contraction, target) if is_long else _MOST_WINDOW_CHANNELS
    vector = target.vector_bytes // contraction.accumulator.bytes
    blocks = even_blocks(contraction.words, most_channels // vector * vector, vector)
    return Blocking("filters", lanes, contraction.groups, panels, blocks)


def _gains_from_long_blocks(contraction: Contraction) -> bool:
    """Windows that overlap read the same cells again, so those should stay in L1."""
    taps = prod(contraction.kernel)
    if taps == 1 or any(axis.kernel > axis.stride for axis in contraction.axes):
        return taps == 1
    # Wide cells make small tiles, and each of those reads all the weights.
    return contraction.transposed or (contraction.source_channels_last and taps * contraction.filters <= 2048)


def _panel_vectors(vectors: int, contraction: Contraction, target: Target) -> list[int]:
    """Share the vectors out evenly. A panel of one vector loads as often as it multiplies, so it is a last resort."""
    widest = max(register_tiles(contraction.products, target, 1))
    best = 2 if target.registers == 16 else widest  # With 16 registers, 6 rows by 2 vectors loads the least.
    count = max(vectors // 2, 1) if best < widest else ceil_div(vectors, best)
    return [vectors // count + (number >= count - vectors % count) for number in range(count)]


def groups_in_lanes(contraction: Contraction, target: Target) -> Blocking:
    """For groups with too few filters to fill a vector. A panel is one filter of a vector of groups."""
    groups, lanes = contraction.groups, lanes_for(contraction.groups, contraction, target)
    panels = tuple(
        Panel(group, filter, min(lanes, groups - group), lanes)
        for group in range(0, groups, lanes)
        for filter in range(contraction.filters)
    )
    return Blocking("groups", lanes, 1, panels, (range(contraction.channels),))


def may_have_groups_in_lanes(contraction: Contraction, target: Target) -> bool:
    """Whether the groups fill the lanes about as well as a group's filters do, or better."""
    lanes = target.vector_bytes // contraction.accumulator.bytes
    is_narrow = contraction.filters % lanes > 0 and max(contraction.filters, contraction.channels) <= 16
    return is_narrow and contraction.groups > min(contraction.filters, lanes) // 2 and contraction.groups > 1


def has_thin_groups(contraction: Contraction, target: Target) -> bool:
    """Whether the groups fill the lanes better than a group's filters do."""
    lanes = target.vector_bytes // contraction.accumulator.bytes
    return max(contraction.filters, contraction.channels) <= 8 and min(contraction.groups, lanes) > contraction.filters
