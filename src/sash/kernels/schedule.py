"""How a schedule becomes a kernel, so that a new size need not mean a new compile."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sash.jit.builder import Builder, Chunk
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import I64, POINTER, U8, Type
from sash.jit.values import Index, Value, as_value, minimum
from sash.problems import Array
from sash.runtime.dispatch import KERNEL_ARGUMENTS
from sash.runtime.memory import address


class Late(int):
    """A size that the kernel reads when it runs. Every other number in a schedule is compiled in."""


class Table(Late):
    """The address of rows of offsets, worked out when planning. It keeps them alive."""

    entries: Array

    def __new__(cls, entries: ArrayLike) -> "Table":
        array = np.ascontiguousarray(entries, np.int64)
        table = super().__new__(cls, address(array))
        table.entries = array
        return table


def table_start(code: Builder, table: Index, element: Type = I64) -> Pointer:
    return Pointer(code.emit(POINTER, f"inttoptr {as_value(code, table)} to ptr"), element)


def table_at(code: Builder, table: Index, row: Index, columns: int) -> list[Value]:
    entries = table_start(code, table) + row * columns
    return [(entries + column).load() for column in range(columns)]


class Arguments(NamedTuple):
    """What a kernel is called with. It does the tasks in [begin, end)."""

    begin: Value
    end: Value
    scratch: Pointer
    arrays: list[Pointer]


class Schedule(ABC):
    """Subclasses are frozen dataclasses. Late sizes may sit in tuples, and in nested dataclasses without slots."""

    @abstractmethod
    def tasks(self) -> Sequence[Index]:
        """The extents of the grid of tasks. Tasks may run in any order, on any thread."""

    def scratch_bytes(self) -> Index:
        """For each thread."""
        return 0

    @abstractmethod
    def emit(self, code: Builder, arguments: Arguments) -> None:
        """Write the kernel's body. Each `Late` in the schedule has become a value of generated code."""


def split(node: Any, sizes: list[int]) -> Hashable:
    """What a schedule, or a tuple or dataclass within it, compiles in. Its late sizes are appended to `sizes`."""
    fixed: list[Hashable] = [type(node)]
    for child in node if type(node) is tuple else vars(node).values():
        kind: Any = type(child)
        if kind is Late or kind is Table:
            sizes.append(child)
            child = ...
        elif _may_hold_sizes(kind):
            child = split(child, sizes)
        fixed.append(child)
    return tuple(fixed)


@functools.cache
def _may_hold_sizes(kind: type) -> bool:
    return kind is tuple or (hasattr(kind, "__dataclass_fields__") and "__slots__" not in vars(kind))


def _bind(node: Any, sizes: Iterator[Value]) -> Any:
    if isinstance(node, Late):
        return next(sizes)
    kind: Any = type(node)
    if not _may_hold_sizes(kind):
        return node
    if kind is tuple:
        return tuple(_bind(child, sizes) for child in node)
    return kind(**{name: _bind(child, sizes) for name, child in vars(node).items()})


def generate(schedule: Schedule, target: Target) -> str:
    """The source of a function named `kernel`."""
    code = Builder(target)
    with code.function("kernel", *KERNEL_ARGUMENTS, distinct=True) as (sizes, scratch, begin, end, *arrays):
        bound = _bind(schedule, ((Pointer(sizes, I64) + word).load() for word in count()))
        bound.emit(code, Arguments(begin, end, Pointer(scratch, U8), [Pointer(array, U8) for array in arrays]))
    return code.source()


def tile(number: Index, length: Index, total: Index) -> Chunk:
    """Tiles are all of one length: the last is moved back to end with the whole, and overlaps its neighbour."""
    return Chunk(minimum(number * length, total - length), number * length)
