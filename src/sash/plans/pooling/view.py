"""A pooling problem as (outer, axes..., inner), in the order of memory and with as few axes as will do."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple, Self

import numpy as np

from sash.geometry.axes import AdaptiveAxis, Axis, Windows, ceil_div
from sash.geometry.policies import Extremum, Numbering, Total
from sash.jit.types import BF16, F16, F32, F64, I16, I32, I64, Type
from sash.kernels.pooling.axes import MOST_UNROLLED, Adaptive, Slide, Slider
from sash.kernels.pooling.reducers import Best, BestOfHalves, BestWithKey, Reducer, Sum
from sash.kernels.schedule import Late
from sash.plans.layout import Order
from sash.problems import DType, Pooling, is_float, starting_value

# Each addition in a row can lose half a unit in the last place. Longer chains than this are summed in float64.
LONGEST_FLOAT32_CHAIN = 256
_LARGEST_INT32_KEY = 2**28
_NANS = {F16: 2**10 - 1, BF16: 2**7 - 1}

# `phases` reads the saved taps with no mask, up to a window and a vector outside them: cells, channels and bytes.
WIDEST_PHASED = 64
WINNERS_MARGIN = (WIDEST_PHASED + 32) * 4 * 8


def overlap(axis: Windows) -> int:
    """The most windows that hold one cell."""
    return ceil_div(axis.kernel, axis.stride) if isinstance(axis, Axis) else 1


class ViewAxis(NamedTuple):
    windows: Windows
    counted: tuple[int, int] | None = None
    key_step: int = 0
    index_step: int = 0

    @property
    def is_whole(self) -> bool:
        """One window, of every cell and nothing else."""
        axis = self.windows
        return (
            isinstance(axis, Axis)
            and axis.outputs == 1
            and axis.kernel == axis.size == axis.end + axis.left == axis.end
        )

    @property
    def is_identity(self) -> bool:
        axis = self.windows
        plain = isinstance(axis, Axis) and axis.kernel == axis.stride == 1 and axis.outputs == axis.size
        return plain and self.windows.window(0).start == 0 and self.index_step == 0

    @property
    def steps(self) -> tuple[int, int]:
        keys, indices = self.key_step, self.index_step
        return Late(keys) if keys > 1 else keys, Late(indices) if indices > 1 else indices

    def slider(self, *, fixed_size: bool = False, fixed_window: bool = False) -> Slider:
        """Small windows, which a model fixes, are compiled in. Sizes are not unless asked."""
        axis, size = self.windows, int if fixed_size else Late
        if isinstance(axis, AdaptiveAxis):
            return Adaptive(size(axis.size), size(axis.outputs), Late(axis.kernel), *self.steps)
        window = int if fixed_window or max(axis.kernel, axis.stride) <= MOST_UNROLLED else Late
        stride = 1 if axis.stride == 1 else window(axis.stride)
        counted = self.counted and (size(self.counted[0]), size(self.counted[1]))
        sizes = size(axis.size), size(axis.outputs)
        return Slide(*sizes, window(axis.kernel), stride, axis.dilation, size(axis.left), counted, *self.steps)


@dataclass(frozen=True)
class Extents:
    outer: int
    axes: tuple[ViewAxis, ...]
    inner: int

    def with_rows(self) -> Self:
        """With at least two axes: the planes of a signal serve as rows."""
        if len(self.axes) > 1:
            return self
        return replace(self, outer=1, axes=(ViewAxis(Axis(self.outer, 1)), *self.axes))


@dataclass(frozen=True)
class View(Extents):
    problem: Pooling
    index: Type | None  # of the second output
    careful: bool  # about NaN
    accumulate: bool
    may_stream: bool  # the output is aligned, and too large to stay in the cache

    @property
    def taps(self) -> list[int]:
        """The most real cells in a window, along each axis."""
        return [min(axis.windows.kernel, axis.windows.size) for axis in self.axes]

    def reducer(self, chain: int) -> Reducer:
        """`chain` is the most additions that the strategy makes one after another."""
        problem = self.problem
        source, result, policy = Type.of(problem.dtype), Type.of(problem.result_dtype), problem.reduction
        if isinstance(policy, Total):
            working, finishing = self._sum_types(source, result, chain)
            return Sum(source, working, result, finishing, policy)
        plain = policy == Extremum(largest=policy.largest) and self.index is None and not self.accumulate
        if plain and source == result and source in _NANS:
            last = str(-(2**15) if policy.largest else 2**15 - 1)
            return BestOfHalves(I16, I16, I16, policy.largest, False, last, "absent", _NANS[source])
        nan = "floor" if policy.floor else "skip" if policy.skip_nan else "propagate" if self.careful else "watch"
        start = starting_value(policy, problem.result_dtype)
        working = source if result.is_integer else F64 if F64 in (source, result) else F32
        if result.is_integer:
            nan = "floor" if policy.floor and self.index else "absent"
        options = policy.largest, policy.absolute, str(int(start) if result.is_integer else start), nan
        if self.index is None:
            return Best(source, working, result, *options)  # type: ignore[arg-type]
        bits = 64 if self._key_range() > _LARGEST_INT32_KEY else max(working.bits, 32)
        kind = "int" if working.is_integer and working.bits < bits else working.kind
        return BestWithKey(source, Type(kind, bits), result, *options, self.index)  # type: ignore[arg-type]

    def _key_range(self) -> int:
        reach = [axis.padded + axis.span if isinstance(axis, Axis) else axis.size for axis, *_ in self.axes]
        return sum(cells * max(axis.key_step, axis.index_step) for cells, axis in zip(reach, self.axes, strict=True))

    def _sum_types(self, source: Type, result: Type, chain: int) -> tuple[Type, Type]:
        """The working type and the one to finish in: each the narrowest that loses nothing."""
        problem, cells = self.problem, prod(self.taps)
        assert isinstance(problem.reduction, Total)
        if not source.is_integer or problem.reduction.power != 1 or problem.reduction.absolute:
            working = F64 if needs_float64(problem) or chain > LONGEST_FLOAT32_CHAIN else F32
            return working, working
        bits = source.bits + (cells - 1).bit_length()
        if bits <= 16:
            working = source._replace(bits=16)
        elif bits < 32:
            working = I32
        else:
            working = source._replace(bits=64) if problem.stays_integer else F64
        if problem.stays_integer:
            return working, working if problem.reduction.counted is None else I64
        # In float32, a quotient of small integers is never mistaken for a tie between two whole numbers.
        single = (is_float(problem.result_dtype) and result != F64) or (result.is_integer and bits <= 22)
        return working, F32 if single and working != F64 else F64


def extents_of(problem: Pooling, order: Order, *, taps: bool = False) -> tuple[int, tuple[ViewAxis, ...], int]:
    """Outer, axes and inner. Keys give an index within the plane, or with `taps` number the taps of a window."""
    windows = dict(zip(problem.axes, problem.windows, strict=True))
    indexed = problem.numbering is not None and not taps
    index_steps = Numbering().steps(problem.shape, problem.axes) if indexed else (0,) * len(order)
    axes = []
    for number in order:
        if number not in windows:
            axes += [ViewAxis(Axis(problem.shape[number], 1))] * (problem.shape[number] > 1)
            continue
        axis, step = windows[number], index_steps[number]
        key_step = step * axis.dilation if isinstance(axis, Axis) else step
        if taps:
            key_step = prod(windows[later].kernel for later in windows if later > number)
        axes.append(ViewAxis(axis, _counted(problem, axis), key_step, step))
    outer, inner = 1, 1
    while len(axes) > 1 and axes[0].is_identity:
        outer *= axes.pop(0).windows.size
    while len(axes) > 1 and axes[-1].is_identity:
        inner *= axes.pop().windows.size
    return outer, tuple(_merge_wholes(axes)), inner


def _counted(problem: Pooling, axis: Windows) -> tuple[int, int] | None:
    total = problem.reduction
    if not isinstance(total, Total) or total.counted is None or isinstance(axis, AdaptiveAxis):
        return None
    low, high = total.counted_range(axis)
    return None if low <= -axis.left and axis.end <= high else (low, high)


def _merge_wholes(axes: Sequence[ViewAxis]) -> Iterable[ViewAxis]:
    merged: list[ViewAxis] = []
    for axis in axes:
        if axis.is_whole:
            size = axis.windows.size * (merged.pop().windows.size if merged and merged[-1].is_whole else 1)
            axis = axis._replace(windows=Axis(size, size, size))
        merged.append(axis)
    return merged


def needs_float64(problem: Pooling) -> bool:
    """For its types, or for a true norm whose powers would leave float32's range on ordinary data."""
    total = problem.reduction
    steep = isinstance(total, Total) and total.absolute and total.power > 2
    return steep or F64 in (Type.of(problem.dtype), Type.of(problem.result_dtype))


def tap_dtype(problem: Pooling) -> DType:
    """The smallest integer that tells a window's taps apart, and "none" from them if a window can lack a winner."""
    extremum, cells = problem.reduction, prod(axis.kernel for axis in problem.windows)
    assert isinstance(extremum, Extremum)
    occupied = all(isinstance(axis, AdaptiveAxis) or axis.is_occupied for axis in problem.windows)
    winnerless = extremum.skip_nan or extremum.floor is not None or not occupied
    return np.min_scalar_type(cells - 1 + winnerless)
