"""Convolution tile by tile, from a patch in scratch. Other tables make it the transposed one."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index
from sash.kernels.convolution.blocks import Blocks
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
                self.contract(code, patch, weights + block.packed, result, channel.equals(0))
            self.complete(code, result)
            filters = self.blocks.filters(self.blocks.position(group, filter, 0))
            self.result.store(code, result, output, tiles, filters, Finish(bias, self.accumulate))

    def _drop_repeated(self, code: Builder, patch: Pointer, repeated: Index) -> None:
        """The last block of channels overlaps the one before, where their number does not divide."""
        pitch = self.patch.cell_pitch
        with code.loop(0, repeated) as channel, code.loop(channel, self.patch.size, pitch) as offset:
            (patch + offset).store(0)

    def contract(self, code: Builder, patch: Pointer, weights: Pointer, result: Pointer, first: Index) -> None:
        """Take in one block of channels."""
        self.multiply.emit(code, patch, weights, result, first)

    def complete(self, code: Builder, result: Pointer) -> None:
        """After the last block of channels."""
