"""The steps of a translation, in no framework's words. Each takes the tensor that the one before it gave.

An `axis` is negative: it counts from the end of that tensor, which is in the target's layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sash.geometry import rules
from sash.geometry.axes import AdaptiveAxis, Axis, Shape, Windows
from sash.geometry.borders import Border, Mode
from sash.geometry.pads import Sides
from sash.ops.operation import Operation

Runs = tuple[tuple[float, int], ...]  # a vector, as each value and how often it repeats


@dataclass(frozen=True, slots=True)
class NativeCall:
    """One of the target's own functions, as sash's dialect for the target has it."""

    op: Operation
    rank: int
    splits: int = 1  # a convolution is called once for each of so many groups
    sizes: Shape = ()  # of the spatial axes that a convolution was made for
    groups: int = 1


@dataclass(frozen=True, slots=True)
class Pad:
    sides: Sides
    value: float
    mode: Mode = "constant"  # Only a pad that the source itself has may repeat cells.


@dataclass(frozen=True, slots=True)
class Same:
    """Padding of the "same" kind, which follows from the sizes of the spatial axes."""

    spans: Shape
    strides: Shape
    odd_cell_left: bool


@dataclass(frozen=True, slots=True)
class PadSame:
    same: Same
    value: float


@dataclass(frozen=True, slots=True)
class Repeat:
    """A pad with copies of cells that the target has no mode for, as a gather."""

    axis: int
    size: int
    left: int
    right: int
    border: Border


@dataclass(frozen=True, slots=True)
class Crop:
    sides: Sides


@dataclass(frozen=True, slots=True)
class Subsample:
    every: Shape  # Along each spatial axis, one cell in so many is kept.


@dataclass(frozen=True, slots=True)
class DropAxes:
    """Take off the spatial axes, which have one cell each."""

    rank: int


@dataclass(frozen=True, slots=True)
class Divided:
    """The result of some steps, over that of others on a tensor of ones. That gives the divisors for any size."""

    numerator: tuple["Step", ...]
    denominator: tuple["Step", ...]


@dataclass(frozen=True, slots=True)
class Combine:
    """Multiply by a vector along an axis, or add one. A single run is a plain number, and suits any size."""

    operator: Literal["*", "+"]
    axis: int
    runs: Runs


@dataclass(frozen=True, slots=True)
class Map:
    function: Literal["negate", "absolute", "power", "signed_power"]
    exponent: float = 1.0


@dataclass(frozen=True, slots=True)
class Gather:
    """Collect each window's cells, and reduce them. Nothing is padded, and a short window repeats its last cell."""

    axis: int
    windows: Windows
    reduce: Literal["max", "sum"]
    is_open: bool = False  # The axis's size is read from the tensor.


@dataclass(frozen=True, slots=True)
class Mix:
    """Average each window, by a product with a matrix of cells by outputs."""

    axis: int
    windows: AdaptiveAxis
    is_open: bool = False


@dataclass(frozen=True, slots=True)
class Reshape:
    shape: Shape


@dataclass(frozen=True, slots=True)
class Cast:
    dtype: str


@dataclass(frozen=True, slots=True)
class Empty:
    """A result with no cells."""

    shape: Shape


@dataclass(frozen=True, slots=True)
class ConvertIndices:
    """Turn the call's indices into the source's."""

    modulus: int | None
    dtype: str


Step = (
    NativeCall | Pad | PadSame | Repeat | Crop | Subsample | DropAxes | Divided | Combine | Map | Gather | Mix | Reshape
    | Cast | Empty | ConvertIndices
)  # fmt: skip
Padding = Sides | Same


def both_sames(windows: Sequence[Axis]) -> list[Same]:
    spans, strides = (tuple(getattr(axis, name) for axis in windows) for name in ("span", "stride"))
    return [Same(spans, strides, odd_cell_left) for odd_cell_left in (False, True)]


def sides_at(amounts: Padding, sizes: Shape) -> Sides:
    if not isinstance(amounts, Same):
        return amounts
    axes = map(Axis, sizes, amounts.spans, amounts.strides)
    return tuple(
        (own.left, own.right) for own in (rules.same(axis, odd_cell_left=amounts.odd_cell_left) for axis in axes)
    )


def padded(sizes: Shape, sides: Sides) -> Shape:
    return tuple(size + left + right for size, (left, right) in zip(sizes, sides, strict=True))


def padding(amounts: Padding, value: float = 0.0) -> list[Step]:
    """A negative side crops."""
    if isinstance(amounts, Same) and max(map(min, amounts.spans, amounts.strides)) > 1:
        return [PadSame(amounts, value)]
    sides = sides_at(amounts, amounts.spans) if isinstance(amounts, Same) else amounts
    added = tuple((max(left, 0), max(right, 0)) for left, right in sides)
    cuts = tuple((max(-left, 0), max(-right, 0)) for left, right in sides)
    return [*([Pad(added, value)] if any(map(any, added)) else []), *cropping(cuts)]


def cropping(sides: Sides) -> list[Step]:
    return [Crop(sides)] if any(map(any, sides)) else []
