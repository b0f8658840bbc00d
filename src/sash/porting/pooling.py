"""The recipe for any pooling: down to a maximum or a sum over at most three axes, which a call or tables compute."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isnan, nan, prod

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import AdaptiveAxis, Axis, Shape, Windows
from sash.geometry.policies import Extremum, Total
from sash.ops.pooling import Pool
from sash.porting import edges
from sash.porting.layouts import AxisRoles
from sash.porting.pool_calls import LOWEST, WantedPool, by_call, marking
from sash.porting.recipes import Recipe, Wish, only
from sash.porting.steps import Cast, Empty, Gather, Map, Mix, Reshape, Step, padding
from sash.porting.targets.base import TargetFramework
from sash.problems import starting_value

FLOAT32 = np.dtype(np.float32)


def is_usual(arrangement: AxisRoles, placed: Mapping[int, Windows]) -> bool:
    """Whether the target's calls take the tensor as it is."""
    return arrangement.channel is not None and len(placed) <= 3 and arrangement.spatial == tuple(sorted(placed))


def recipe_for(op: Pool, shape: Shape, arrangement: AxisRoles, target: TargetFramework, wish: Wish) -> Recipe:
    placed, sizes = op.place(shape), arrangement.sizes(shape)
    order, usual = arrangement.order(target.channels_last), is_usual(arrangement, placed)
    for axis in placed.values():
        if isinstance(axis, Axis):
            edges.where_empty(axis, 0.0)  # refuses an axis that is past the limit, before any search hides why

    def place(sizes: Shape) -> tuple[Windows, ...]:
        windows = op.place(arrangement.resized(shape, sizes))
        return tuple(_tidy(windows[axis]) for axis in arrangement.spatial)

    if op.numbering:
        found = by_call(WantedPool(place, sizes, op.reduction, op.numbering), target) if usual else None
        if found is None or not _numbered_alike(op, arrangement, target):
            raise SashError(
                f"no call of {target.name} gives these indices for the same windows. Translate the pooling without "
                "its indices."
            )
        return found
    result = op.output_shape(shape)
    if not all(axis.outputs for axis in placed.values()) or (0 in shape and not (usual and target.takes_empty_batch)):
        return Recipe([Empty(tuple(result[axis] for axis in order))], only(sizes))
    dtype = op.result_type(FLOAT32, 1)
    wide = dtype.itemsize > 4  # several targets have no float64 pooling, but all gather and multiply it
    narrowing: list[Step] = [Cast(dtype.name)] if dtype.itemsize < 4 else []
    before, wanted, after = _linear(WantedPool(place, sizes, op.reduction, wish=wish))
    if usual and not wide:
        norm = isinstance(op.reduction, Total) and before
        found = by_call(wanted, target) or Recipe(_by_axes(wanted, target, calls=True), only(sizes))
        whole = by_call(replace(wanted, reduction=op.reduction), target) if norm else None
        if whole and (whole.share == 1 or found.share < 1 or wish is Wish.NOTHING):
            return replace(whole, steps=[*whole.steps, *narrowing])
    elif usual:
        found = Recipe(_by_axes(wanted, target, calls=False), only(sizes))
    else:
        windows = [_tidy(placed[axis]) if axis in placed else Axis(shape[axis], 1) for axis in order]
        found = Recipe(_by_views(wanted, windows, target, calls=not wide), only(sizes))
    widening = [Cast(dtype.name)] if wide else []
    return replace(found, steps=[*widening, *before, *found.steps, *after, *narrowing])


def _numbered_alike(op: Pool, arrangement: AxisRoles, target: TargetFramework) -> bool:
    """An index that counts the channels too depends on the layout."""
    order = arrangement.order(target.channels_last)
    return op.numbering is not None and (op.numbering.scope == "plane" or order == tuple(sorted(order)))


def _tidy(axis: Windows) -> Windows:
    return replace(axis, dilation=1) if isinstance(axis, Axis) and axis.kernel == 1 and axis.dilation > 1 else axis


def _linear(wanted: WantedPool) -> tuple[list[Step], WantedPool, list[Step]]:
    """The reduction as a plain maximum or sum, between steps that treat each cell alone."""
    reduction = wanted.reduction
    before: list[Step] = [Map("absolute")] if reduction.absolute else []
    if isinstance(reduction, Extremum):
        empty = starting_value(reduction, FLOAT32) * (1 if reduction.largest else -1)
        flip: list[Step] = [] if reduction.largest else [Map("negate")]
        return before + flip, replace(wanted, reduction=Extremum(), empty=nan if isnan(empty) else empty), flip
    plain = replace(wanted, reduction=Total(reduction.counted, reduction.divisor, reduction.empty_is_zero))
    if reduction.power == 1:
        return before, plain, []
    root = Map("signed_power" if reduction.signed_root else "power", 1 / reduction.power)
    return [*(before if reduction.power % 2 else []), Map("power", reduction.power)], plain, [root]


def _fixed(wanted: WantedPool, windows: Sequence[Windows]) -> WantedPool:
    """Other windows, for their own sizes alone."""
    return replace(wanted, place=lambda _: tuple(windows), sizes=tuple(axis.size for axis in windows), grows=False)


def _undivided(wanted: WantedPool) -> WantedPool:
    """For the later passes over one tensor, as the divisor applies once."""
    reduction = wanted.reduction
    return replace(wanted, reduction=replace(reduction, divisor=1.0)) if isinstance(reduction, Total) else wanted


def _is_maximum(wanted: WantedPool) -> bool:
    return isinstance(wanted.reduction, Extremum)


def _moves(axis: Windows) -> bool:
    return axis != Axis(axis.size, 1)


def _by_views(wanted: WantedPool, windows: list[Windows], target: TargetFramework, *, calls: bool) -> list[Step]:
    """Any axes of any tensor. Each pass sees it as one channel, with all axes before some pooled one as the batch."""
    steps: list[Step] = []
    marks = marking(wanted.empty, dict(enumerate(windows, -len(windows)))) if _is_maximum(wanted) else []
    wanted = replace(wanted, empty=LOWEST)  # a later pass could turn an infinity back into this
    while True:
        first = next((entry for entry, axis in enumerate(windows) if _moves(axis)), len(windows) - 1)
        done = len(windows) if len(windows) - first <= 3 else first + 1
        seen = windows[first:done]
        if done < len(windows):
            seen.append(Axis(prod(axis.size for axis in windows[done:]), 1))
        part = _fixed(wanted, seen)
        found = by_call(part, target) if calls else None
        steps.append(Reshape(target.shape(-1, 1, part.sizes)))
        steps += found.steps if found else _by_axes(part, target, calls=calls)
        windows = [Axis(axis.outputs, 1) for axis in windows[:done]] + windows[done:]
        wanted = _undivided(wanted)
        if not any(map(_moves, windows)):
            return [*steps, Reshape(tuple(axis.size for axis in windows)), *marks]


def _by_axes(wanted: WantedPool, target: TargetFramework, *, calls: bool) -> list[Step]:
    """Maxima and sums separate by axis. Tables serve the irregular and the dilated axes, and one call the others."""
    windows = wanted.place(wanted.sizes)
    placed = dict(zip(target.axes(len(windows)), windows, strict=True))
    easy = [axis if isinstance(axis, Axis) and axis.dilation == 1 else Axis(axis.size, 1) for axis in windows]
    steps: list[Step] = []
    if calls and any(map(_moves, easy)) and (found := by_call(replace(_fixed(wanted, easy), empty=LOWEST), target)):
        steps, wanted = [*found.steps], _undivided(wanted)
        windows = tuple(
            Axis(done.outputs, 1) if done == axis else axis for axis, done in zip(windows, easy, strict=True)
        )
    left = {number: axis for number, axis in zip(target.axes(len(windows)), windows, strict=True) if _moves(axis)}
    sides = tuple((axis.left, max(0, axis.end - axis.size)) if isinstance(axis, Axis) else (0, 0) for axis in windows)
    total = wanted.reduction
    if not isinstance(total, Total):
        steps += [*padding(sides, LOWEST), *(Gather(number, axis, "max") for number, axis in left.items())]
        return steps + marking(wanted.empty, placed)
    steps += padding(sides)
    steps += [Mix(n, axis) if isinstance(axis, AdaptiveAxis) else Gather(n, axis, "sum") for n, axis in left.items()]
    vectors = {n: edges.factors(total, axis, lambda _: 1) for n, axis in left.items() if isinstance(axis, Axis)}
    return steps + edges.scaling(1 / total.divisor, vectors)
