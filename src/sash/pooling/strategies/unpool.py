"""Max unpooling: zero a plane, then put each value where its index says."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from sash.codegen.epilogue import TypedEpilogue
from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule
from sash.codegen.sizes import balanced
from sash.copying.reorder import reorder_steps
from sash.geometry.axes import Shape
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.target import Target
from sash.jit.types import I64, U64, Type
from sash.jit.values import Index, Value, constant, divide_up, minimum, select
from sash.problems import Unpooling
from sash.runtime.layout import Order, memory_order
from sash.runtime.memory import CACHE_LINE
from sash.runtime.steps import Operand, Step

_OPERANDS = ("source", "indices", "destination")


def order_for(problem: Unpooling, strides: Shape) -> Order:
    """The values' own order, unless that parts the axes that indices count in: an index must be one offset."""
    order = memory_order(problem.shape, strides, problem.axes)
    first = min(order.index(axis) for axis in problem.axes)
    if order[first : first + len(problem.axes)] == problem.axes:
        return order
    return tuple(axis for axis in range(len(order)) if axis not in problem.axes) + problem.axes


def plan(
    problem: Unpooling, order: Order, operands: Mapping[str, Operand], target: Target, *, is_gradient: bool
) -> list[Step]:
    """The operands are the source, the indices and the destination. They are dense, and in this order."""
    destination = operands["destination"]
    if 0 in destination.layout.shape:
        return []
    first = order.index(problem.axes[0])
    outer, inner = (
        prod(problem.shape[axis] for axis in axes) for axes in (order[:first], order[first + len(problem.axes) :])
    )
    cells, places = (prod(shape[axis] for axis in problem.axes) for shape in (problem.shape, problem.output_shape))
    line, size = CACHE_LINE // problem.dtype.itemsize, RunTime if inner > 1 else int
    channels = size(balanced(inner, max(inner * outer // 4, 2 * line), line))
    types = Type.of(problem.dtype), Type.of(operands["indices"].layout.dtype)
    fields = *types, RunTime(outer), RunTime(cells), RunTime(places), size(inner), channels
    if is_gradient:
        return [UnpoolGradient(*fields, TypedEpilogue.of(problem.epilogue, operands)).step(operands, target)]
    if not problem.epilogue.accumulate:
        return [UnpoolKernel(*fields).step(operands, target)]
    result = Operand.temporary(destination.layout)  # Of several values with one index, only the last may be added.
    unpooling = UnpoolKernel(*fields).step({**operands, "destination": result}, target)
    return [unpooling, *reorder_steps({"source": result, "destination": destination}, target, problem.epilogue)]


@dataclass(frozen=True)
class UnpoolKernel(Schedule):
    """Values and indices are (outer, cells, inner), and the output is (outer, places, inner)."""

    element: Type
    index: Type
    outer: Index
    cells: Index
    places: Index
    inner: Index
    channels: Index  # A task takes so many.

    def tasks(self) -> Sequence[Index]:
        return self.outer, divide_up(self.inner, self.channels)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        values, indices, output = (arguments.operands[name].of(self.element) for name in _OPERANDS)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, block):
            channels, base = self._block(plane, block)
            for dense in code.cases(channels >= self.inner):
                for place in code.each(0, 1 if dense else self.places):
                    clear(code, output + (base + place * self.inner), self.places * self.inner if dense else channels)
            with self._each_value(code, indices, plane, block) as (offset, place, inside), code.when(inside):
                (output + place).store((values + offset).load())

    def _block(self, plane: Index, block: Index) -> tuple[Index, Index]:
        """Give the block's number of channels, and where it starts in the output."""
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
class UnpoolGradient(UnpoolKernel):
    """Each value's gradient is read from where its index says."""

    epilogue: TypedEpilogue

    def emit(self, code: Builder, arguments: Arguments) -> None:
        gradients, indices, results = (arguments.operands[name].of(self.element) for name in _OPERANDS)
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (plane, block):
            with self._each_value(code, indices, plane, block) as (offset, place, inside):
                gradient = select(inside, (gradients + select(inside, place, 0)).load(1), 0)
                self.epilogue.store(code, results + offset, gradient, 0)


def clear(code: Builder, start: Pointer, length: Index) -> None:
    lanes = code.target.vector_bytes // start.element.bytes
    steady = length // lanes * lanes
    with code.loop(0, steady, lanes) as offset:
        (start + offset).store(constant(code, start.element.by(lanes), 0))
    with code.loop(steady, length) as offset:
        (start + offset).store(0)
