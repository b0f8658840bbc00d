"""Writes LLVM functions. In a generator, `with` is control flow at run time and a plain `for` is unrolled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import I32, I64, POINTER, U8, U32, Type
from sash.jit.values import Index, Operand, Value, as_value, clamp, constant, minimum, select, vector


@dataclass(frozen=True, slots=True)
class Variable:
    """A stack slot, which LLVM turns into a register."""

    slot: Value
    type: Type

    def get(self) -> Value:
        return self.slot.code.emit(self.type, f"load {self.type}, {self.slot}")

    def set(self, value: Operand) -> None:
        self.slot.code.statement(f"store {as_value(self.slot.code, value, self.type)}, {self.slot}")


class Chunk(NamedTuple):
    """One vector of a sweep. The last is moved back to end with the row, and then `start` is less than `fresh`."""

    start: Index
    fresh: Index  # the first element that no earlier chunk covered


class Builder:
    """One module. Instructions go to the function that is open."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._functions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._slots: list[str] = []
        self._body: list[str] = []
        self._names = 0

    def source(self) -> str:
        # Without "no-builtins" LLVM turns loops into calls of memset, which the linker would have to find.
        return "\n".join([*self._declarations.values(), *self._functions, 'attributes #0 = { nounwind "no-builtins" }'])

    @contextmanager
    def function(self, name: str, *types: Type, distinct: bool = False) -> Iterator[list[Value]]:
        """A function that returns an int64, 0 unless it leaves early. `distinct`: its pointers never alias."""
        arguments = [Value(self, type, f"%{self._name()}") for type in types]
        self._slots, self._body = [], []
        yield arguments
        listed = ", ".join(f"{a.type}{' noalias' * (distinct and a.type == POINTER)} {a.name}" for a in arguments)
        self._functions += [f"define i64 @{name}({listed}) #0 {{", *self._slots, *self._body, "ret i64 0", "}"]
        self._declarations[name] = ""

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def statement(self, instruction: str) -> None:
        self._body.append(instruction)

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%{self._name()}"
        self._body.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def call(self, type: Type | None, name: "str | Value", *arguments: Value) -> Value:
        """Call an intrinsic, a function of this module or a pointer. With no type, the result is a dummy."""
        if isinstance(name, str):
            types = ", ".join(str(argument.type) for argument in arguments)
            self._declarations.setdefault(name, f"declare {type or 'void'} @{name}({types})")
        callee = f"@{name}" if isinstance(name, str) else name.name
        instruction = f"call {type or 'void'} {callee}({', '.join(map(str, arguments))})"
        if type is not None:
            return self.emit(type, instruction)
        self.statement(instruction)
        return constant(self, I64, 0)

    def leave(self, status: Index = 0) -> None:
        self.statement(f"ret {as_value(self, status)}")
        self.statement(f"{self._name()}:")

    def pause(self) -> None:
        """Tell the CPU that this is a spin loop."""
        if self.target.is_x86:
            self.call(None, "llvm.x86.sse2.pause")
        elif self.target.is_arm:
            self.call(None, "llvm.aarch64.hint", constant(self, I32, 1))

    def fence(self) -> None:
        """Make streamed stores visible to other threads."""
        self.statement("fence seq_cst")

    def iota(self, lanes: int, element: Type = I32) -> Value:
        return vector(self, element, range(lanes))

    def between(self, lanes: Value, low: Index, high: Index) -> Value:
        """Which of the lane numbers lie in [low, high). The bounds may be far outside 32 bits."""
        low = clamp(low, 0, lanes.lanes)
        high = clamp(high, low, lanes.lanes)
        return (lanes - low).to(U32) < as_value(self, high - low, U32)

    def variable(self, initial: Index) -> Variable:
        value = initial if isinstance(initial, Value) else as_value(self, initial)
        slot = Value(self, POINTER, f"%{self._name()}")
        self._slots.append(f"{slot.name} = alloca {value.type}")
        variable = Variable(slot, value.type)
        variable.set(value)
        return variable

    def stack(self, words: int) -> Pointer:
        """Words on the stack. Keep them few: on Windows, a frame larger than a page needs a library call."""
        slot = Value(self, POINTER, f"%{self._name()}")
        self._slots.append(f"{slot.name} = alloca [{words} x i64]")
        return Pointer(slot, I64)

    def pointer(self, address: Index, element: Type = U8) -> Pointer:
        return Pointer(self.emit(POINTER, f"inttoptr {as_value(self, address)} to ptr"), element)

    def _branch(self, condition: Index, chosen: str, other: str) -> None:
        test = condition.name if isinstance(condition, Value) else int(condition)
        self._body += [f"br i1 {test}, label %{chosen}, label %{other}", f"{chosen}:"]

    @contextmanager
    def when(self, condition: Index) -> Iterator[None]:
        then, after = self._name(), self._name()
        self._branch(condition, then, after)
        yield
        self._body += [f"br label %{after}", f"{after}:"]

    def cases(self, condition: Index) -> Iterator[bool]:
        """Both sides of a branch, as `for holds in code.cases(test)`; only one if the test is a constant."""
        if not isinstance(condition, Value):
            yield bool(condition)
            return
        then, otherwise, after = self._name(), self._name(), self._name()
        self._branch(condition, then, otherwise)
        yield True
        self._body += [f"br label %{after}", f"{otherwise}:"]
        yield False
        self._body += [f"br label %{after}", f"{after}:"]

    def either(self, condition: Index, compute: Callable[[bool], Sequence[Index]]) -> Sequence[Index]:
        """The values that `compute` gives on the side of a branch that is taken. Equal constants stay constants."""
        if not isinstance(condition, Value):
            return compute(bool(condition))
        sides, variables = [], list[Variable]()
        for holds in self.cases(condition):
            sides.append(compute(holds))
            for variable, value in zip(variables, sides[-1], strict=False):
                variable.set(value)
            variables = variables or [*map(self.variable, sides[-1])]
        triples = zip(*sides, variables, strict=True)
        return [a if isinstance(a, int) and a == b else variable.get() for a, b, variable in triples]

    @contextmanager
    def loop(self, start: Index, stop: Index | Variable, step: Index = 1) -> Iterator[Value]:
        """A variable `stop` is read again on every turn."""
        counter = self.variable(start)
        head, body, after = self._name(), self._name(), self._name()
        self._body += [f"br label %{head}", f"{head}:"]
        index = counter.get()
        self._branch(index < (stop.get() if isinstance(stop, Variable) else stop), body, after)
        yield index
        counter.set(self.emit(I64, f"add nsw {index}, {as_value(self, step).name}"))
        self._body += [f"br label %{head}", f"{after}:"]

    def each(self, start: Index, stop: Index) -> Iterator[Index]:
        """A range that is unrolled if it is constant and short, and is a loop otherwise."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= 8:
            yield from range(start, stop)
        else:
            with self.loop(start, stop) as index:
                yield index

    @contextmanager
    def grid(self, begin: Value, end: Value, extents: Sequence[Index]) -> Iterator[list[Index]]:
        """Loop over a range of a row-major grid. Only the first position costs divisions."""
        moving = [axis for axis, extent in enumerate(extents) if not isinstance(extent, int) or extent != 1]
        counters, rest = {}, begin
        for axis in reversed(moving):
            counters[axis] = self.variable(rest % extents[axis] if axis != moving[0] else rest)
            rest = rest // extents[axis]
        with self.loop(begin, end):
            yield [counters[axis].get() if axis in counters else 0 for axis in range(len(extents))]
            carry: Index = 1
            for axis, counter in counters.items():
                moved = counter.get() + carry
                counter.set(select(moved < extents[axis], moved, 0))
                carry = (moved >= extents[axis]).to(I64)

    def sweep(self, length: Index, lanes: int, unroll: int = 1, tail: int = 1) -> Iterator[list[Chunk]]:
        """Cover [0, length) with whole vectors, `unroll` at a time; `length` is at least `lanes`.

        The caller's body is emitted for a steady loop, and again for the rest, which goes `tail` vectors at a time
        if the length is not a constant.
        """

        def chunks(base: Index, count: int) -> list[Chunk]:
            return [Chunk(start, start) for start in (base + index * lanes for index in range(count))]

        def moved_back(base: Index, count: int) -> list[Chunk]:
            return [Chunk(minimum(start, length - lanes), start) for start, _ in chunks(base, count)]

        block = lanes * unroll
        steady = length // block * block
        if isinstance(length, int) and length <= block:
            yield moved_back(0, -(-length // lanes))
            return
        with self.loop(0, steady, block) as base:
            yield chunks(base, unroll)
        if isinstance(length, Value):
            with self.loop(steady, length, lanes * tail) as base:
                yield moved_back(base, tail)
        elif length % block:
            yield moved_back(steady, -(-(length % block) // lanes))
