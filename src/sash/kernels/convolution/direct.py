"""Convolution tile by tile, from a patch in scratch. Other tables make it the transposed one."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index, select
from sash.kernels.convolution.blocks import Blocks
from sash.kernels.convolution.fetching import Fetcher, Lines
from sash.kernels.convolution.multiply import Multiply
from sash.kernels.convolution.transfer import Block, Finish
from sash.kernels.schedule import Arguments, Schedule


@dataclass(frozen=True)
class Direct(Schedule):
    """The arrays are the input, the packed weights, the bias in the working type, and the output."""

    patch: Block
    result: Block
    tiles: tuple[Index, ...]  # along each axis
    blocks: Blocks
    multiply: Multiply
    accumulate: bool
    lines: tuple[Lines, Lines]  # of the patch and of the result

    def tasks(self) -> Sequence[Index]:
        return *self.tiles, *self.blocks.counts[:2]

    def scratch_bytes(self) -> Index:
        return (self.patch.size + self.result.size) * self.patch.working.bytes

    def emit(self, code: Builder, arguments: Arguments) -> None:
        image, weights, bias, output = (array.of(self.patch.working) for array in arguments.arrays)
        patch = arguments.scratch.of(self.patch.working)
        result = patch + self.patch.size
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (*tiles, group, filter):
            with code.loop(0, self.blocks.counts[2]) as channel:
                block = self.blocks.position(group, filter, channel)
                self.patch.load(code, image, patch, tiles, self.blocks.first_channel(block))
                self._drop_repeated(code, patch, block.channels.fresh - block.channels.start)
                fetchers = self._fetchers(code, arguments, tiles, group, filter, channel)
                self.contract(code, patch, weights + block.packed, result, channel.equals(0), fetchers)
            self.complete(code, result)
            filters = self.blocks.filters(self.blocks.position(group, filter, 0))
            self.result.store(code, result, output, tiles, filters, Finish(bias, self.accumulate))

    def _fetchers(
        self, code: Builder, arguments: Arguments, tiles: Sequence[Index], group: Index, filter: Index, channel: Index
    ) -> list[Fetcher]:
        """For the patch that comes after this one, and with the last block of channels for the result."""
        extents, after = [*self.tasks(), self.blocks.counts[2]], [*tiles, group, filter, channel]
        carry: Index = 1
        for axis in reversed(range(len(extents))):
            moved = after[axis] + carry
            after[axis], carry = select(moved < extents[axis], moved, 0), select(moved < extents[axis], 0, 1)
        patch = self.patch.start(
            arguments.arrays[0], after[:-3], self.blocks.first_channel(self.blocks.position(*after[-3:]))
        )
        filters = self.blocks.filters(self.blocks.position(group, filter, 0))
        result = self.result.start(arguments.arrays[3], tiles, filters.start)
        return [Fetcher(code, self.lines[0], patch), Fetcher(code, self.lines[1], result, channel + 1 >= extents[-1])]

    def _drop_repeated(self, code: Builder, patch: Pointer, repeated: Index) -> None:
        """The last block of channels overlaps the one before, where their number does not divide."""
        pitch = self.patch.cell_pitch
        with code.loop(0, repeated) as channel, code.loop(channel, self.patch.size, pitch) as offset:
            (patch + offset).store(0)

    def contract(
        self, code: Builder, patch: Pointer, weights: Pointer, result: Pointer, first: Index, fetchers: list[Fetcher]
    ) -> None:
        """Take in one block of channels."""
        self.multiply.emit(code, patch, weights, result, first, fetchers)

    def complete(self, code: Builder, result: Pointer) -> None:
        """After the last block of channels."""
