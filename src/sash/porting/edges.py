"""What sets the windows at the ends of an axis apart from the rest: their divisors, or that they hold no cell."""

from collections.abc import Callable
from itertools import groupby
from math import isclose, nan, prod

from sash.errors import SashError
from sash.geometry.axes import Axis, Windows, ceil_div, inside
from sash.geometry.policies import Total
from sash.porting.steps import Combine, Runs, Step

MOST_EDGE_WINDOWS = 2**14


def along(axis: Axis, value: Callable[[int], float]) -> Runs:
    """A value for each window, which must be the same for all that lie wholly on real cells."""
    outputs = axis.outputs
    first = min(outputs, ceil_div(axis.left, axis.stride))
    last = (axis.size + min(axis.right, 0) + axis.left - axis.span) // axis.stride
    stop = min(outputs, max(first, last + 1))
    if (edges := outputs - stop + first) > MOST_EDGE_WINDOWS:
        raise SashError(f"{edges} windows of one axis touch the padding, past the limit of 2**14. Pad less.")
    runs = [(value(output), 1) for output in range(first)]
    runs += [(value(first), stop - first)] if stop > first else []
    runs += [(value(output), 1) for output in range(stop, outputs)]
    # Lists are equal if their entries are identical, so this groups `nan` too.
    return tuple((key[0], sum(run[1] for run in group)) for key, group in groupby(runs, lambda run: [run[0]]))


def where_empty(axis: Axis, value: float) -> Runs:
    """`value` for each window with no real cell, else 0."""
    return along(axis, lambda output: 0.0 if inside(axis.window(output), 0, axis.size) else value)


def has_empty(axis: Windows) -> bool:
    if not isinstance(axis, Axis):
        return False
    if axis.dilation <= axis.size:  # then no window steps over the whole axis
        return not all(inside(axis.window(output), 0, axis.size) for output in (0, axis.outputs - 1))
    return any(value for value, _ in where_empty(axis, 1.0))


def counter(total: Total, axis: Axis) -> Callable[[int], int]:
    """What this axis contributes to each window's divisor."""
    if total.counted is None:
        return lambda output: 1
    low, high = total.counted_range(axis)
    return lambda output: max(len(inside(axis.window(output), low, high)), total.empty_is_zero)


def factors(total: Total, axis: Axis, divided_by: Callable[[int], int]) -> Runs:
    """What turns sums that were divided by other counts into those of `total`."""
    count = counter(total, axis)
    return along(axis, lambda output: divided_by(output) / wanted if (wanted := count(output)) else nan)


def scaling(constant: float, vectors: dict[int, Runs]) -> list[Step]:
    """The fewest products that apply a constant, and a vector along each of some axes."""
    constant *= prod(runs[0][0] for runs in vectors.values() if len(runs) == 1)
    steps: list[Step] = []
    for axis, runs in vectors.items():
        if len(runs) > 1:
            scaled = tuple((value if value is nan else value * constant, count) for value, count in runs)
            steps.append(Combine("*", axis, scaled))
            constant = 1.0
    if isclose(constant, 1, rel_tol=1e-14):  # a product of ratios that cancel
        return steps
    return [Combine("*", -1, ((constant if constant == constant else nan, 1),))]
