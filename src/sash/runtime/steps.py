"""What programs are made of: steps, and the operands that they read and write."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sash.runtime.layout import Layout


class Buffer:
    """Memory that lives for one run of a program, in its arena."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size


class Operand(NamedTuple):
    """An array that a step reads or writes: a view of a buffer, or of the program's argument with this number."""

    memory: Buffer | int
    layout: Layout
    offset: int = 0  # in bytes

    @staticmethod
    def temporary(layout: Layout) -> "Operand":
        """A new buffer, for a dense layout."""
        return Operand(Buffer(layout.size), layout)

    def viewed(self, layout: Layout) -> "Operand":
        return Operand(self.memory, layout, self.offset)

    def section(self, cells: Sequence[range]) -> "Operand":
        """A view of some consecutive cells along each axis."""
        _, dtype, pitches = self.layout
        skipped = sum(axis.start * pitch for axis, pitch in zip(cells, pitches, strict=True))
        layout = Layout(tuple(map(len, cells)), dtype, pitches)
        return Operand(self.memory, layout, self.offset + skipped * dtype.itemsize)


class Step(NamedTuple):
    """One kernel and its tasks, which may run in any order and on any thread."""

    function: int  # This is the address of a linked kernel, and keeps it alive.
    operands: Sequence[Operand]
    tasks: int
    scratch_bytes: int  # for each thread
    cycles: float  # One thread is expected to take so long for all the tasks.
    sizes: Sequence[int] = ()  # These words let one linked kernel serve inputs of many sizes.
    # A kernel may give up on its data, as a quick maximum does on a NaN. These steps then do its work again. They are
    # seldom needed, so they are planned and compiled only then.
    fallback: Callable[[], Sequence["Step"]] | None = None
