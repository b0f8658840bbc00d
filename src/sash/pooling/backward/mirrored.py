"""The mirrored strategy, for sums and averages whose windows overlap much.

The gradient of a sum is a sum at stride 1, with the padding mirrored and zeros between the windows' gradients. So the
forward strategies compute it, and a wide window costs as little backward as forward.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from sash.codegen.parameters import Address, RunTime
from sash.codegen.records import table
from sash.codegen.schedule import Arguments, Schedule, known
from sash.codegen.sizes import power_of_two_below
from sash.copying.reorder import reorder_steps
from sash.geometry.axes import Axis
from sash.geometry.policies import Total
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.target import Target
from sash.jit.types import Type
from sash.jit.values import Index
from sash.pooling import planning
from sash.pooling.view import counted_range, overlap, working_dtype
from sash.problems import DType, Pooling
from sash.runtime.layout import Layout, Order
from sash.runtime.steps import Operand, Step


def pays(problem: Pooling) -> bool:
    axes = [axis for axis in problem.windows if isinstance(axis, Axis) and axis.left < axis.span and axis.outputs]
    axes = [axis for axis in axes if axis.stride <= axis.size]  # Otherwise the zeros between would dwarf the input.
    sharing = prod(min(overlap(axis), axis.outputs) for axis in axes)
    return len(axes) == len(problem.windows) and isinstance(problem.reduction, Total) and sharing > 16


def plan(problem: Pooling, order: Order, gradient: Operand, destination: Operand, target: Target) -> list[Step]:
    total, pairs = problem.reduction, zip(problem.axes, problem.windows, strict=True)
    assert isinstance(total, Total)
    axes = {number: axis for number, axis in pairs if isinstance(axis, Axis)}
    windows = {number: _mirrored(axis) for number, axis in axes.items()}
    shape = tuple(windows[number].size if number in windows else size for number, size in enumerate(problem.shape))
    is_uniform = all(counted_range(problem, axis) is None for axis in axes.values())

    shares, steps = gradient, []
    if not is_uniform or shape != gradient.layout.shape:
        dtype = gradient.layout.dtype if is_uniform else working_dtype(problem)
        shares = Operand.temporary(Layout.dense(shape, dtype, order))
        if shape != gradient.layout.shape:
            steps += reorder_steps({"destination": shares}, target)
        pitches = tuple(
            pitch * (axes[number].stride if number in axes else 1) for number, pitch in enumerate(shares.layout.pitches)
        )
        operands = {"source": gradient, "destination": shares.viewed(Layout(gradient.layout.shape, dtype, pitches))}
        steps += (
            reorder_steps(operands, target) if is_uniform else [_dividing_step(total, axes, order, operands, target)]
        )

    count = prod(axis.kernel for axis in problem.windows) if total.counted and is_uniform else 1
    types, sums = (shares.layout.dtype, destination.layout.dtype), Total(divisor=total.divisor * count)
    mirrored = Pooling(shape, problem.axes, tuple(windows.values()), sums, None, *types, problem.epilogue)
    return steps + planning.plan(
        mirrored, {"source": shares, "destination": destination}, target, planning.Options(order)
    )


def _mirrored(axis: Axis) -> Axis:
    size = (axis.outputs - 1) * axis.stride + 1
    return Axis(size, axis.kernel, 1, axis.dilation, axis.span - 1 - axis.left, axis.size + axis.left - size)


@dataclass(frozen=True)
class _DividedAxis:
    length: Index
    source_pitch: Index
    destination_pitch: Index
    counts: Index | None  # This table has each window's factor of the divisor, if the axis is pooled.


@dataclass(frozen=True)
class Divide(Schedule):
    """Divides each window's gradient by its own count of taps."""

    axes: tuple[_DividedAxis, ...]  # These are in the order of memory.
    source: Type
    destination: Type
    lanes: int

    def tasks(self) -> Sequence[Index]:
        return [axis.length for axis in self.axes[:-1]]

    def emit(self, code: Builder, arguments: Arguments) -> None:
        source, destination = (
            arguments.operands["source"].of(self.source),
            arguments.operands["destination"].of(self.destination),
        )
        with code.grid(arguments.begin, arguments.end, self.tasks()) as outer:
            for (chunk,) in code.sweep(self.axes[-1].length, self.lanes):
                pairs = [*zip(self.axes, [*outer, chunk.start], strict=True)]
                values = convert(
                    (source + sum(axis.source_pitch * own for axis, own in pairs)).load(self.lanes), self.destination
                )
                for axis, own in pairs:
                    if axis.counts is not None:
                        values /= (code.pointer(axis.counts, self.destination) + own).load(
                            self.lanes * (axis is self.axes[-1])
                        )
                (destination + sum(axis.destination_pitch * own for axis, own in pairs)).store(values)


def _dividing_step(
    total: Total, pooled: dict[int, Axis], order: Order, operands: dict[str, Operand], target: Target
) -> Step:
    source, (shape, dtype, pitches) = operands["source"].layout, operands["destination"].layout
    axes = [
        _DividedAxis(
            *map(RunTime, (shape[number], source.pitches[number], pitches[number])),
            counts=_counts(total, pooled[number], dtype) if number in pooled else None,
        )  # type: ignore[misc]
        for number in order
        if number in pooled or shape[number] > 1
    ]
    is_adjacent = axes[-1].source_pitch == axes[-1].destination_pitch == 1
    lanes = min(target.vector_bytes // dtype.itemsize, power_of_two_below(known(axes[-1].length))) if is_adjacent else 1
    return Divide(tuple(axes), Type.of(source.dtype), Type.of(dtype), lanes).step(operands, target)


def _counts(total: Total, axis: Axis, dtype: DType) -> Address:
    starts = np.arange(axis.outputs) * axis.stride - axis.left
    low, high = (np.clip(-((starts - edge) // axis.dilation), 0, axis.kernel) for edge in total.counted_range(axis))
    return table(np.maximum(high - low, 1), dtype)
