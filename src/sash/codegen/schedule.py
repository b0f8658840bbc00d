"""Schedules: frozen dataclasses of numbers that write their own code.

A `Kernel` is what a step runs. A `Routine` is a function that kernels call through a pointer, so that many of them
share it and it is compiled once. Linking either loads its code, and lays its run-time parameters out beside it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from math import prod
from typing import Any, ClassVar, NamedTuple

from sash.codegen.parameters import Address, bind, split
from sash.codegen.records import Records, on_stack, table
from sash.jit.binding import lock
from sash.jit.builder import Builder, Chunk
from sash.jit.compiler import Library
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import I64, POINTER, U8
from sash.jit.values import Index, Value, minimum
from sash.runtime.dispatch import KERNEL_ARGUMENTS
from sash.runtime.steps import Operand, Step

MOST_LOADED = 512
_loaded: dict[Hashable, Library] = {}


class Routine(ABC):
    """A function that returns an integer, which is 0 unless it leaves early."""

    Call: ClassVar[type[tuple[Any, ...]]]  # This is the record of its arguments.

    @abstractmethod
    def emit(self, code: Builder, call: Any) -> None:
        """Write the function's body. Each run-time parameter has become a value of generated code."""


class Arguments(NamedTuple):
    """What a kernel is called with. It does the tasks in [begin, end)."""

    begin: Value
    end: Value
    scratch: Pointer
    operands: Mapping[str, Pointer]
    sizes: Pointer  # The step's own words lie here.


class Kernel(ABC):
    @abstractmethod
    def emit(self, code: Builder, arguments: Arguments) -> None:
        """Write the kernel's body. Each run-time parameter has become a value of generated code."""


class Schedule(Kernel):
    """A kernel that holds all its sizes, so that it makes a step by itself."""

    @abstractmethod
    def tasks(self) -> Sequence[Index]:
        """The extents of the grid of tasks."""

    def scratch_bytes(self) -> Index:
        """The scratch that each thread needs."""
        return 0

    def step(self, operands: Mapping[str, Operand], target: Target, cycles: float | None = None) -> Step:
        """By default the step is taken to cost as much as moving its operands."""
        if cycles is None:
            cycles = sum([operand.layout.size for operand in operands.values()]) / target.l2_bytes_a_cycle
        tasks, scratch_bytes = prod(map(known, self.tasks())), known(self.scratch_bytes())
        return Step(link(self, target, tuple(operands)), tuple(operands.values()), tasks, scratch_bytes, cycles)


def known(size: Index) -> int:
    """A schedule's sizes are plain numbers until it writes its code."""
    assert isinstance(size, int)
    return int(size)


def link(schedule: Kernel | Routine, target: Target, operands: tuple[str, ...] = ()) -> Address:
    """Give the address of the function's words: the address of its code, and then its run-time parameters.

    Schedules that differ only in those parameters share their code. A kernel takes the names of its operands.
    """
    parameters: list[int] = []
    fixed = split(schedule, parameters), operands
    key = target.instruction_set, fixed
    with lock:  # Threads that want the same code compile it once.
        if (library := _loaded.get(key)) is None:
            library = _loaded[key] = Library(repr(fixed), lambda: generate(schedule, target, operands), target, "entry")
            if len(_loaded) > MOST_LOADED:  # A program keeps its own code alive.
                del _loaded[next(iter(_loaded))]
    words = table(library.addresses + parameters)
    words.owners += (library,)
    return words


def generate(schedule: Kernel | Routine, target: Target, operands: tuple[str, ...] = ()) -> str:
    """The LLVM IR of a function named `entry`."""
    code = Builder(target)

    def bound(parameters: Value) -> Any:
        return bind(schedule, ((Pointer(parameters, I64) + word).load() for word in count()))

    if isinstance(schedule, Routine):
        with code.function("entry", POINTER, POINTER) as (parameters, call):
            bound(parameters).emit(code, Records(code, schedule.Call, Pointer(call, I64))[0])
        return code.source()

    # Only a function's arguments can be declared never to alias, so `entry` looks the operands up and `body` works.
    types = I64, I64, *[POINTER] * (3 + len(operands))
    with code.function("body", *types, distinct=True) as (begin, end, parameters, sizes, scratch, *addresses):
        pointers = {name: Pointer(address, U8) for name, address in zip(operands, addresses, strict=True)}
        bound(parameters).emit(code, Arguments(begin, end, Pointer(scratch, U8), pointers, Pointer(sizes, I64)))
    with code.function("entry", *KERNEL_ARGUMENTS) as (parameters, arguments, operand_table, scratch, begin, end):
        words, addresses = Pointer(arguments, I64), []
        for _ in operands:
            slot, offset, words = words.load(), (words + 1).load(), words + 2
            addresses.append(code.pointer((Pointer(operand_table, I64) + slot).load() + offset).address)
        code.leave(code.call(I64, "body", begin, end, parameters, words.address, scratch, *addresses))
    return code.source()


def call(code: Builder, routine: Index, arguments: tuple[Any, ...]) -> Value:
    """Call a linked routine with its record of arguments."""
    words = code.pointer(routine, POINTER)
    return code.call(I64, words.load(), (words + 1).address, on_stack(code, arguments).address)


def tile(number: Index, length: Index, total: Index) -> Chunk:
    """One of several tiles of equal length. The last is moved back to end with the whole, and overlaps another."""
    return Chunk(minimum(number * length, total - length), number * length)
