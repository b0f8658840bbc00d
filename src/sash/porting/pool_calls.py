"""A pooling as one call of the target, with at most a pad before it and a crop and a correction after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import inf, prod

import numpy as np

from sash.geometry.axes import Axis, Shape, Windows, adaptive
from sash.geometry.policies import Extremum, Numbering, Reduction, Total
from sash.ops.pooling import Pool
from sash.porting import edges
from sash.porting.sizes import NONEMPTY, Fit, Recipe, attempt, best
from sash.porting.steps import Combine, ConvertIndices, NativeCall, Sides, Step, cropping, padded, padding
from sash.porting.targets.base import TargetFramework, built
from sash.problems import starting_value

LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True, slots=True)
class WantedPool:
    """A pooling over one to three spatial axes."""

    place: Callable[[Shape], tuple[Windows, ...]]  # from their sizes
    sizes: Shape
    reduction: Reduction
    numbering: Numbering | None = None
    empty: float = -inf  # the maximum of a window with no cell
    grows: bool = True  # else `place` knows these sizes alone


def by_call(wanted: WantedPool, target: TargetFramework) -> Recipe | None:
    wanted = replace(wanted, place=cache(wanted.place))
    windows = wanted.place(wanted.sizes)
    unpadded = ((0, 0),) * len(windows)
    axes = [axis for axis in windows if isinstance(axis, Axis)]
    regular = len(axes) == len(windows)
    if (wanted.grows or not regular) and (outputs := _adaptive_outputs(wanted)):
        for op in built(target.adaptive_pools(wanted.reduction, outputs, wanted.numbering)):
            steps = attempt(partial(_fit, wanted, target, op, unpadded), wanted.sizes)
            if steps and all(isinstance(step, ConvertIndices) and not step.modulus for step in steps[1:]):
                return Recipe(steps, (NONEMPTY,) * len(windows))
    return best(_fits(wanted, target, axes), wanted.sizes, axes) if regular else None


def _adaptive_outputs(wanted: WantedPool) -> tuple[int | None, ...] | None:
    """The `output_size` of an adaptive pooling, with None for an axis that it keeps."""
    here, far = wanted.place(wanted.sizes), wanted.place(tuple(size + 1 for size in wanted.sizes))
    outputs = tuple(one.outputs if one.outputs == other.outputs else None for one, other in zip(here, far, strict=True))
    shared_out = all(
        axis == adaptive(axis.size, count or axis.size)
        for placed in (here, far)
        for axis, count in zip(placed, outputs, strict=True)
    )
    return outputs if shared_out and any(outputs) else None


def _fits(wanted: WantedPool, target: TargetFramework, axes: Sequence[Axis]) -> Iterator[Fit]:
    forms = [[axis.right + axis.overhang for axis in axes]]
    if target.composes:
        # Rounding up is rounding down after stride - 1 more cells, or fewer if no window may start in them.
        forms.append([min(axis.right + axis.stride, axis.span) - 1 for axis in axes])
        forms.append([axis.right + axis.stride - 1 for axis in axes])
        forms.append([axis.right for axis in axes])
    rights = dict.fromkeys(map(tuple, forms))
    offers = (
        offer
        for right in rights
        for offer in target.pools(
            wanted.reduction,
            [replace(axis, right=side, overhang=0) for axis, side in zip(axes, right, strict=True)],
            wanted.numbering,
        )
    )
    for op in built(offers):
        yield partial(_fit, wanted, target, op, ((0, 0),) * len(axes))
    if target.composes and not wanted.numbering:
        bare = list(built(target.pools(wanted.reduction, [replace(a, left=0, right=0) for a in axes], None)))
        for right in rights:
            sides = tuple((axis.left, max(0, side)) for axis, side in zip(axes, right, strict=True))
            if any(map(any, sides)):
                yield from (partial(_fit, wanted, target, op, sides) for op in bare)


def _fit(wanted: WantedPool, target: TargetFramework, op: Pool, sides: Sides, sizes: Shape) -> list[Step] | None:
    """The call is accepted only if the target's dialect puts its windows on the source's cells."""
    windows = wanted.place(sizes)
    native = tuple(op.place(target.shape(1, 1, padded(sizes, sides))).values())
    if len(native) != len(windows) or not all(map(_same_cells, windows, native, sides)):
        return None
    if not target.pools_rightly(op, native):
        return None
    surplus = tuple((0, made.outputs - axis.outputs) for made, axis in zip(native, windows, strict=True))
    if isinstance(wanted.reduction, Total):
        value, after = 0.0, _rescaling(wanted.reduction, op.reduction, windows, native, target)
        if wanted.reduction.power != 1 and (after or (wanted.reduction.power < 0 and padding(sides))):
            return None
    else:
        value, after = _filling(wanted, op, windows, native, target)
    if after is None:
        return None
    steps = [*padding(sides, value), NativeCall(op, len(sizes)), *cropping(surplus), *after]
    if wanted.numbering:
        empty = any(map(edges.has_empty, windows))
        return None if len(steps) > 1 or empty else _renumbering(steps, wanted.numbering, op.numbering, sizes)
    alone = all(isinstance(step, NativeCall) or (isinstance(step, Combine) and step.operator == "*") for step in steps)
    return steps if target.composes or alone else None


def _same_cells(axis: Windows, native: Windows, sides: tuple[int, int]) -> bool:
    if not isinstance(axis, Axis) or not isinstance(native, Axis):
        return axis == native
    taps = (axis.kernel, axis.span, axis.stride, axis.left)
    return (
        taps == (native.kernel, native.span, native.stride, native.left + sides[0]) and native.outputs >= axis.outputs
    )


def _rescaling(
    total: Total, made: Reduction, windows: Sequence[Windows], native: Sequence[Windows], target: TargetFramework
) -> list[Step] | None:
    if not isinstance(made, Total) or _terms(made) != _terms(total):
        return None
    vectors = {}
    for number, axis, other in zip(target.axes(len(windows)), windows, native, strict=True):
        if isinstance(axis, Axis) and isinstance(other, Axis):
            vectors[number] = edges.factors(total, axis, edges.counter(made, other))
            if edges.has_empty(other) and not all(run[0] for run in edges.along(other, edges.counter(made, other))):
                return None  # the call divides by zero
    return edges.scaling(made.divisor / total.divisor, vectors)


def _terms(total: Total) -> tuple[float, bool, bool]:
    """Signs are of no account under an even power."""
    odd = total.power % 2 != 0
    return total.power, total.absolute and odd, total.signed_root and odd


def _filling(
    wanted: WantedPool, op: Pool, windows: Sequence[Windows], native: Sequence[Windows], target: TargetFramework
) -> tuple[float, list[Step] | None]:
    """The value to pad a maximum with, and the steps that give a window with no cell the source's value."""
    if not isinstance(op.reduction, Extremum):
        return -inf, None
    if not any(map(edges.has_empty, windows)):
        return -inf, []
    if any(map(edges.has_empty, native)):
        return wanted.empty, [] if starting_value(op.reduction, np.dtype(np.float32)) == wanted.empty else None
    return LOWEST, marking(wanted.empty, dict(zip(target.axes(len(windows)), windows, strict=True)))


def marking(empty: float, windows: dict[int, Windows]) -> list[Step]:
    """Most kernels never give less than the lowest finite number, so an infinity or a NaN is added to that."""
    return [
        Combine("+", number, edges.where_empty(axis, empty))
        for number, axis in windows.items()
        if empty != LOWEST and isinstance(axis, Axis) and edges.has_empty(axis)
    ]


def _renumbering(steps: list[Step], wanted: Numbering, made: Numbering | None, sizes: Shape) -> list[Step] | None:
    if made == wanted:
        return steps
    if made is None or wanted.scope != "plane":
        return None
    return [*steps, ConvertIndices(None if made.scope == "plane" else prod(sizes), wanted.dtype)]
