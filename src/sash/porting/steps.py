"""The steps of a translation, in no framework's words. Each takes the tensor that the one before it gave.

An `axis` is negative: it counts from the end of that tensor, which is in the target's layout.
"""

from dataclasses import dataclass
from typing import Literal

from sash.geometry.axes import AdaptiveAxis, Shape, Windows
from sash.geometry.borders import Mode
from sash.ops.operation import Operation

Sides = tuple[tuple[int, int], ...]  # left and right, for each spatial axis
Runs = tuple[tuple[float, int], ...]  # a vector, as each value and how often it repeats


@dataclass(frozen=True, slots=True)
class NativeCall:
    """One of the target's own functions, as sash's dialect for the target has it."""

    op: Operation
    rank: int
    splits: int = 1  # a convolution is called once for each of so many groups
    sizes: Shape = ()  # of the spatial axes that a convolution was made for


@dataclass(frozen=True, slots=True)
class Pad:
    sides: Sides
    value: float
    mode: Mode = "constant"  # Only a pad that the source itself has may repeat cells.


@dataclass(frozen=True, slots=True)
class Crop:
    sides: Sides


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


@dataclass(frozen=True, slots=True)
class Mix:
    """Average each window, by a product with a matrix of cells by outputs."""

    axis: int
    windows: AdaptiveAxis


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


Step = NativeCall | Pad | Crop | Combine | Map | Gather | Mix | Reshape | Cast | Empty | ConvertIndices


def padded(sizes: Shape, sides: Sides) -> Shape:
    return tuple(size + left + right for size, (left, right) in zip(sizes, sides, strict=True))


def padding(sides: Sides, value: float = 0.0) -> list[Step]:
    return [Pad(sides, value)] if any(map(any, sides)) else []


def cropping(sides: Sides) -> list[Step]:
    return [Crop(sides)] if any(map(any, sides)) else []
