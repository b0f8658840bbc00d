"""The chain rule for a power, cell by cell: out = gradient * point ** exponent. Norms need it on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.powers import power
from sash.jit.types import Type
from sash.jit.values import Index, divide_up, maximum, select
from sash.kernels.schedule import Arguments, Schedule, tile
from sash.kernels.storing import add_into


class Power(NamedTuple):
    exponent: float
    absolute: bool = False  # it is of the point's size, and takes the point's sign
    flat_at_zero: bool = False
    flat_at_nan: bool = False


@dataclass(frozen=True)
class Slope(Schedule):
    types: tuple[Type, Type, Type]  # of the gradient, the result and the points
    working: Type
    power: Power
    accumulate: bool
    lanes: int
    size: Index
    length: Index  # of a task

    def tasks(self) -> Sequence[Index]:
        return [divide_up(self.size, self.length)]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        gradients, results, points = (array.of(type) for array, type in zip(arguments.arrays, self.types, strict=False))
        exponent, absolute, flat_at_zero, flat_at_nan = self.power
        with code.loop(arguments.begin, arguments.end) as task:
            part = tile(task, self.length, self.size)
            for (chunk,) in code.sweep(self.length, self.lanes):
                at = part.start + chunk.start
                gradient, point = (
                    convert((array + at).load(self.lanes), self.working) for array in (gradients, points)
                )
                slope = power(abs(point) if absolute else point, exponent)
                result = gradient * (slope.intrinsic("copysign", point) if absolute else slope)
                result = select(point.equals(0.0), 0.0, result) if flat_at_zero else result
                result = convert(select(point.is_nan(), 0.0, result) if flat_at_nan else result, results.element)
                if self.accumulate:
                    add_into(code, results + at, result, maximum(part.start + chunk.fresh, part.fresh) - at)
                else:
                    (results + at).store(result)
