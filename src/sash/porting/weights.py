"""From one framework's arrangement of a weight to another's, both as a function and as its source."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.checks import as_array
from sash.ops.weights import KERNEL, WeightOrder, merged_shape
from sash.problems import Array


@dataclass(frozen=True, slots=True)
class Conversion:
    """The fields stand in the order in which they apply."""

    given: Shape
    flipped: Shape  # These are axes of the given weight.
    split: Shape
    permutation: Shape
    merged: Shape
    gaps: Shape  # The taps move so far apart along each axis, with zeros between them.

    @property
    def shape(self) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.merged, self.gaps, strict=True))

    def __call__(self, weight: ArrayLike) -> Array:
        array = as_array(weight, "the weight")
        if array.shape != self.given:
            raise SashError(f"the weight has shape {array.shape}, but was translated for {self.given}. Pass that one.")
        moved = np.flip(array, self.flipped).reshape(self.split).transpose(self.permutation).reshape(self.merged)
        spread = np.zeros(self.shape, array.dtype)
        spread[tuple(slice(None, None, gap) for gap in self.gaps)] = moved
        return spread

    @property
    def moves(self) -> str:
        """An expression for all but the gaps."""
        text, shape = "weight", self.given
        if self.flipped:
            text += f"[{', '.join('::-1' if axis in self.flipped else ':' for axis in range(max(self.flipped) + 1))}]"
        if self.permutation != tuple(sorted(self.permutation)):
            text += f".reshape{self.split}" * (self.split != shape) + f".transpose{self.permutation}"
            shape = tuple(self.split[axis] for axis in self.permutation)
        return text + f".reshape{self.merged}" * (self.merged != shape)

    def statements(self) -> list[str]:
        """The body of a function of `weight`, which may use NumPy as `np`. It is empty if nothing changes."""
        if max(self.gaps) == 1:
            return [f"return {self.moves}.copy()"] * (self.moves != "weight")
        taps = ", ".join(f"::{gap}" if gap > 1 else ":" for gap in self.gaps)
        return [f"spread = np.zeros({self.shape}, weight.dtype)", f"spread[{taps}] = {self.moves}", "return spread"]


def conversion(
    source: WeightOrder, target: WeightOrder, canonical: Shape, *, flips: bool, gaps: Shape = ()
) -> Conversion:
    """`canonical` is (groups, filters, channels, *kernel), and `gaps` has an entry for each axis of the kernel."""
    given, merged = merged_shape(source, canonical), merged_shape(target, canonical)
    flipped = tuple(number for number, own in enumerate(source) if flips and own[0] >= KERNEL and given[number] > 1)
    apart = tuple(gaps[own[0] - KERNEL] if gaps and own[0] >= KERNEL else 1 for own in target)
    if (permutation := _of_whole_axes(source, target, canonical)) is not None:
        return Conversion(given, flipped, given, permutation, merged, apart)
    before, after = ([axis for own in order for axis in own if canonical[axis] > 1] for order in (source, target))
    split = tuple(canonical[axis] for axis in before)
    return Conversion(given, flipped, split, tuple(map(before.index, after)), merged, apart)


def _of_whole_axes(source: WeightOrder, target: WeightOrder, canonical: Shape) -> Shape | None:
    """The transposition, if no axis has to be split."""

    def long(merged: Shape) -> Shape:
        return tuple(axis for axis in merged if canonical[axis] > 1)

    found: list[int] = []
    for wanted in target:
        options = [number for number, own in enumerate(source) if number not in found and long(own) == long(wanted)]
        if not options:
            return None
        found.append(max(options, key=lambda number: len({*source[number]} & {*wanted})))
    return tuple(found) if len(found) == len(source) else None
