"""A pooling as one call of the target, with at most a pad before it and a crop and a correction after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from math import inf, isnan, prod
from typing import Literal

import numpy as np

from sash.dialects import plain
from sash.errors import SashError
from sash.geometry.axes import AdaptiveAxis, Axis, Shape, Windows, adaptive
from sash.geometry.policies import Extremum, Numbering, Reduction, Total
from sash.geometry.sizes import from_on
from sash.ops.pooling import Pool
from sash.porting import edges
from sash.porting.recipes import Fit, Recipe, Wish, attempt, best
from sash.porting.steps import (
    Combine,
    ConvertIndices,
    Divided,
    Gather,
    Mix,
    NativeCall,
    Padding,
    Same,
    Step,
    both_sames,
    cropping,
    padded,
    padding,
    sides_at,
)
from sash.porting.targets.base import TargetFramework, built, each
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
    wish: Wish = Wish.NOTHING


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
                return Recipe(steps, (from_on(1),) * len(windows))
        if wanted.wish is Wish.EVERY_SIZE and wanted.grows and target.composes and not wanted.numbering:
            return _by_tables_of_any_size(wanted.reduction, outputs, target)
    if not regular:
        return None
    return best(_fits(wanted, target, axes), _general_fits(wanted, target, axes), wanted.sizes, axes)


def _by_tables_of_any_size(
    reduction: Reduction, outputs: Sequence[int | None], target: TargetFramework
) -> Recipe | None:
    if isinstance(reduction, Total) and (reduction.power != 1 or not reduction.counted or reduction.divisor != 1):
        return None
    shared = [(axis, AdaptiveAxis(1, own)) for axis, own in zip(target.axes(len(outputs)), outputs, strict=True) if own]
    steps = [Mix(*own, True) if isinstance(reduction, Total) else Gather(*own, "max", True) for own in shared]
    return Recipe(steps, (from_on(1),) * len(outputs))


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


def _rights(target: TargetFramework, axes: Sequence[Axis]) -> list[Shape]:
    """The right paddings with which rounding down may give these windows."""
    forms = [[axis.right + axis.overhang for axis in axes]]
    if target.composes:
        # Rounding up is rounding down after stride - 1 more cells, or fewer if no window may start in them.
        forms.append([min(axis.right + axis.stride, axis.span) - 1 for axis in axes])
        forms.append([axis.right + axis.stride - 1 for axis in axes])
        forms.append([axis.right for axis in axes])
    return [*dict.fromkeys(map(tuple, forms))]


def _fixed_paddings(target: TargetFramework, axes: Sequence[Axis]) -> list[Padding]:
    return [tuple((a.left, max(0, side)) for a, side in zip(axes, own, strict=True)) for own in _rights(target, axes)]


def _unpadded_calls(wanted: WantedPool, target: TargetFramework, axes: Sequence[Axis]) -> list[Pool]:
    return list(built(target.pools(wanted.reduction, [replace(axis, left=0, right=0) for axis in axes], None)))


def _fits(wanted: WantedPool, target: TargetFramework, axes: Sequence[Axis]) -> Iterator[Fit]:
    offers = (
        offer
        for right in _rights(target, axes)
        for offer in target.pools(
            wanted.reduction,
            [replace(axis, right=side, overhang=0) for axis, side in zip(axes, right, strict=True)],
            wanted.numbering,
        )
    )
    for op in built(offers):
        yield partial(_fit, wanted, target, op, ((0, 0),) * len(axes))
    if target.composes and not wanted.numbering:
        bare = _unpadded_calls(wanted, target, axes)
        for sides in filter(padding, _fixed_paddings(target, axes)):
            yield from (partial(_fit, wanted, target, op, sides) for op in bare)


def _general_fits(wanted: WantedPool, target: TargetFramework, axes: Sequence[Axis]) -> Iterator[Fit]:
    """Longer candidates, which work out their padding, their divisors or their cells from the input's size."""
    if wanted.wish is Wish.NOTHING or not wanted.grows or not target.composes or wanted.numbering:
        return
    paddings: list[Padding] = [*both_sames(axes)] if target.reads_sizes else []
    if wanted.wish is Wish.EVERY_SIZE:
        yield from _fits(wanted, target, axes)
        paddings += _fixed_paddings(target, axes)
    calls: list[tuple[Pool, list[Step] | None]] = [(op, None) for op in _unpadded_calls(wanted, target, axes)]
    if target.reads_sizes and (isinstance(wanted.reduction, Extremum) or wanted.reduction.power == 1):
        calls.append(_gathers(wanted, target, axes))
    for (op, steps), amounts in product(calls, paddings):
        yield partial(_fit, wanted, target, op, amounts, call=steps)
        yield partial(_fit_with_mask, wanted, target, op, amounts, call=steps)


def _gathers(wanted: WantedPool, target: TargetFramework, axes: Sequence[Axis]) -> tuple[Pool, list[Step]]:
    """Steps that pool without padding where no call does, and an operation that means the same."""
    reduce: Literal["max", "sum"] = "max" if isinstance(wanted.reduction, Extremum) else "sum"
    kernel, stride, dilation = (each(axes, name) for name in ("kernel", "stride", "dilation"))
    op = getattr(plain, f"{reduce}_pool")(kernel, stride=stride, dilation=dilation, axes=target.axes(len(axes)))
    bare = zip(target.axes(len(axes)), map(Axis, [0] * len(axes), kernel, stride, dilation), strict=True)
    return op, [Gather(number, axis, reduce, is_open=True) for number, axis in bare]


def _placed(
    wanted: WantedPool, target: TargetFramework, op: Pool, amounts: Padding, sizes: Shape
) -> tuple[tuple[Windows, ...], tuple[Windows, ...], list[Step]]:
    """The source's windows, the call's, and the crop of those that it has besides. Their cells must be the same."""
    windows, sides = wanted.place(sizes), sides_at(amounts, sizes)
    native = tuple(op.place(target.shape(1, 1, padded(sizes, sides))).values())
    if len(native) != len(windows) or not all(map(_same_cells, windows, native, sides)):
        raise SashError("the call puts its windows on other cells.")
    if not target.pools_rightly(op, native):
        raise SashError("the framework departs from its dialect here.")
    surplus = tuple((0, made.outputs - axis.outputs) for made, axis in zip(native, windows, strict=True))
    return windows, native, cropping(surplus)


def _fit(
    wanted: WantedPool,
    target: TargetFramework,
    op: Pool,
    amounts: Padding,
    sizes: Shape,
    call: list[Step] | None = None,
) -> list[Step] | None:
    """`call` stands for the operation, if the target has no such function."""
    windows, native, crop = _placed(wanted, target, op, amounts, sizes)
    after: list[Step] | None
    if isinstance(wanted.reduction, Total):
        value, after = 0.0, _rescaling(wanted.reduction, op.reduction, windows, native, target)
        if wanted.reduction.power != 1 and (after or (wanted.reduction.power < 0 and padding(amounts))):
            return None
    elif call and not isnan(wanted.empty):
        value, after = wanted.empty, []
    else:
        value, after = _filling(wanted, op, windows, native, target)
    if after is None:
        return None
    steps = [*padding(amounts, value), *(call or [NativeCall(op, len(sizes))]), *crop, *after]
    if wanted.numbering:
        empty = any(map(edges.has_empty, windows))
        return None if len(steps) > 1 or empty else _renumbering(steps, wanted.numbering, op.numbering, sizes)
    alone = all(isinstance(step, NativeCall) or (isinstance(step, Combine) and step.operator == "*") for step in steps)
    return steps if target.composes or alone else None


def _fit_with_mask(
    wanted: WantedPool, target: TargetFramework, op: Pool, amounts: Padding, sizes: Shape, call: list[Step] | None
) -> list[Step] | None:
    """An average, as the call's result over its result for a mask of the cells that count."""
    total, made = wanted.reduction, op.reduction
    if (
        not isinstance(total, Total)
        or not isinstance(made, Total)
        or {_terms(total), _terms(made)} != {_terms(Total())}
    ):
        return None
    windows, _, crop = _placed(wanted, target, op, amounts, sizes)
    if total.counted == "real" and not (total.empty_is_zero and any(map(edges.has_empty, windows))):
        mask = padding(amounts)
    elif total.counted == "padded" and not isinstance(amounts, Same):
        axes = [(axis, right) for axis, (_, right) in zip(windows, amounts, strict=True) if isinstance(axis, Axis)]
        if any(
            axis.right < 0 or (total.empty_is_zero and axis.end - axis.span >= axis.size + axis.right)
            for axis, _ in axes
        ):
            return None
        counted = tuple((axis.left, min(axis.right, right)) for axis, right in axes)
        mask = padding(counted, 1.0) + padding(tuple((0, max(right - axis.right, 0)) for axis, right in axes))
    else:
        return None
    pooling = [*(call or [NativeCall(op, len(sizes))]), *crop]
    return [Divided((*padding(amounts), *pooling), (*mask, *pooling)), *edges.scaling(1 / total.divisor, {})]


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
        return (LOWEST if wanted.empty == LOWEST and wanted.wish is Wish.EVERY_SIZE else -inf), []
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
