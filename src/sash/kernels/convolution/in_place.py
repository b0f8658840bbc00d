"""The direct strategy without its copies. With channels last, a tile that no edge cuts is used where it lies."""

from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index, Value, select
from sash.kernels.convolution.direct import Direct
from sash.kernels.convolution.multiply import Tables
from sash.kernels.convolution.transfer import Finish
from sash.kernels.schedule import Arguments


@dataclass(frozen=True)
class InPlace(Direct):
    """The arrays are in the working type, blocks do not overlap, and panels are full. The sums start at the bias."""

    tables: tuple[Index, ...]  # of the multiplication, in the pitches of the arrays

    def emit(self, code: Builder, arguments: Arguments) -> None:
        image, weights, bias, output = (array.of(self.patch.working) for array in arguments.arrays)
        patch = arguments.scratch.of(self.patch.working)
        result = patch + self.patch.size
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (*tiles, group, filter):
            filters = self.blocks.filters(self.blocks.position(group, filter, 0))
            writes = self.result.is_inside(code, tiles) & (not self.accumulate)
            sums, writing = self._either(writes, self.result.start(output, tiles, filters.start), result)

            def start(offset: Index) -> Pointer:
                return bias + (filters.start + offset % self.result.cell_pitch)

            with code.loop(0, self.blocks.counts[2]) as channel:
                block = self.blocks.position(group, filter, channel)
                reads = self.patch.is_inside(code, tiles)
                source = self.patch.start(image, tiles, self.blocks.first_channel(block))
                with code.when(~reads):
                    self.patch.load(code, image, patch, tiles, self.blocks.first_channel(block))
                left, reading = self._either(reads, source, patch)
                first, fetchers = channel.equals(0), self._fetchers(code, arguments, tiles, group, filter, channel)
                self.multiply.emit(code, left, weights + block.packed, sums, first, fetchers, reading, writing, start)
            with code.when(~writes):
                self.result.store(code, result, output, tiles, filters, Finish(None, self.accumulate))

    def _either(self, in_place: Value, array: Pointer, scratch: Pointer) -> tuple[Pointer, Tables]:
        tables = (select(in_place, *pair) for pair in zip(self.tables, self.multiply.tables, strict=True))
        return Pointer(select(in_place, array.address, scratch.address), array.element), Tables(*tables)
