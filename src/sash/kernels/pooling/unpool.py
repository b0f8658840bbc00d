"""Max unpooling: zero a plane, then put each value where its index says."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64, U64, Type
from sash.jit.values import Index, Value, constant, divide_up, minimum, select
from sash.kernels.schedule import Arguments, Schedule
from sash.kernels.storing import add_into


@dataclass(frozen=True)
class Unpool(Schedule):
    """Values and indices are (outer, cells, inner), and the output is (outer, places, inner)."""

    element: Type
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
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, block):
            channels, base = self._block(plane, block)
            for dense in code.cases(channels >= self.inner):
                for place in code.each(0, 1 if dense else self.places):
                    clear(code, output + (base + place * self.inner), self.places * self.inner if dense else channels)
            with self._each_value(code, indices, plane, block) as (offset, place, inside), code.when(inside):
                (output + place).store((values + offset).load())

    def _block(self, plane: Index, block: Index) -> tuple[Index, Index]:
        """Its number of channels, and where it starts in the output."""
        first = block * self.channels
        return minimum(self.channels, self.inner - first), plane * self.places * self.inner + first

    @contextmanager
    def _each_value(
        self, code: Builder, indices: Pointer, plane: Index, block: Index
    ) -> Iterator[tuple[Index, Index, Value]]:
        """Loop over values: the offset of each, that of the place its index names, and if there is one."""
        channels, base = self._block(plane, block)
        with code.loop(0, self.cells) as cell, code.loop(0, channels) as channel:
            offset = (plane * self.cells + cell) * self.inner + block * self.channels + channel
            index = (indices.of(self.index) + offset).load().to(I64)
            yield offset, base + index * self.inner + channel, index.to(U64) < self.places


@dataclass(frozen=True)
class UnpoolGradient(Unpool):
    """Each value's gradient is read from where its index says. The first array is written, and the last read."""

    accumulate: bool

    def emit(self, code: Builder, arguments: Arguments) -> None:
        results, indices, gradients = (array.of(self.element) for array in arguments.arrays[:3])
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, block):
            with self._each_value(code, indices, plane, block) as (offset, place, inside):
                gradient = select(inside, (gradients + select(inside, place, 0)).load(1), 0)
                if self.accumulate:
                    add_into(code, results + offset, gradient, 0)
                else:
                    (results + offset).store(gradient)


def clear(code: Builder, start: Pointer, length: Index) -> None:
    lanes = code.target.vector_bytes // start.element.bytes
    steady = length // lanes * lanes
    with code.loop(0, steady, lanes) as offset:
        (start + offset).store(constant(code, start.element.by(lanes), 0))
    with code.loop(steady, length) as offset:
        (start + offset).store(0)
