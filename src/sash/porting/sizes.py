"""For which input sizes a translation holds, and the choice of the one that holds for most."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from math import prod

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, Windows
from sash.porting.steps import Step

MOST_TRIED = 128  # remainders, and small sizes. Past that, a translation claims less than is true.


@dataclass(frozen=True, slots=True)
class Sizes:
    """Those from `least` up that leave one of the remainders. With no remainders, `least` alone."""

    least: int
    period: int = 1
    remainders: tuple[int, ...] = ()

    def __contains__(self, size: int) -> bool:
        return size == self.least or (size > self.least and size % self.period in self.remainders)

    @property
    def share(self) -> float:
        return len(self.remainders) / self.period

    def describe(self, name: str) -> str:
        if not self.remainders:
            return f"{name} = {self.least}"
        if self.share == 1:
            return f"any {name}" if self.least <= 1 else f"{name} >= {self.least}"
        remainders = f"= {self.remainders[0]}" if len(self.remainders) == 1 else f"in {self.remainders}"
        return f"{name} >= {self.least} with {name} % {self.period} {remainders}"


ANY = Sizes(0, 1, (0,))
NONEMPTY = Sizes(1, 1, (0,))


@dataclass(frozen=True, slots=True)
class Recipe:
    steps: Sequence[Step]
    sizes: tuple[Sizes, ...]  # of the spatial axes


# The steps that one candidate call needs for an input of these spatial sizes, or None if it cannot serve.
Fit = Callable[[Shape], list[Step] | None]


def only(sizes: Shape) -> tuple[Sizes, ...]:
    return tuple(map(Sizes, sizes))


def attempt(fit: Fit, sizes: Shape) -> list[Step] | None:
    try:
        return fit(sizes)
    except SashError:  # the source or the target refuses this size
        return None


def best(fits: Iterable[Fit], sizes: Shape, windows: Sequence[Windows]) -> Recipe | None:
    """Of the candidates with the fewest steps, the first that holds for the most sizes."""
    found: list[tuple[Fit, list[Step]]] = []
    recipes: list[Recipe] = []
    for fit in fits:
        if (steps := attempt(fit, sizes)) and len(steps) > 1:
            found.append((fit, steps))
        elif steps:
            recipes.append(_widened(fit, steps, sizes, windows))
            if _share(recipes[-1]) == 1:
                break
    fewest = 1 if recipes else min((len(steps) for _, steps in found), default=0)
    for fit, steps in found:
        if len(steps) == fewest and not (recipes and _share(recipes[-1]) == 1):
            recipes.append(_widened(fit, steps, sizes, windows))
    return max(recipes, key=_share, default=None)


def _share(recipe: Recipe) -> float:
    return prod(sizes.share or 1e-3 for sizes in recipe.sizes)


def _widened(fit: Fit, steps: list[Step], sizes: Shape, windows: Sequence[Windows]) -> Recipe:
    """Steps hold wherever the same call needs the same steps. Windows are placed on each axis independently."""

    def along(entry: int) -> Callable[[int], bool]:
        return lambda size: attempt(fit, (*sizes[:entry], size, *sizes[entry + 1 :])) == steps

    return Recipe(steps, tuple(_extent(along(entry), sizes[entry], axis) for entry, axis in enumerate(windows)))


def _extent(holds: Callable[[int], bool], given: int, axis: Windows) -> Sizes:
    if not isinstance(axis, Axis):
        return Sizes(given)
    # Once the two edges are a window apart, one more stride of cells only adds one more window between them.
    period = axis.stride
    settled = axis.span + abs(axis.left) + abs(axis.right) + 2 * period
    if not holds(given + period * settled):
        return Sizes(given)
    tried = range(period) if period <= MOST_TRIED else [given % period]
    remainders = tuple(rest for rest in tried if holds(settled * period + rest))
    least = settled + (given - settled) % period
    smaller = merge(
        *(range(least - ((least - rest) % period or period), 0, -period) for rest in remainders), reverse=True
    )
    for size in islice(smaller, MOST_TRIED):
        if not holds(size):
            break
        least = size
    return Sizes(least, period, remainders) if given >= least and given % period in remainders else Sizes(given)
