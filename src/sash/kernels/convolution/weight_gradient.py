"""The gradient of the weights: the same register tile, with taps and channels as its rows, summing over cells.

The tiles of the image are dealt into a fixed number of slabs, each with sums of its own that are added up in order
afterwards. So the bits do not depend on the threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul

from sash.jit.builder import Builder
from sash.jit.values import Index, as_value
from sash.kernels.convolution.blocks import Blocks
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.convolution.transfer import Block
from sash.kernels.schedule import Arguments, Schedule


@dataclass(frozen=True)
class WeightGradient(Schedule):
    """The arrays are the image, the features, and each slab's sums, which are laid out as packed weights are."""

    patch: Block
    features: Block
    tiles: tuple[Index, ...]
    blocks: Blocks
    multiply: Multiply
    slabs: Index

    def tasks(self) -> Sequence[Index]:
        return self.slabs, *self.blocks.counts

    def scratch_bytes(self) -> Index:
        return (self.patch.size + self.features.size) * self.patch.working.bytes

    def emit(self, code: Builder, arguments: Arguments) -> None:
        image, features, sums = (array.of(self.patch.working) for array in arguments.arrays[:3])
        patch = arguments.scratch.of(self.patch.working)
        tile, count = patch + self.patch.size, reduce(mul, self.tiles)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (slab, group, filter, channel):
            block = self.blocks.position(group, filter, channel)
            own = sums + (slab * reduce(mul, self.blocks.counts) * self.blocks.packed_size + block.packed)
            begin, end = (as_value(code, count * edge // self.slabs) for edge in (slab, slab + 1))
            done = code.variable(0)
            with code.grid(begin, end, self.tiles) as tiles:
                self.patch.load(code, image, patch, tiles, self.blocks.first_channel(block))
                self.features.load(code, features, tile, tiles, self.blocks.filters(block).start)
                self.multiply.emit(code, patch, tile, own, done.get().equals(0))
                done.set(1)
