"""For which input sizes a translation holds, and the choice among translations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from heapq import merge
from itertools import islice
from math import prod

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.sizes import Sizes, share
from sash.porting.steps import Step

MOST_TRIED = 128  # remainders, and small sizes. Past that, a translation claims less than is true.


class Wish(Enum):
    """What counts for more than having few steps."""

    NOTHING = auto()
    SAME_AT_EVERY_SIZE = auto()
    EVERY_SIZE = auto()


@dataclass(frozen=True, slots=True)
class Recipe:
    steps: Sequence[Step]
    sizes: tuple[Sizes, ...]  # of the spatial axes

    @property
    def share(self) -> float:
        return prod(share(sizes) or 1e-3 for sizes in self.sizes)


# The steps that one candidate call needs for an input of these spatial sizes, or None if it cannot serve.
Fit = Callable[[Shape], list[Step] | None]


def only(sizes: Shape) -> tuple[Sizes, ...]:
    return tuple(Sizes((size,)) for size in sizes)


def attempt(fit: Fit, sizes: Shape) -> list[Step] | None:
    try:
        return fit(sizes)
    except SashError:  # the source or the target refuses this size
        return None


def best(fits: Iterable[Fit], general: Iterable[Fit], sizes: Shape, windows: Sequence[Windows]) -> Recipe | None:
    """The shortest of `fits`, unless that holds only for some sizes and one of `general` holds for all."""
    shortest = _shortest(fits, sizes, windows)
    if shortest and shortest.share == 1:
        return shortest
    found = sorted([(fit, steps) for fit in general if (steps := attempt(fit, sizes))], key=lambda own: len(own[1]))
    recipes = (_widened(fit, steps, sizes, windows) for fit, steps in found)
    return next((recipe for recipe in recipes if recipe.share == 1), shortest)


def _shortest(fits: Iterable[Fit], sizes: Shape, windows: Sequence[Windows]) -> Recipe | None:
    """Of the candidates with the fewest steps, the first that holds for the most sizes."""
    found: list[tuple[Fit, list[Step]]] = []
    recipes: list[Recipe] = []
    for fit in fits:
        if (steps := attempt(fit, sizes)) and len(steps) > 1:
            found.append((fit, steps))
        elif steps:
            recipes.append(_widened(fit, steps, sizes, windows))
            if recipes[-1].share == 1:
                break
    fewest = 1 if recipes else min((len(steps) for _, steps in found), default=0)
    for fit, steps in found:
        if len(steps) == fewest and not (recipes and recipes[-1].share == 1):
            recipes.append(_widened(fit, steps, sizes, windows))
    return max(recipes, key=lambda recipe: recipe.share, default=None)


def _widened(fit: Fit, steps: list[Step], sizes: Shape, windows: Sequence[Windows]) -> Recipe:
    """Steps hold wherever the same call needs the same steps. Windows are placed on each axis independently."""

    def along(entry: int) -> Callable[[int], bool]:
        return lambda size: attempt(fit, (*sizes[:entry], size, *sizes[entry + 1 :])) == steps

    return Recipe(steps, tuple(_extent(along(entry), sizes[entry], axis) for entry, axis in enumerate(windows)))


def _extent(holds: Callable[[int], bool], given: int, axis: Windows) -> Sizes:
    if not isinstance(axis, Axis):
        return Sizes((given,))
    # Once the two edges are a window apart, one more stride of cells only adds one more window between them.
    period = axis.stride
    settled = axis.span + abs(axis.left) + abs(axis.right) + 2 * period
    if not holds(given + period * settled):
        return Sizes((given,))
    tried = range(period) if period <= MOST_TRIED else [given % period]
    remainders = tuple(rest for rest in tried if holds(settled * period + rest))
    start = settled + (given - settled) % period
    smaller = merge(
        *(range(start - ((start - rest) % period or period), 0, -period) for rest in remainders), reverse=True
    )
    for size in islice(smaller, MOST_TRIED):
        if not holds(size):
            break
        start = size
    found = Sizes((), start, period, remainders)
    return found if given in found else Sizes((given,))
