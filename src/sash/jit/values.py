"""Values of generated code. Python's operators on them emit instructions.

Numbers and scalars widen to the other operand's type. The functions at the end also take plain integers and fold
them, so one formula serves sizes that are known when compiling and sizes that are not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, overload

from sash.jit.target import Target
from sash.jit.types import I32, I64, MASK, Type


class Emitter(Protocol):
    target: Target

    def emit(self, type: Type, instruction: str) -> "Value": ...
    def statement(self, instruction: str) -> None: ...
    def call(self, type: Type | None, name: str, *arguments: "Value") -> "Value": ...


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    code: Emitter
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a value of generated code has no truth yet: use `select` or `Builder.when`")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, other: "Operand") -> "Value":
        """The other operand, in this value's type and lanes."""
        if not isinstance(other, Value):
            return constant(self.code, self.type, other)
        if other.type.scalar != self.type.scalar and not other.lanes:
            other = other.to(self.type)
        return other.splat(self.lanes)

    def _pair(self, other: "Operand") -> tuple["Value", "Value"]:
        if isinstance(other, Value) and other.lanes > self.lanes:
            return other.like(self), other
        return self, self.like(other)

    def _binary(
        self, other: "Operand", signed: str, unsigned: str = "", real: str = "", neutral: int | None = None
    ) -> "Value":
        if self.type.is_integer and isinstance(other, int) and other == neutral:
            return self
        left, right = self._pair(other)
        opcode = {"float": real, "uint": unsigned or signed}.get(left.type.kind, signed)
        return self.code.emit(left.type, f"{opcode} {left}, {right.name}")

    def _compare(self, other: "Operand", relation: str) -> "Value":
        left, right = self._pair(other)
        if left.type.kind == "float":
            opcode = f"fcmp o{relation}"
        else:
            opcode = "icmp " + ("" if relation in ("eq", "ne") else "s" if left.type.kind == "int" else "u") + relation
        return self.code.emit(MASK.by(left.lanes), f"{opcode} {left}, {right.name}")

    # fmt: off
    def __add__(self, other: "Operand") -> "Value": return self._binary(other, "add", real="fadd", neutral=0)
    def __sub__(self, other: "Operand") -> "Value": return self._binary(other, "sub", real="fsub", neutral=0)
    def __mul__(self, other: "Operand") -> "Value": return self._binary(other, "mul", real="fmul", neutral=1)
    def __truediv__(self, other: "Operand") -> "Value": return self._binary(other, "sdiv", "udiv", "fdiv")
    def __and__(self, other: "Operand") -> "Value": return self._binary(other, "and")
    def __or__(self, other: "Operand") -> "Value": return self._binary(other, "or")
    def __xor__(self, other: "Operand") -> "Value": return self._binary(other, "xor")
    def __lshift__(self, other: "Operand") -> "Value": return self._binary(other, "shl")
    def __rshift__(self, other: "Operand") -> "Value": return self._binary(other, "ashr", "lshr")
    def __lt__(self, other: "Operand") -> "Value": return self._compare(other, "lt")
    def __le__(self, other: "Operand") -> "Value": return self._compare(other, "le")
    def __gt__(self, other: "Operand") -> "Value": return self._compare(other, "gt")
    def __ge__(self, other: "Operand") -> "Value": return self._compare(other, "ge")
    def equals(self, other: "Operand") -> "Value": return self._compare(other, "eq")
    def __invert__(self) -> "Value": return self ^ -1
    def __neg__(self) -> "Value": return self * -1
    def __rsub__(self, other: float) -> "Value": return self.like(other) - self
    def __rtruediv__(self, other: float) -> "Value": return self.like(other) / self
    def __rfloordiv__(self, other: int) -> "Value": return self.like(other) // self
    def __rmod__(self, other: int) -> "Value": return self.like(other) % self
    # fmt: on
    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __floordiv__(self, other: "Operand") -> "Value":
        """Both operands must be at least 0, as for `%`."""
        return self._binary(other, "udiv", neutral=1)

    def __mod__(self, other: "Operand") -> "Value":
        return self._binary(other, "urem")

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.type.kind == "float" else select(self < 0, -self, self)

    def intrinsic(self, name: str, *others: "Operand") -> "Value":
        return self.code.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *map(self.like, others))

    def unordered(self, other: "Value") -> "Value":
        """Where either is NaN."""
        return self.code.emit(MASK.by(self.lanes), f"fcmp uno {self}, {other.name}")

    def is_nan(self) -> "Value":
        return self.unordered(self)

    def any(self) -> "Value":
        return self.code.call(MASK, f"llvm.vector.reduce.or.{self.type.suffix}", self)

    def bits_as(self, type: Type) -> "Value":
        """The same bits as another element type."""
        lanes = self.lanes * self.type.bits // type.bits
        return self.code.emit(type.by(lanes), f"bitcast {self} to {type.by(lanes)}")

    def to(self, element: Type) -> "Value":
        """Convert between integers and floats of 32 or 64 bits. `sash.jit.convert` knows the narrow floats too."""
        source, result = self.type, element.by(self.lanes)
        if source.is_integer != result.is_integer:
            sign = "s" if "int" in (source.kind, result.kind) else "u"
            opcode = f"{sign}itofp" if source.is_integer else f"fpto{sign}i"
        elif source.bits == result.bits:
            return Value(self.code, result, self.name)
        elif source.is_integer:
            opcode = "trunc" if source.bits > result.bits else "sext" if source.kind == "int" else "zext"
        else:
            opcode = "fptrunc" if source.bits > result.bits else "fpext"
        return self.code.emit(result, f"{opcode} {self} to {result}")

    def splat(self, lanes: int) -> "Value":
        if self.lanes or not lanes:
            return self
        single = self.code.emit(self.type.by(1), f"insertelement {self.type.by(1)} poison, {self}, i32 0")
        return single.shuffle([0] * lanes)

    def lane(self, index: int) -> "Value":
        return self.code.emit(self.type.scalar, f"extractelement {self}, i32 {index}")

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """Pick lanes of this vector followed by the other."""
        picks = vector(self.code, I32, lanes)
        other = self if other is None else other
        return self.code.emit(self.type.by(len(lanes)), f"shufflevector {self}, {other}, {picks}")


Operand = Value | float
Index = Value | int


def constant(code: Emitter, type: Type, number: float) -> Value:
    literal = type.literal(number)
    return Value(code, type, f"splat ({type.scalar} {literal})" if type.lanes else literal)


def vector(code: Emitter, element: Type, numbers: Sequence[float]) -> Value:
    elements = ", ".join(f"{element.scalar} {element.literal(number)}" for number in numbers)
    return Value(code, element.by(len(numbers)), f"<{elements}>")


def as_value(code: Emitter, number: Operand, type: Type = I64) -> Value:
    """A number or a scalar in the given type, spread over its lanes."""
    return number.to(type).splat(type.lanes) if isinstance(number, Value) else constant(code, type, number)


def pick(vectors: Sequence[Value], lanes: Sequence[int]) -> Value:
    """Pick lanes of several vectors of one type, laid end to end."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return vectors[0].shuffle(lanes)


@overload
def select(condition: Value, chosen: Operand, other: Operand) -> Value: ...
@overload
def select(condition: Value | int, chosen: Value, other: Value) -> Value: ...
@overload
def select(condition: Value | int, chosen: Index, other: Index) -> Index: ...
def select(condition: Value | int, chosen: Operand, other: Operand) -> Operand:
    if not isinstance(condition, Value):
        return chosen if condition else other
    values = [value for value in (chosen, other) if isinstance(value, Value)]
    model = max(values, key=lambda value: value.lanes) if values else constant(condition.code, I64, 0)
    type = model.type.by(max(model.lanes, condition.lanes))
    chosen, other = as_value(condition.code, chosen, type), as_value(condition.code, other, type)
    return condition.code.emit(type, f"select {condition}, {chosen}, {other}")


@overload
def maximum(a: Value, b: Operand) -> Value: ...
@overload
def maximum(a: Index, b: Index) -> Index: ...
def maximum(a: Index, b: Operand) -> Operand:
    """Gives b if either is NaN, which is one instruction on x86."""
    larger = a > b
    return select(larger, a, b) if isinstance(larger, Value) else a if larger else b


@overload
def minimum(a: Value, b: Operand) -> Value: ...
@overload
def minimum(a: Index, b: Index) -> Index: ...
def minimum(a: Index, b: Operand) -> Operand:
    smaller = a < b
    return select(smaller, a, b) if isinstance(smaller, Value) else a if smaller else b


def clamp(value: Index, low: Index, high: Index) -> Index:
    return minimum(maximum(value, low), high)


@overload
def divide_up(dividend: int, divisor: int) -> int: ...
@overload
def divide_up(dividend: Index, divisor: Index) -> Index: ...
def divide_up(dividend: Index, divisor: Index) -> Index:
    """Round up; 0 for a negative dividend."""
    return (maximum(dividend, 0) + (divisor - 1)) // divisor
