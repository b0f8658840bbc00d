"""The order in which the microkernel reads packed weights.

    packed[group][channel block][point][panel][tap][channel of the block][lane of the panel]

One block of one panel is a matrix with a row for each tap and channel. Only Winograd has more than one point, and there
the pieces take the place of the taps. For a dot product, a row holds a word of channels.
"""

import functools
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from sash.codegen.schedule import known
from sash.convolution.blocking import Blocking
from sash.convolution.contraction import Contraction
from sash.convolution.winograd_pieces import Cut
from sash.geometry.axes import Shape
from sash.jit.products import Products
from sash.jit.types import Type
from sash.jit.values import Index
from sash.runtime.layout import Layout
from sash.runtime.lazy import cached_property


@dataclass(frozen=True)
class Packing:
    """An order of packed weights. Strategies that have an equal one share a packed copy."""

    blocking: Blocking
    kernel: Shape
    transposed: bool  # Then the weights' filters and channels change places, and the kernel is flipped.
    products: Products
    cuts: tuple[Cut, ...] = ()  # Winograd has one for each axis of the kernel.

    @staticmethod
    def of(contraction: Contraction, blocking: Blocking, cuts: tuple[Cut, ...] = ()) -> "Packing":
        return _shared(Packing(blocking, contraction.kernel, contraction.transposed, contraction.products, cuts))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A frozen layer looks its packing up on every call."""
        return hash((self.blocking, self.kernel, self.transposed, self.products, self.cuts))

    @property
    def element(self) -> Type:
        return self.products.accumulator

    @cached_property
    def taps(self) -> int:
        """So many weights are stored for each filter and channel."""
        return prod([cut.products for cut in self.cuts] or self.kernel)

    @cached_property
    def first_lanes(self) -> list[int]:
        """For each panel, the lanes of all the panels before it."""
        return list(accumulate((panel.width for panel in self.blocking.panels[:-1]), initial=0))

    @cached_property
    def pitches(self) -> "PackedPitches":
        channel = self.taps * self.blocking.width
        return PackedPitches(channel * self.blocking.channel_blocks[-1].stop, channel, self.blocking.width, self.taps)

    @cached_property
    def layout(self) -> Layout:
        return Layout(
            (self.blocking.looped_groups * known(self.pitches.group),), np.dtype(f"f{self.element.bytes}"), (1,)
        )


class PackedTaps(NamedTuple):
    """The taps of one point, among those of all."""

    first: Index
    taps: Index


@dataclass(frozen=True)
class PackedPitches:
    """Finds a matrix among packed weights."""

    group: Index
    channel: Index
    lanes: Index  # All the panels together have so many.
    taps: Index

    def offset(
        self, group: Index, first_channel: Index, channels: Index, first_lane: Index, point: PackedTaps | None = None
    ) -> Index:
        """The channels are those of the matrix's block, and the lane is its panel's first."""
        first, taps = point or (0, self.taps)
        within_the_block = (first * self.lanes + first_lane * taps) * channels
        return group * self.group + first_channel * self.channel + within_the_block


@functools.lru_cache(maxsize=1024)
def _shared(packing: Packing) -> Packing:
    """Equal packings become one object, which a dictionary finds without comparing all their panels."""
    return packing
