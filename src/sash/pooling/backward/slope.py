"""The chain rule, cell by cell: destination = gradient * point ** exponent. Norms need it around their sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from sash.codegen.epilogue import TypedEpilogue
from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule, tile
from sash.codegen.sizes import balanced, power_of_two_below
from sash.epilogue import PLAIN, Epilogue
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.powers import power
from sash.jit.target import Target
from sash.jit.types import Type
from sash.jit.values import Index, Value, divide_up, maximum, select
from sash.pooling.tuning import task_bytes
from sash.problems import arithmetic_dtype
from sash.runtime.steps import Operand, Step


class Power(NamedTuple):
    exponent: float
    absolute: bool = False  # The power is of the point's size, and takes the point's sign.
    flat_at_zero: bool = False
    flat_at_nan: bool = False
    complements: bool = False  # The point is 1 less what is stored.

    def __call__(self, gradient: Value, point: Value) -> Value:
        point = 1.0 - point if self.complements else point
        slope = power(abs(point) if self.absolute else point, self.exponent)
        result = gradient * (slope.intrinsic("copysign", point) if self.absolute else slope)
        result = select(point.equals(0.0), 0.0, result) if self.flat_at_zero else result
        return select(point.is_nan(), 0.0, result) if self.flat_at_nan else result


@dataclass(frozen=True, slots=True)
class IsNan:
    """Marks the cells that an average skips, so that another pooling can count them."""

    def __call__(self, cells: Value) -> Value:
        return select(cells.is_nan(), cells.like(1.0), 0.0)


@dataclass(frozen=True)
class Elementwise(Schedule):
    """Applies a function to dense operands of one shape and order."""

    function: Power | IsNan
    inputs: tuple[tuple[str, Type], ...]
    working: Type
    epilogue: TypedEpilogue
    lanes: int
    size: Index
    elements_a_task: Index

    def tasks(self) -> Sequence[Index]:
        return [divide_up(self.size, self.elements_a_task)]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        inputs = [arguments.operands[name].of(type) for name, type in self.inputs]
        destination = arguments.operands["destination"].of(self.epilogue.destination)
        with code.loop(arguments.begin, arguments.end) as task:
            part = tile(task, self.elements_a_task, self.size)
            for (chunk,) in code.sweep(self.elements_a_task, self.lanes):
                start = part.start + chunk.start
                values = self.function(*(convert((own + start).load(self.lanes), self.working) for own in inputs))
                repeated = maximum(part.start + chunk.fresh, part.fresh) - start
                self.epilogue.store(code, destination + start, values, repeated)


def elementwise_steps(
    function: Power | IsNan,
    inputs: Mapping[str, Operand],
    destination: Operand,
    target: Target,
    epilogue: Epilogue = PLAIN,
) -> list[Step]:
    """The function takes the inputs in their order here."""
    if not (size := prod(destination.layout.shape)):
        return []
    operands = {**inputs, "destination": destination}
    working = Type.of(arithmetic_dtype(*(operand.layout.dtype for operand in operands.values())))
    lanes = min(target.vector_bytes // working.bytes, power_of_two_below(size))
    types = tuple((name, Type.of(operand.layout.dtype)) for name, operand in inputs.items())
    sizes = RunTime(size), RunTime(balanced(size, max(task_bytes(target) // working.bytes, 2 * lanes)))
    return [
        Elementwise(function, types, working, TypedEpilogue.of(epilogue, operands), lanes, *sizes).step(
            operands, target
        )
    ]
