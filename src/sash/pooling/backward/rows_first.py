"""The gradient of an adaptive average in two passes.

In one pass, `spans` would find a row's windows again for each window above it. So the gradient is first shared out
along its own few rows, and each row of the input then gathers whole ones of those.
"""

from dataclasses import replace
from math import prod

from sash.epilogue import PLAIN
from sash.geometry.axes import AdaptiveAxis
from sash.geometry.policies import Total
from sash.problems import Pooling
from sash.runtime.layout import Order

_SHORTEST_ROW = 4  # A shorter row would leave most lanes idle.
_SMALL_BUFFER = 2**20  # Between the passes may lie so many elements, or a quarter of the input's.


def pays(problem: Pooling, order: Order) -> bool:
    *above, row = problem.windows
    is_adaptive = isinstance(row, AdaptiveAxis) and row.outputs > 1 and row.size >= _SHORTEST_ROW
    is_innermost = all(problem.shape[axis] == 1 for axis in order[order.index(problem.axes[-1]) + 1 :])
    between = prod(problem.output_shape) // max(row.outputs, 1) * row.size
    is_small = between <= max(prod(problem.shape) // 4, _SMALL_BUFFER)
    return isinstance(problem.reduction, Total) and is_adaptive and is_innermost and bool(above) and is_small


def passes(problem: Pooling) -> tuple[Pooling, Pooling]:
    """The pooling along the rows, and the one across them. The first has the shape of what lies between the two."""
    assert isinstance(problem.reduction, Total)
    shape, last = [*problem.output_shape], problem.axes[-1]
    shape[last] = problem.shape[last]
    along = replace(problem, shape=tuple(shape), axes=(last,), windows=problem.windows[-1:], epilogue=PLAIN)
    policy = replace(problem.reduction, divisor=1.0)
    return along, replace(problem, axes=problem.axes[:-1], windows=problem.windows[:-1], reduction=policy)
