"""How a schedule becomes a kernel, so that a new size need not mean a new compile."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import is_dataclass
from itertools import count
from typing import Any, NamedTuple

from sash.jit.builder import Builder, Chunk
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import I64, U8
from sash.jit.values import Index, Value, minimum
from sash.runtime.dispatch import KERNEL_ARGUMENTS


class Late(int):
    """A size that the kernel reads when it runs. Every other number in a schedule is compiled in."""


class Arguments(NamedTuple):
    """What a kernel is called with. It does the tasks in [begin, end)."""

    begin: Value
    end: Value
    scratch: Pointer
    arrays: list[Pointer]


class Schedule(ABC):
    """Subclasses are frozen dataclasses."""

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
    """What a schedule compiles in. Its late sizes are appended to `sizes`."""
    kind = type(node)
    if kind is Late:
        sizes.append(node)
        return ...
    if kind is tuple:
        return tuple([split(child, sizes) for child in node])
    if hasattr(kind, "__dataclass_fields__"):
        return kind, *[split(getattr(node, name), sizes) for name in kind.__dataclass_fields__]
    return node  # type: ignore[no-any-return]


def _bind(node: Any, sizes: Iterator[Value]) -> Any:
    if type(node) is Late:
        return next(sizes)
    if type(node) is tuple:
        return tuple(_bind(child, sizes) for child in node)
    if is_dataclass(node):
        return type(node)(**{name: _bind(getattr(node, name), sizes) for name in node.__dataclass_fields__})  # type: ignore[operator]
    return node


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
