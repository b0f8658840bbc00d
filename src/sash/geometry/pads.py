"""A pad that comes before an operation, as in F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 3, 2)."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.geometry.borders import Border

MOST_COPIES = 2**10  # A side that repeats cells has at most so many, because comparing lists them.

Sides = tuple[tuple[int, int], ...]  # These are the left and the right of each axis.


class AxisPad(NamedTuple):
    left: int = 0
    right: int = 0
    border: Border | None = None


@dataclass(frozen=True, slots=True)
class InputPad:
    sides: Sides
    border: Border
    axes: Literal["last", "all", "each"]  # The sides are those of the last axes, or of all, or one pair serves each.
    repeats_once: bool = True  # PyTorch and TensorFlow mirror or wrap an axis at most once, and NumPy without end.

    def __str__(self) -> str:
        return f"padding by {self.sides[0] if self.axes == 'each' else self.sides} with {self.border.contents}"

    def by_axis(self, rank: int) -> dict[int, AxisPad]:
        """The axes that it pads."""
        sides = self.sides * rank if self.axes == "each" else self.sides
        if len(sides) > rank or (self.axes == "all" and len(sides) < rank):
            raise SashError(f"the pad has sides for {len(sides)} axes, but the input has {rank}.")
        return {axis: AxisPad(*pair, self.border) for axis, pair in enumerate(sides, rank - len(sides)) if any(pair)}

    def transposed(self, order: Shape) -> "InputPad":
        """The same pad, for the array with its axes in this order."""
        pads = self.by_axis(len(order))
        sides = tuple(pads.get(axis, AxisPad())[:2] for axis in order)
        return InputPad(sides, self.border, "all", self.repeats_once)

    def applied_to(self, shape: Shape) -> Shape:
        padded = [*shape]
        for axis, (left, right, _) in self.by_axis(len(shape)).items():
            if shape[axis] < (self.border.least_size(max(left, right)) if self.repeats_once else 1):
                raise SashError(f"{self} does not fit the {shape[axis]} cells of axis {axis}. Pad less.")
            padded[axis] += left + right
        return tuple(padded)

    def require_along(self, sliding: Collection[int], rank: int) -> None:
        if others := sorted(self.by_axis(rank).keys() - set(sliding)):
            raise SashError(f"the pad lengthens axis {others[0]}, along which no window slides. Pad only {[*sliding]}.")
