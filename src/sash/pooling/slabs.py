"""A global pool of large planes, as two pools: one of each *slab* of a plane, and one of those results.

With few planes, one task for each would leave most threads idle. The slabs depend on the sizes alone, so the bits do
not depend on the threads.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sash.geometry.axes import Axis, ceil_div
from sash.geometry.policies import Extremum, Reduction, Total
from sash.jit.target import Target
from sash.pooling.tuning import lanes_of, task_bytes
from sash.pooling.view import SOURCE, View
from sash.problems import Pooling, arithmetic_dtype, is_float
from sash.runtime.layout import Layout, Order
from sash.runtime.steps import Operand

_ENOUGH_PLANES = 64
_FEWEST_SLABS, _MOST_TASKS = 4, 1024
_FEWEST_ROWS = 16  # The results of smaller slabs would be a fair share of the input.
_NARROWEST_ROW = 32  # So many elements fill two of the widest vectors.
_MOST_JOINED = 256
_VECTORS_A_SUM = 512  # So short a sum is accurate in float32, while a whole plane's would need slower float64.


class Pass(NamedTuple):
    problem: Pooling
    operands: Mapping[str, Operand]


def passes(view: View, operands: Mapping[str, Operand], order: Order, target: Target) -> tuple[Pass, Pass] | None:
    """The first lies in row-major order, and the second in the source's. None says to pool in one step."""
    problem, (axis, *others) = view.problem, view.axes
    if others or not axis.is_whole or view.index or not _may_be_taken_in_parts(problem):
        return None
    cells, joined = axis.windows.size, _cells_in_a_row(view)
    rows, width = cells // joined, joined * view.inner
    slabs = _count(view, rows, width, target)
    if slabs < _FEWEST_SLABS and joined == 1:
        return None
    length = ceil_div(rows, max(slabs, 1))
    while 0 < rows % length < length // 4:  # A very short last slab would not suit the quick strategies.
        length += 1
    windows = Axis(rows, length, length).reaching(ceil_div(rows, length))
    parts, policy = windows.outputs * joined, problem.reduction
    policies: tuple[Reduction, Reduction]
    if isinstance(policy, Extremum):
        dtype, policies, last = problem.dtype, (policy, policy), Axis(parts, parts, parts)
    else:  # The last window has a tap for each cell of the plane, so that an average counts them. Most are padding.
        dtype, last = arithmetic_dtype(problem.dtype, problem.result_dtype), Axis(parts, cells, cells).reaching(1)
        policies = Total(), replace(policy, counted=policy.counted and "all")

    first = Pooling((view.outer, rows, width), (1,), (windows,), policies[0], None, problem.dtype, dtype)
    pitches = view.outer_axis.pitches[SOURCE], joined * axis.pitches[SOURCE], 1
    source = operands["source"].viewed(Layout(first.shape, problem.dtype, pitches))
    results = Operand.temporary(Layout.dense(first.output_shape, dtype))

    shape = [*problem.output_shape]
    shape[axis.members[0]] = parts
    rest = tuple([last if number == axis.members[0] else Axis(shape[number], 1) for number in problem.axes])
    second = replace(problem, shape=tuple(shape), windows=rest, reduction=policies[1], dtype=dtype)
    return (
        Pass(first, {"source": source, "destination": results}),
        Pass(second, {**operands, "source": results.viewed(Layout.dense(second.shape, dtype, order))}),
    )


def _count(view: View, rows: int, width: int, target: Target) -> int:
    if width == 1 and isinstance(view.problem.reduction, Total):
        return rows // (_VECTORS_A_SUM * lanes_of(view.short_reducer, target))
    length = max(task_bytes(target) // (width * view.problem.dtype.itemsize), _FEWEST_ROWS)
    return min(rows // length, _MOST_TASKS // view.outer) if view.outer < _ENOUGH_PLANES else 1


def _cells_in_a_row(view: View) -> int:
    """A few channels would leave lanes idle, so several cells are pooled side by side as if they were one."""
    cells = view.axes[0].windows.size
    if not 1 < view.inner < _NARROWEST_ROW or not view.has_dense_rows(SOURCE):
        return 1
    counts = range(ceil_div(_NARROWEST_ROW, view.inner), min(cells // _FEWEST_ROWS, _MOST_JOINED) + 1)
    return next((count for count in counts if cells % count == 0), 1)


def _may_be_taken_in_parts(problem: Pooling) -> bool:
    policy = problem.reduction
    if isinstance(policy, Extremum):
        return not policy.absolute
    return is_float(problem.dtype) and policy.power == 1 and not policy.absolute and not policy.skip_nan
