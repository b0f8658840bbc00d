"""What frameworks disagree on once the windows are placed, as data."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from sash.geometry.axes import AdaptiveAxis, Shape, Windows


@dataclass(frozen=True, slots=True)
class Extremum:
    """A maximum or a minimum. Padding never wins, and of equal cells the first in row-major order does.

    By default a NaN wins, and the last one takes the index. A window with no winner has index -1 and gives the
    worst value of the type, an infinity where there is one.
    """

    largest: bool = True
    absolute: bool = False
    skip_nan: bool = False  # a window with nothing else gives NaN
    # Start from the lowest finite value of the input's type, or of float32. Only a larger cell wins, so never a NaN.
    floor: Literal["own", "float32"] | None = None


# Which taps an average counts: those on real cells; those on cells or declared padding; the same with the left
# padding taken for both sides; or all of them, the overhang too. The cells of a border always count.
Counted = Literal["real", "padded", "mirrored", "all"]


@dataclass(frozen=True, slots=True)
class Total:
    """(sum(cell ** power) / (count * divisor)) ** (1 / power): a sum, an average or an Lp norm."""

    counted: Counted | None = None  # None: the count is 1
    divisor: float = 1.0
    empty_is_zero: bool = False  # else a count of 0 gives NaN
    power: float = 1.0
    absolute: bool = False
    signed_root: bool = False  # the root of a negative sum is negative, not NaN
    flat_at_zero: bool = False  # a result of 0 passes no gradient
    skip_nan: bool = False  # a NaN is neither summed nor counted
    truncate: bool = False  # an integer quotient rounds toward zero, not to the nearest even

    def counted_range(self, axis: Windows) -> tuple[int, int]:
        """The positions [low, high) at which a tap is counted."""
        if isinstance(axis, AdaptiveAxis) or (self.counted == "real" and not axis.border):
            return 0, axis.size
        if self.counted == "padded" or (axis.border and self.counted != "all"):
            return -axis.left, axis.size + axis.right
        if self.counted == "mirrored":
            return -axis.left, axis.size + max(axis.left, 0)  # Kernels rely on every real cell being counted.
        return -axis.left, axis.end


Reduction = Extremum | Total


@dataclass(frozen=True, slots=True)
class Numbering:
    """How an index names an input cell: by its flat, row-major position in some of the axes."""

    scope: Literal["plane", "sample", "tensor"] = "plane"  # the pooled axes; all but the first; all
    column_major: bool = False  # of the pooled axes alone
    dtype: str = "int64"

    def steps(self, shape: Shape, pooled: tuple[int, ...]) -> tuple[int, ...]:
        """What one step along each axis adds to the index."""
        order = list(pooled if self.scope == "plane" else range(self.scope == "sample", len(shape)))
        if self.column_major:
            order = [pooled[-1 - pooled.index(axis)] if axis in pooled else axis for axis in order]
        steps = {axis: prod(shape[later] for later in order[place + 1 :]) for place, axis in enumerate(order)}
        return tuple(steps.get(axis, 0) for axis in range(len(shape)))
