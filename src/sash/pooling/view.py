"""A pooling problem as (outer, axes..., inner), in the order of memory and with as few axes as will do."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple, Self

import numpy as np

from sash.codegen.epilogue import TypedEpilogue
from sash.codegen.parameters import RunTime
from sash.epilogue import PLAIN
from sash.geometry.axes import AdaptiveAxis, Axis, Windows, ceil_div
from sash.geometry.policies import Extremum, Numbering, Total
from sash.jit.types import BF16, F16, F32, F64, I16, I32, I64, Type
from sash.pooling.axes import MOST_UNROLLED, AdaptiveWindows, AxisWindows, SlidingWindows
from sash.pooling.frame import Frame, Pitches, RowBorder
from sash.pooling.reducers import ExtremumReducer, HalfExtremumReducer, IndexedExtremumReducer, Reducer, SumReducer
from sash.problems import DType, Pooling, arithmetic_dtype, is_float, starting_value
from sash.runtime.layout import Order
from sash.runtime.lazy import cached_property
from sash.runtime.memory import CACHE_LINE
from sash.runtime.steps import Operand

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


SOURCE, DESTINATION, RESIDUAL = range(3)  # These number the operands in `ViewAxis.pitches`.


class ViewAxis(NamedTuple):
    windows: Windows
    pitches: tuple[int, int, int]
    members: tuple[int, ...] = ()  # It stands for these axes of the array.
    counted: tuple[int, int] | None = None  # An average counts the taps in [low, high), or else all of them.
    key_step: int = 0
    index_step: int = 0

    @property
    def is_whole(self) -> bool:
        """Whether there is one window, of every cell and nothing else."""
        axis = self.windows
        return isinstance(axis, Axis) and axis.kernel == axis.size == axis.end and axis.left == 0 and axis.outputs == 1

    @property
    def is_identity(self) -> bool:
        axis = self.windows
        is_plain = isinstance(axis, Axis) and axis.kernel == axis.stride == 1 and axis.left == self.index_step == 0
        return is_plain and axis.outputs == axis.size

    @property
    def steps(self) -> tuple[int, int]:
        keys, indices = self.key_step, self.index_step
        return RunTime(keys) if keys > 1 else keys, RunTime(indices) if indices > 1 else indices

    def for_kernel(self, *, fixed_size: bool = False, fixed_window: bool = False) -> AxisWindows:
        """Small windows, which a model fixes, are compiled in. Sizes are not unless asked."""
        axis, size = self.windows, int if fixed_size else RunTime
        if isinstance(axis, AdaptiveAxis):
            return AdaptiveWindows(size(axis.size), size(axis.outputs), RunTime(axis.kernel), *self.steps)
        window = int if fixed_window or max(axis.kernel, axis.stride) <= MOST_UNROLLED else RunTime
        stride = 1 if axis.stride == 1 else window(axis.stride)
        counted = self.counted and (size(self.counted[0]), size(self.counted[1]))
        sizes = size(axis.size), size(axis.outputs)
        return SlidingWindows(*sizes, window(axis.kernel), stride, axis.dilation, size(axis.left), counted, *self.steps)


@dataclass(frozen=True)
class Extents:
    """The outer and the inner axis are not pooled. The inner one has no gaps in any operand."""

    outer_axis: ViewAxis
    axes: tuple[ViewAxis, ...]
    inner_axis: ViewAxis

    @property
    def outer(self) -> int:
        return self.outer_axis.windows.size

    @property
    def inner(self) -> int:
        return self.inner_axis.windows.size

    def with_rows(self) -> Self:
        """The same with at least two axes: the planes of a signal serve as rows."""
        return self if len(self.axes) > 1 else replace(self, outer_axis=_SINGLE, axes=(self.outer_axis, *self.axes))

    def has_dense_rows(self, operand: int) -> bool:
        """Whether the cells of the last axis follow each other in an operand."""
        return self.axes[-1].pitches[operand] == self.inner

    def pitches_of(self, operand: int) -> tuple[int, ...] | None:
        """The pitches of an operand that has gaps. That of the last axis is compiled in, like the cells' depth."""
        axes, dense, has_gaps = (self.outer_axis, *self.axes), self.inner, False
        for axis in reversed(axes):
            cells = axis.windows.outputs if operand else axis.windows.size
            has_gaps, dense = has_gaps or (cells > 1 and axis.pitches[operand] != dense), dense * cells
        if not has_gaps:
            return None
        return *(RunTime(axis.pitches[operand]) for axis in axes[:-1]), axes[-1].pitches[operand]

    def locate(self, member: int) -> int | None:
        """The number, as `Pitches.channel_axis` has it, of the axis that stands for an axis of the array."""
        axes = enumerate((self.outer_axis, *self.axes, self.inner_axis), -1)
        return next((number for number, axis in axes if member in axis.members), None)


@dataclass(frozen=True)
class View(Extents):
    problem: Pooling
    epilogue: TypedEpilogue
    index: Type | None  # This is the type of the second output, if there is one.
    propagates_nan: bool  # If not, a maximum assumes that there is no NaN, and only looks out for one.
    may_stream: bool  # The output is too large to stay in the cache.

    @cached_property
    def taps(self) -> list[int]:
        """The most cells in a window, along each axis."""
        return [axis.kernel if axis.border else min(axis.kernel, axis.size) for axis, *_ in self.axes]

    @property
    def writes_dense_rows(self) -> bool:
        return self.has_dense_rows(DESTINATION) and self.has_dense_rows(RESIDUAL)

    def frame(
        self,
        axes: Sequence[AxisWindows],
        inner: int,
        reducer: Reducer,
        ahead: int = 0,
        *,
        streams: bool = False,
        border: RowBorder | None = None,
    ) -> Frame:
        """`streams` says that the strategy stores whole cache lines, one after another."""
        problem, epilogue = self.problem, self.epilogue
        channel_axis = self.locate(problem.channel_axis) if problem.epilogue.channel_operands else None
        residual = self.pitches_of(2) if problem.epilogue.residual else None
        pitches = Pitches(self.pitches_of(0), self.pitches_of(1), residual, channel_axis)
        if isinstance(reducer, HalfExtremumReducer):
            epilogue = TypedEpilogue(PLAIN, reducer.result)
        streams = streams and self.may_stream and reducer.outputs == (reducer.working,)
        streams = streams and (pitches.destination is None or self._rows_start_at_cache_lines(reducer.working))
        return Frame(RunTime(self.outer), tuple(axes), inner, reducer, epilogue, pitches, ahead, streams, border)

    def _rows_start_at_cache_lines(self, element: Type) -> bool:
        """Whether each row of the destination is dense, and a whole number of lines from the first."""
        pitches = [axis.pitches[DESTINATION] for axis in (self.outer_axis, *self.axes[:-1]) if axis.windows.outputs > 1]
        return self.has_dense_rows(DESTINATION) and not any(pitch * element.bytes % CACHE_LINE for pitch in pitches)

    @cached_property
    def short_reducer(self) -> Reducer:
        """The reducer of a strategy that makes few additions one after another."""
        return self.reducer(chain=1)

    def reducer(self, chain: int) -> Reducer:
        """`chain` is the most additions that the strategy makes one after another."""
        problem, policy = self.problem, self.problem.reduction
        source, result = Type.of(problem.dtype), Type.of(problem.result_dtype)
        if isinstance(policy, Total):
            working, finishing = self._sum_types(source, result, chain)
            if problem.epilogue.changes_values:
                result = Type.of(arithmetic_dtype(problem.dtype, problem.result_dtype))
            return SumReducer(source, working, result, finishing, policy)
        has_wide_keys = self.index is not None and self._key_range() > _LARGEST_INT32_KEY
        kinds = (
            self.index,
            has_wide_keys,
            self.propagates_nan,
            problem.epilogue == PLAIN,
            problem.epilogue.changes_values,
        )
        return _extremum_reducer(policy, problem.dtype, problem.result_dtype, *kinds)

    def _key_range(self) -> int:
        reach = [
            axis.size + abs(axis.left) + abs(axis.right) + axis.span if isinstance(axis, Axis) else axis.size
            for axis, *_ in self.axes
        ]
        return sum(cells * max(axis.key_step, axis.index_step) for cells, axis in zip(reach, self.axes, strict=True))

    def _sum_types(self, source: Type, result: Type, chain: int) -> tuple[Type, Type]:
        """The working type and the one to finish in. Each is the narrowest that loses nothing."""
        problem, cells = self.problem, prod(self.taps)
        assert isinstance(problem.reduction, Total)
        if not source.is_integer or problem.reduction.power != 1 or problem.reduction.absolute:
            working = F64 if chain > LONGEST_FLOAT32_CHAIN else Type.of(working_dtype(problem))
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


@functools.lru_cache(maxsize=256)
def _extremum_reducer(
    policy: Extremum,
    dtype: DType,
    result_dtype: DType,
    index: Type | None,
    has_wide_keys: bool,
    propagates_nan: bool,
    is_only_stored: bool,
    is_computed_with: bool,
) -> Reducer:
    source, result = Type.of(dtype), Type.of(result_dtype)
    if policy == Extremum(largest=policy.largest) and index is None and is_only_stored and source == result in _NANS:
        last = str(-(2**15) if policy.largest else 2**15 - 1)
        return HalfExtremumReducer(I16, I16, I16, policy.largest, False, last, "absent", _NANS[source])
    nan: Literal["absent", "watch", "propagate", "skip", "floor"]
    nan = "floor" if policy.floor else "skip" if policy.skip_nan else "propagate" if propagates_nan else "watch"
    start = starting_value(policy, dtype if is_float(dtype) else result_dtype)
    working = source if result.is_integer else Type.of(arithmetic_dtype(dtype, result_dtype))
    if result.is_integer:
        nan = "floor" if policy.floor and index else "absent"
    options = policy.largest, policy.absolute, str(int(start) if result.is_integer else start), nan
    result = working if is_computed_with else result
    if index is None:
        return ExtremumReducer(source, working, result, *options)
    bits = 64 if has_wide_keys else max(working.bits, 32)
    kind = "int" if working.is_integer and working.bits < bits else working.kind
    return IndexedExtremumReducer(source, Type(kind, bits), result, *options, index)


_SINGLE = ViewAxis(Axis(1, 1), (1, 1, 1))


def extents_of(
    problem: Pooling,
    order: Order,
    input: Operand,
    output: Operand,
    residual: Operand | None = None,
    *,
    taps: bool = False,
) -> tuple[ViewAxis, tuple[ViewAxis, ...], ViewAxis]:
    """Give the fields of `Extents`. Keys give an index within the plane, or with `taps` number the taps of a window."""
    windows = dict(zip(problem.axes, problem.windows, strict=True))
    indexed = problem.numbering is not None and not taps
    index_steps = Numbering().steps(problem.shape, problem.axes) if indexed else (0,) * len(order)
    pitches = [*zip(input.layout.pitches, output.layout.pitches, (residual or output).layout.pitches, strict=True)]
    axes = []
    for number in order:
        if number in windows:
            axis, step = windows[number], index_steps[number]
            # A lone tap's dilation must not count, as its axis may be merged with others and lend them its key step.
            key_step = step * axis.dilation if isinstance(axis, Axis) and axis.kernel > 1 else step
            if taps:
                key_step = prod(windows[later].kernel for later in windows if later > number)
            axes.append(ViewAxis(axis, pitches[number], (number,), counted_range(problem, axis), key_step, step))
        elif problem.shape[number] > 1:
            axes.append(ViewAxis(Axis(problem.shape[number], 1), pitches[number], (number,)))
    outer = inner = _SINGLE
    while len(axes) > 1 and axes[0].is_identity and (joined := _joined(outer, axes[0])):
        outer, axes = joined, axes[1:]
    while (
        len(axes) > 1 and axes[-1].is_identity and (joined := _joined(axes[-1], inner)) and joined.pitches == (1, 1, 1)
    ):
        inner, axes = joined, axes[:-1]
    return outer, _merge_wholes(axes), inner


def _joined(outer: ViewAxis, inner: ViewAxis) -> ViewAxis | None:
    """Two axes that are not pooled as one, unless an operand has a gap between them."""
    size = inner.windows.size
    if outer.windows.size == 1:
        return inner
    if size == 1:
        return outer
    if outer.pitches != tuple([pitch * size for pitch in inner.pitches]):
        return None
    return ViewAxis(Axis(outer.windows.size * size, 1), inner.pitches, outer.members + inner.members)


def counted_range(problem: Pooling, axis: Windows) -> tuple[int, int] | None:
    """The positions at which an average counts a tap, or None if every window counts all of its own."""
    total = problem.reduction
    if not isinstance(total, Total) or total.counted is None or isinstance(axis, AdaptiveAxis):
        return None
    low, high = total.counted_range(axis)
    return None if low <= -axis.left and axis.end <= high else (low, high)


def _merge_wholes(axes: Sequence[ViewAxis]) -> tuple[ViewAxis, ...]:
    merged: list[ViewAxis] = []
    for axis in axes:
        if axis.is_whole:
            size = axis.windows.size
            if merged and merged[-1].is_whole and merged[-1].pitches[0] == size * axis.pitches[0]:
                size *= merged.pop().windows.size
            axis = axis._replace(windows=Axis(size, size, size))
        merged.append(axis)
    return tuple(merged)


def working_dtype(problem: Pooling) -> DType:
    """A true norm is taken in float64, because its powers would leave float32's range on ordinary data."""
    total = problem.reduction
    is_steep = isinstance(total, Total) and total.absolute and total.power > 2
    return np.dtype(np.float64) if is_steep else arithmetic_dtype(problem.dtype, problem.result_dtype)


def tap_dtype(problem: Pooling) -> DType:
    """The smallest integer that tells a window's taps apart, and "none" from them if a window can lack a winner."""
    extremum, cells = problem.reduction, prod(axis.kernel for axis in problem.windows)
    assert isinstance(extremum, Extremum)
    occupied = all(isinstance(axis, AdaptiveAxis) or axis.is_occupied for axis in problem.windows)
    winnerless = extremum.skip_nan or extremum.floor is not None or not occupied
    return np.min_scalar_type(cells - 1 + winnerless)
