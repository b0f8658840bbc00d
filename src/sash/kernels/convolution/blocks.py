"""How groups, filters and channels are cut into the blocks that a task holds at once."""

from dataclasses import dataclass
from typing import NamedTuple

from sash.jit.builder import Chunk
from sash.jit.values import Index, divide_up
from sash.kernels.schedule import tile


class Position(NamedTuple):
    groups: Chunk
    filters: Chunk
    channels: Chunk
    packed: Index  # where the block's weights start


@dataclass(frozen=True)
class Blocks:
    """Each field is for (groups, filters of a group, channels of a group). Filters are written, channels read."""

    totals: tuple[Index, ...]
    lengths: tuple[Index, ...]
    packed_size: Index  # of one block's weights

    @property
    def counts(self) -> list[Index]:
        return [divide_up(total, length) for total, length in zip(self.totals, self.lengths, strict=True)]

    def position(self, group: Index, filter: Index, channel: Index) -> Position:
        number = (group * self.counts[1] + filter) * self.counts[2] + channel
        groups, filters, channels = map(tile, (group, filter, channel), self.lengths, self.totals)
        return Position(groups, filters, channels, number * self.packed_size)

    def first_channel(self, position: Position) -> Index:
        return position.groups.start * self.totals[2] + position.channels.start

    def filters(self, position: Position) -> Chunk:
        """Among those of all groups."""
        groups, filters = position.groups, position.filters
        return Chunk(groups.start * self.totals[1] + filters.start, groups.fresh * self.totals[1] + filters.fresh)
