"""For which sizes of an axis two operations agree.

Once an axis is long enough that its two edges do not meet, one more stride of cells adds one uncut window and changes
nothing else. So from there on the verdict repeats, and the sizes up to one period further decide all others.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import lcm

from sash.dialects._placing import resized
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape
from sash.geometry.pads import MOST_COPIES
from sash.geometry.sizes import Sizes, repeating
from sash.ops.convolution import Convolve
from sash.porting.compare_sides import Placement, Side
from sash.porting.compare_windows import axis_kinds, differences

MOST_SIZES = 20_000  # tried on one axis
MOST_WORK = 500_000  # sizes times the windows at their edges


@dataclass(frozen=True, slots=True)
class AxisAgreement:
    """A size that both calls refuse is in neither set. Both are None if there were too many to try."""

    axis: int
    held: Shape  # the sizes of the other axes meanwhile
    agree: Sizes | None
    differ: Sizes | None


@dataclass(frozen=True, slots=True)
class _Trend:
    """Bounds on how an operation treats a long axis."""

    stride: int = 1
    span: int = 1
    padding: int = 0
    fixed: int = 0  # an output size that was asked for


def sizes(first: Side, second: Side, shape: Shape, axes: Sequence[int]) -> tuple[AxisAgreement, ...]:
    """Each axis is varied alone. The others keep their sizes, or move to ones where they hide no agreement."""
    shape = _accepted(first, second, shape, axes)  # a refusal on one axis would hide the others
    horizons = {axis: _horizon(first, second, shape, axis) for axis in axes}
    held = shape
    for axis, horizon in horizons.items():
        if horizon:
            nearest = [shape[axis], *_around(shape[axis], *horizon)]
            trials = (resized(held, [axis], [size]) for size in nearest)
            held = next((trial for trial in trials if _is_neutral(first, second, trial, axis)), held)
    return tuple(_sweep(first, second, held, axis, horizons[axis]) for axis in axes)


def _accepted(first: Side, second: Side, shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape, lengthened until both sides take it, if that helps."""
    for doublings in range(17):
        trial = resized(shape, axes, [max(shape[axis], 2**doublings) for axis in axes])
        if _placed(first, trial) and _placed(second, trial):
            return trial
    return shape


def _around(size: int, settled: int, period: int) -> Iterator[int]:
    """Every size that may have a verdict of its own, the likeliest first."""
    yield from range(size + 1, size + period + 1)
    yield from sorted(range(1, settled + period), key=lambda other: abs(other - size))


def _sweep(first: Side, second: Side, held: Shape, axis: int, horizon: tuple[int, int] | None) -> AxisAgreement:
    if horizon is None:
        return AxisAgreement(axis, held, None, None)
    verdicts = [_verdict(first, second, resized(held, [axis], [size])) for size in range(sum(horizon))]
    verdicts[0] = None if first.pad or second.pad else verdicts[0]  # Nobody pads an empty axis.
    agree, differ = (
        repeating({n: own is wanted for n, own in enumerate(verdicts)}, horizon[1]) for wanted in (True, False)
    )
    return AxisAgreement(axis, held, agree, differ)


def _verdict(first: Side, second: Side, shape: Shape) -> bool | None:
    one, other = _placed(first, shape), _placed(second, shape)
    if one is None or other is None:
        return None if one is other else False
    return one.output_shape == other.output_shape and not any(differences(first, second, shape, (one, other)))


def _is_neutral(first: Side, second: Side, shape: Shape, axis: int) -> bool:
    """Whether this axis has the same windows on both sides, with divisors in one proportion."""
    one, other = _placed(first, shape), _placed(second, shape)
    if one is None or other is None or not 0 < one.output_shape[axis] == other.output_shape[axis]:
        return False
    pairs = [(a, b) for _, a, b in axis_kinds(first, second, shape, (one, other), axis)]
    alike = all(a.reads == b.reads for a, b in pairs)
    return alike and len({a.counted / b.counted for a, b in pairs if a.cells}) == 1


def _placed(side: Side, shape: Shape) -> Placement | None:
    try:
        return side.place(shape)
    except SashError:
        return None


def _horizon(first: Side, second: Side, shape: Shape, axis: int) -> tuple[int, int] | None:
    """A size from which the verdict repeats, and a period."""
    padded = max([0, *(max(pair) for side in (first, second) if side.pad for pair in side.pad.sides)])
    trends = [_trend(side, shape, axis) for side in (first, second)]
    trends = [replace(trend, padding=trend.padding + padded) for trend in trends]
    cut = 3 + max(trend.padding // trend.stride for trend in trends)
    # Room for the windows that are cut or asked for, and two more: unequal strides have parted by then.
    settled = (cut + sum(trend.fixed for trend in trends)) * max(trend.stride for trend in trends)
    settled += sum(trend.span + 2 * trend.padding for trend in trends)
    period = trends[0].stride if trends[0].stride == trends[1].stride else 1
    if isinstance(first.op, Convolve) and first.op.transposed:
        period = 2 * lcm(*(trend.stride for trend in trends))  # a crop to a given size is halved
    return (settled, period) if settled + period <= min(MOST_SIZES, MOST_WORK // (2 * cut)) else None


def _trend(side: Side, shape: Shape, axis: int) -> _Trend:
    # Every number in the geometry comes from these; a span is the product of two.
    arguments = repr([value for name, value in side.op.call.arguments if name not in ("name", "workspace")])
    weight_sizes = side.weight_sizes(shape)
    largest = max(
        [1, *map(int, re.findall(r"(?<![\w.])\d+", arguments)), *(weight_sizes.kernel if weight_sizes else ())]
    )
    long = 64 * largest * (largest + 1) + 2 * MOST_COPIES * bool(side.pad)
    near, far = (_placed(side, resized(shape, [axis], [size])) for size in (long, 2 * long))
    if near is None or far is None:  # it takes only sizes that give the output asked for
        return _Trend(fixed=3 * largest + 2)
    outputs, windows = near.output_shape[axis], near.windows.get(axis)
    growth = far.output_shape[axis] - outputs
    is_transposed = isinstance(side.op, Convolve) and side.op.transposed
    if not growth:
        spacing = (windows.stride, windows.span) if is_transposed and isinstance(windows, Axis) else (1, 1)
        return _Trend(*spacing, fixed=outputs)
    if isinstance(windows, Axis):  # "same" padding moves by less than a stride
        return _Trend(windows.stride, windows.span, max(abs(windows.left), abs(windows.right)) + windows.stride)
    return _Trend(growth // long, span=abs(outputs - growth) + 1)  # an unpooling's size is a line
