"""The recipe for a convolution: one call of the target, with at most a pad before it and a crop after it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from operator import sub

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, ceil_div
from sash.geometry.pads import Sides
from sash.ops.convolution import Convolve
from sash.ops.weights import WeightOrder
from sash.porting.layouts import AxisRoles
from sash.porting.recipes import Fit, Recipe, Wish, best
from sash.porting.steps import NativeCall, Padding, Step, both_sames, cropping, padded, padding, sides_at
from sash.porting.targets.base import TargetFramework, built
from sash.porting.weights import Conversion, conversion
from sash.problems import Convolution


def recipe_for(
    op: Convolve, shape: Shape, problem: Convolution, arrangement: AxisRoles, target: TargetFramework, wish: Wish
) -> Recipe:
    kernel = tuple(axis.kernel for axis in problem.windows)
    given, taken = arrangement.sizes(shape), _as_taken(problem, target)
    spans = tuple(axis.kernel for axis in taken.windows)
    splits = 1 if target.takes_groups(problem) else problem.groups

    @cache
    def place(sizes: Shape) -> tuple[Axis, ...]:
        return op.place(arrangement.resized(shape, sizes), kernel)

    def fit(native: Convolve, amounts: Padding, sizes: Shape) -> list[Step] | None:
        sides = sides_at(amounts, sizes)
        grown = target.grown(native, tuple(map(sub, sizes, given)))
        made = grown.place(target.shape(problem.batch, 1, padded(sizes, sides)), spans)
        surplus = tuple(map(partial(_surplus, problem.transposed), place(sizes), made, sides))
        cuts = tuple(cut for cut in surplus if cut is not None)
        if len(cuts) < len(sizes) or not target.convolves_rightly(grown, made):
            return None
        call = NativeCall(native, len(sizes), splits, padded(given, sides_at(amounts, given)), problem.groups)
        steps = [*padding(amounts), call, *cropping(cuts)]
        return steps if target.composes or len(steps) == 1 else None

    def fits(forms: Iterable[tuple[Padding, tuple[Axis, ...]]]) -> Iterator[Fit]:
        for amounts, windows in forms:
            for native in built(target.convolutions(replace(taken, windows=windows, groups=problem.groups // splits))):
                yield partial(fit, native, amounts)

    general: list[tuple[Padding, tuple[Axis, ...]]] = [*_forms(taken)] if wish is Wish.EVERY_SIZE else []
    if wish is not Wish.NOTHING and target.reads_sizes and not problem.transposed:
        bare = tuple(replace(axis, left=0, right=0, overhang=0) for axis in taken.windows)
        general += [(same, bare) for same in both_sames(bare)]
    if (found := best(fits(_forms(taken)), fits(general), given, problem.windows)) is None:
        lefts, rights = zip(*((axis.left, axis.end - axis.size) for axis in problem.windows), strict=True)
        raise SashError(
            f"it needs a left padding of {lefts} and a right padding of {rights}, which no call of {target.name} "
            "takes. Translate it to another target, where it is padded and cropped in steps."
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
    # The whole reach of the taps, to be cropped. Zeros around the input lengthen it, and those cells get the bias.
    longer = tuple(replace(axis, size=axis.size + axis.left + max(0, axis.right), left=0) for axis in windows)
    yield ((0, 0),) * len(windows), tuple(replace(axis, right=min(0, axis.right)) for axis in longer)
    zeros = tuple((ceil_div(max(0, -a.left), a.stride), ceil_div(max(0, -a.right), a.stride)) for a in windows)
    whole = (
        replace(axis, size=axis.padded + sum(cells) * axis.stride, left=0, right=0)
        for axis, cells in zip(windows, zeros, strict=True)
    )
    yield zeros, tuple(whole)


def _surplus(transposed: bool, axis: Axis, made: Axis, sides: tuple[int, int]) -> tuple[int, int] | None:
    """What the call gives before and after the source's result, or None if that is no part of it."""
    if (axis.span, axis.stride) != (made.span, made.stride):
        return None
    if transposed:
        before = axis.left - made.left + sides[0] * axis.stride
        cut = before, made.size - axis.size - before
        return cut if min(cut) >= 0 else None
    return (
        (0, made.outputs - axis.outputs) if axis.left == made.left + sides[0] and made.outputs >= axis.outputs else None
    )


def conversion_for(order: WeightOrder, problem: Convolution, target: TargetFramework, *, flips: bool) -> Conversion:
    """From the source's order of axes, and whether it flips the kernel."""
    taken = _as_taken(problem, target).windows
    gaps = tuple(one.dilation // other.dilation for one, other in zip(problem.windows, taken, strict=True))
    flips = flips != target.flips_kernel(problem)
    return conversion(order, target.weight_order(problem), problem.weight_shape, flips=flips, gaps=gaps)
