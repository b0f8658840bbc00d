"""Max unpooling: zero a plane, then put each value where its index says."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64, U64, Type
from sash.jit.values import Index, constant, divide_up, minimum
from sash.kernels.schedule import Arguments, Schedule


@dataclass(frozen=True)
class Unpool(Schedule):
    """Values and indices are (outer, cells, inner), and the output is (outer, places, inner)."""

    element: Type  # an integer of the values' width: they are only moved
    index: Type
    outer: Index
    cells: Index
    places: Index
    inner: Index
    channels: Index  # of a task

    def tasks(self) -> Sequence[Index]:
        return self.outer, divide_up(self.inner, self.channels)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        values, indices, output = (array.of(self.element) for array in arguments.arrays[:3])
        indices = indices.of(self.index)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, block):
            first = block * self.channels
            channels = minimum(self.channels, self.inner - first)
            target = output + (plane * self.places * self.inner + first)
            for dense in code.cases(channels >= self.inner):
                with code.loop(0, 1 if dense else self.places) as place:
                    clear(code, target + place * self.inner, self.places * self.inner if dense else channels)
            with code.loop(0, self.cells) as cell, code.loop(0, channels) as channel:
                offset = (plane * self.cells + cell) * self.inner + first + channel
                index = (indices + offset).load().to(I64)
                with code.when(index.to(U64) < self.places):  # checked before the call, but the caller owns them
                    (target + (index * self.inner + channel)).store((values + offset).load())


def clear(code: Builder, start: Pointer, length: Index) -> None:
    lanes = code.target.vector_bytes // start.element.bytes
    steady = length // lanes * lanes
    with code.loop(0, steady, lanes) as offset:
        (start + offset).store(constant(code, start.element.by(lanes), 0))
    with code.loop(steady, length) as offset:
        (start + offset).store(0)
