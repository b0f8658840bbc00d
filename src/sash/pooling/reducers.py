"""Reductions as small policies (empty, lift, combine, finish) that every strategy's loops share.

`combine` is associative and commutative, with or without indices, so a strategy may visit cells in any order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from sash.geometry.policies import Total
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.powers import power
from sash.jit.types import U8, U16, Type
from sash.jit.values import Index, Value, as_value, constant, maximum, minimum, select

State = tuple[Value, ...]  # a vector of partial results, in parts whose elements are all of one width


@dataclass(frozen=True)
class Reducer(ABC):
    source: Type
    working: Type
    result: Type

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.working,)

    @property
    def outputs(self) -> tuple[Type, ...]:
        return (self.result,)

    @property
    def idempotent(self) -> bool:
        """Whether a cell may be combined twice."""
        return False

    @property
    def is_cheap(self) -> bool:
        """Whether lifting and finishing take so few instructions that unrolling them pays."""
        return True

    @property
    def watches_nan(self) -> bool:
        """Whether it is right only where there is no NaN, so that the kernel must look out for one."""
        return False

    @property
    def count_type(self) -> Type | None:
        """The type in which `finish` wants the number of counted taps, if it does."""
        return None

    @property
    def key_type(self) -> Type | None:
        """The type of keys and origins, if it tracks them."""
        return None

    @abstractmethod
    def empty(self, code: Builder, lanes: int, key: Index | None = None) -> State:
        """The state of no cells. Before combining in order, give it the key of the first cell to come."""

    @abstractmethod
    def lift(self, cells: Value, key: Index) -> State:
        """The state of one cell in each lane, from values of the working type."""

    @abstractmethod
    def combine(self, first: State, second: State, *, in_order: bool = False) -> State:
        """`in_order` promises that every key in `second` comes after every key in `first`."""

    def shifted(self, state: State, key: Index) -> State:
        """The same state, with its keys counted from `key` earlier."""
        return state

    @abstractmethod
    def finish(self, state: State, count: Index, origin: Index) -> tuple[Value, ...]:
        """One vector for each output. `origin` is the index of the window's first tap."""


@dataclass(frozen=True)
class ExtremumReducer(Reducer):
    """A maximum or a minimum."""

    largest: bool
    absolute: bool
    start: str  # the value of an empty window, as text because a NaN would not compare equal
    # absent: integers. watch: assume none. floor: turn it, and all below `start`, into `start`.
    nan: Literal["absent", "watch", "propagate", "skip", "floor"]

    @property
    def idempotent(self) -> bool:
        return True

    @property
    def watches_nan(self) -> bool:
        return self.nan == "watch"

    @property
    def _start(self) -> float:
        return int(self.start) if self.working.is_integer else float(self.start)

    def _better(self, a: Value, b: Value) -> Value:
        return a > b if self.largest else a < b

    def empty(self, code: Builder, lanes: int, key: Index | None = None) -> State:
        return (constant(code, self.working.by(lanes), self._start),)

    def lift(self, cells: Value, key: Index) -> State:
        cells = abs(cells) if self.absolute else cells
        return (maximum(cells, self._start) if self.nan == "floor" else cells,)

    def combine(self, first: State, second: State, *, in_order: bool = False) -> State:
        (a,), (b,) = first, second
        if self.nan in ("watch", "propagate") and a.code.target.is_arm:  # one instruction there, NaN and all
            return (a.intrinsic("maximum" if self.largest else "minimum", b),)
        best = (maximum if self.largest else minimum)(a, b)
        if self.nan == "propagate":
            return (select(a.is_nan(), a, best),)
        return (select(b.is_nan(), a, best) if self.nan == "skip" else best,)

    def finish(self, state: State, count: Index, origin: Index) -> tuple[Value, ...]:
        return (convert(state[0], self.result),)


@dataclass(frozen=True)
class HalfExtremumReducer(ExtremumReducer):
    """Of 16-bit floats, as integers in the same order: twice the lanes, and nothing to convert.

    The NaNs beyond the losing infinity are rotated round to the winning end, so that any NaN wins.
    """

    nans: int  # bit patterns of each sign

    def lift(self, cells: Value, key: Index) -> State:
        return (_reflected(cells) - (self.nans if self.largest else -self.nans),)

    def finish(self, state: State, count: Index, origin: Index) -> tuple[Value, ...]:
        return (_reflected(state[0] + (self.nans if self.largest else -self.nans)),)


def _reflected(bits: Value) -> Value:
    """Between sign and magnitude, and two's complement."""
    return bits ^ (bits >> 15 & 0x7FFF)


@dataclass(frozen=True)
class IndexedExtremumReducer(ExtremumReducer):
    """Carries the winner's key beside its value. The second output is origin + key, or -1 with no winner."""

    index: Type

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.working, Type("int", self.working.bits)

    @property
    def outputs(self) -> tuple[Type, ...]:
        return self.result, self.index

    @property
    def key_type(self) -> Type:
        return self.parts[1]

    @property
    def _no_key(self) -> int:
        """Keys stay within half of this either way, which leaves room to shift it."""
        return 1 << self.working.bits - 2

    def empty(self, code: Builder, lanes: int, key: Index | None = None) -> State:
        return *super().empty(code, lanes), as_value(
            code, self._no_key if key is None else key, self.parts[1].by(lanes)
        )

    def lift(self, cells: Value, key: Index) -> State:
        return *super().lift(cells, key), as_value(cells.code, key, self.parts[1].by(cells.lanes))

    def combine(self, first: State, second: State, *, in_order: bool = False) -> State:
        (a, a_key), (b, b_key) = first, second
        better = self._better(b, a)
        wins = better if in_order else better | (b.equals(a) & (b_key < a_key))
        if self.nan == "propagate":
            wins = wins | (b.is_nan() if in_order else b.is_nan() & (~a.is_nan() | (b_key > a_key)))
        elif self.nan == "skip":
            wins = wins | (a.is_nan() & ~b.is_nan())
        return select(wins, b, a), select(wins, b_key, a_key)

    def shifted(self, state: State, key: Index) -> State:
        return state[0], state[1] + key

    def finish(self, state: State, count: Index, origin: Index) -> tuple[Value, ...]:
        value, key = state
        lost = key > self._no_key // 2
        if self.nan in ("skip", "floor"):
            lost = lost | (value.is_nan() if self.nan == "skip" else value.equals(self._start))
        return convert(value, self.result), select(lost, -1, key + origin).to(self.index)


@dataclass(frozen=True)
class SumReducer(Reducer):
    """A sum, an average or a norm. To skip NaN, an average also carries how many it skipped."""

    finishing: Type  # the type of the division and the root
    policy: Total

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.working,) * (2 if self._skips and self.policy.counted else 1)

    @property
    def is_cheap(self) -> bool:
        return self.policy.power in (1, 2)

    @property
    def _skips(self) -> bool:
        return self.policy.skip_nan and not self.working.is_integer

    @property
    def count_type(self) -> Type | None:
        return self.finishing if self.policy.counted else None

    def empty(self, code: Builder, lanes: int, key: Index | None = None) -> State:
        return tuple(constant(code, part.by(lanes), 0) for part in self.parts)

    def lift(self, cells: Value, key: Index) -> State:
        terms = abs(cells) if self.policy.absolute and self.policy.power % 2 else cells
        terms = terms if self.policy.power == 1 else power(terms, self.policy.power)
        if not self._skips:
            return (terms,)
        missing = cells.is_nan()
        return (select(missing, 0.0, terms), select(missing, cells.like(1.0), 0.0))[: len(self.parts)]

    def combine(self, first: State, second: State, *, in_order: bool = False) -> State:
        return tuple(a + b for a, b in zip(first, second, strict=True))

    def _divides_whole_numbers(self, count: int) -> bool:
        """Whether it is a rounded average of bytes, which in 16 bits takes only multiplications and shifts."""
        plain = self.policy.counted is not None and self.policy.divisor == 1 and not self.policy.truncate
        return plain and self.source == self.result == U8 and self.working == U16 and 1 <= count <= 256

    def finish(self, state: State, count: Index, origin: Index) -> tuple[Value, ...]:
        if isinstance(count, int) and self._divides_whole_numbers(count):
            (total,) = state
            tie_breaker = 0 if count % 2 else total // count & 1
            return (((total + tie_breaker + (count - 1) // 2) // count).to(self.result),)
        policy, total = self.policy, state[0].to(self.finishing)
        if policy.counted:
            divisor = total.like(count) - state[1].to(self.finishing) if len(state) > 1 else total.like(count)
            divisor = maximum(divisor, 1) if policy.empty_is_zero else divisor
            total = total / (divisor * policy.divisor)  # a reciprocal would change one result in nine
        elif policy.divisor != 1:
            total = total / policy.divisor
        if policy.power != 1:
            root = power(abs(total) if policy.signed_root else total, 1 / policy.power)
            total = root.intrinsic("copysign", total) if policy.signed_root else root
        return (convert(total, self.result),)
