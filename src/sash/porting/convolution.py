"""The recipe for a convolution: one call of the target, with at most a pad before it and a crop after it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from operator import sub

import numpy as np
from numpy.typing import ArrayLike

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, ceil_div
from sash.ops.checks import as_array
from sash.ops.convolution import Convolve
from sash.porting.layouts import AxisRoles
from sash.porting.sizes import Fit, Recipe, best
from sash.porting.steps import NativeCall, Sides, Step, cropping, padded, padding
from sash.porting.targets.base import TargetFramework, built
from sash.problems import Array, Convolution


def recipe_for(
    op: Convolve, shape: Shape, problem: Convolution, arrangement: AxisRoles, target: TargetFramework
) -> Recipe:
    kernel = tuple(axis.kernel for axis in problem.windows)
    given, taken = arrangement.sizes(shape), _as_taken(problem, target)
    spans = tuple(axis.kernel for axis in taken.windows)
    splits = 1 if target.takes_groups(problem) else problem.groups

    @cache
    def place(sizes: Shape) -> tuple[Axis, ...]:
        return op.place(arrangement.resized(shape, sizes), kernel)

    def fit(native: Convolve, sides: Sides, sizes: Shape) -> list[Step] | None:
        grown = target.grown(native, tuple(map(sub, sizes, given)))
        made = grown.place(target.shape(problem.batch, 1, padded(sizes, sides)), spans)
        surplus = tuple(map(partial(_surplus, problem.transposed), place(sizes), made, sides))
        cuts = tuple(cut for cut in surplus if cut is not None)
        if len(cuts) < len(sizes) or not target.convolves_rightly(grown, made):
            return None
        steps = [*padding(sides), NativeCall(native, len(sizes), splits, padded(given, sides)), *cropping(cuts)]
        return steps if target.composes or len(steps) == 1 else None

    def fits() -> Iterator[Fit]:
        for sides, windows in _forms(taken):
            for native in built(target.convolutions(replace(taken, windows=windows, groups=problem.groups // splits))):
                yield partial(fit, native, sides)

    if (found := best(fits(), given, problem.windows)) is None:
        rights = tuple(axis.end - axis.size for axis in problem.windows)
        raise SashError(
            f"it needs a right padding of {rights}, which no call of {target.name} takes for these windows. "
            "Translate it to another target, where it is padded and cropped in steps."
        )
    return found


def _as_taken(problem: Convolution, target: TargetFramework) -> Convolution:
    """Where the target cannot dilate, the weight has zeros between its taps."""
    dilates = target.takes_dilation(problem)
    windows = (
        axis if dilates and axis.kernel > 1 else replace(axis, kernel=axis.span, dilation=1) for axis in problem.windows
    )
    return replace(problem, windows=tuple(windows))


def _forms(problem: Convolution) -> Iterator[tuple[Sides, tuple[Axis, ...]]]:
    """Cells to add to the input, and the windows that the call is then asked for."""
    windows = tuple(replace(axis, right=axis.right + axis.overhang, overhang=0) for axis in problem.windows)
    if problem.transposed:  # cells that no window reaches are negative padding
        windows = tuple(replace(axis, right=axis.end - axis.size) for axis in windows)
    yield ((0, 0),) * len(windows), windows
    if not problem.transposed:
        sides = tuple((axis.left, max(0, axis.right)) for axis in windows)
        yield sides, tuple(replace(axis, left=0, right=0) for axis in windows)
        return
    # The whole reach of the taps, to be cropped. Zeros after the input lengthen it, and those cells get the bias.
    longer = tuple(replace(axis, size=axis.size + axis.left + max(0, axis.right), left=0) for axis in windows)
    yield ((0, 0),) * len(windows), tuple(replace(axis, right=min(0, axis.right)) for axis in longer)
    extra = tuple(ceil_div(max(0, -axis.right), axis.stride) for axis in windows)
    whole = (
        replace(axis, size=axis.padded + cells * axis.stride, left=0, right=0)
        for axis, cells in zip(windows, extra, strict=True)
    )
    yield tuple((0, cells) for cells in extra), tuple(whole)


def _surplus(transposed: bool, axis: Axis, made: Axis, sides: tuple[int, int]) -> tuple[int, int] | None:
    """What the call gives before and after the source's result, or None if that is no part of it."""
    if (axis.span, axis.stride) != (made.span, made.stride):
        return None
    if transposed:
        cut = axis.left - made.left, made.size - axis.size - axis.left + made.left
        return cut if min(cut) >= 0 else None
    return (
        (0, made.outputs - axis.outputs) if axis.left == made.left + sides[0] and made.outputs >= axis.outputs else None
    )


def convert_weight(
    op: Convolve, shape: Shape, problem: Convolution, target: TargetFramework, weight: ArrayLike
) -> Array:
    array = as_array(weight, "the weight")
    if array.shape != shape:
        raise SashError(f"the weight has shape {array.shape}, but {op} was translated for {shape}. Pass that weight.")
    taken = _as_taken(problem, target)
    taps = (
        slice(None, None, one.dilation // other.dilation)
        for one, other in zip(problem.windows, taken.windows, strict=True)
    )
    spread = np.zeros(taken.weight_shape, array.dtype)
    spread[:, :, :, *taps] = op.canonical_weight(array, problem)
    return np.array(target.weight(spread, problem), order="C")


def converted_shape(problem: Convolution, target: TargetFramework) -> Shape:
    return target.weight(np.broadcast_to(np.float32(0), _as_taken(problem, target).weight_shape), problem).shape
