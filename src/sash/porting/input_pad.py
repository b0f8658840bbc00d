"""A pad that a pasted call applies to its input first, as in F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 3, 2)."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import inf
from typing import Literal, NamedTuple

from sash.errors import SashError
from sash.explaining.explanation import Explanation
from sash.explaining.facts import AxisFacts, WindowFacts
from sash.geometry.axes import Axis, Shape, Windows, inside
from sash.geometry.borders import Border
from sash.geometry.policies import Extremum, Total
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool, Unpool

MOST_COPIES = 2**10  # A side that repeats cells has at most so many, because comparing lists them.


class AxisPad(NamedTuple):
    left: int = 0
    right: int = 0
    border: Border | None = None


@dataclass(frozen=True, slots=True)
class InputPad:
    sides: tuple[tuple[int, int], ...]
    border: Border
    axes: Literal["last", "all", "each"]  # The sides are those of the last axes, or of all, or one pair serves each.

    def __str__(self) -> str:
        return f"padding by {self.sides[0] if self.axes == 'each' else self.sides} with {held_in(self.border)}"

    def by_axis(self, rank: int) -> dict[int, AxisPad]:
        """The axes that it pads."""
        sides = self.sides * rank if self.axes == "each" else self.sides
        if len(sides) > rank or (self.axes == "all" and len(sides) < rank):
            raise SashError(f"the pad has sides for {len(sides)} axes, but the input has {rank}.")
        return {axis: AxisPad(*pair, self.border) for axis, pair in enumerate(sides, rank - len(sides)) if any(pair)}

    def applied_to(self, shape: Shape) -> Shape:
        padded = [*shape]
        for axis, (left, right, _) in self.by_axis(len(shape)).items():
            if shape[axis] < self.least_size(max(left, right)):
                raise SashError(f"{self} does not fit the {shape[axis]} cells of axis {axis}. Pad less.")
            padded[axis] += left + right
        return tuple(padded)

    def least_size(self, side: int) -> int:
        """The frameworks mirror or wrap an axis at most once."""
        return {"constant": 0, "edge": 1, "reflect": side + 1}.get(self.border.mode, side)

    def require_suits(self, op: Operation, rank: int, sliding: Collection[int]) -> None:
        if isinstance(op, Unpool) or (isinstance(op, Pool) and op.numbering):
            raise SashError(f"{op} has indices, which a pad before it would shift. Give the call the padded shape.")
        if others := sorted(self.by_axis(rank).keys() - set(sliding)):
            raise SashError(f"the pad lengthens axis {others[0]}, along which no window slides. Pad only {[*sliding]}.")

    def is_neutral_for(self, op: Operation) -> bool:
        """Whether the pad's cells add nothing to a window's sum, or can never win it."""
        if self.border.repeats_cells:
            return False
        if isinstance(op, Pool) and isinstance(op.reduction, Extremum):
            worst = 0 if op.reduction.absolute else -inf if op.reduction.largest else inf
            return self.border.value == worst
        return self.border.value == 0 and not (isinstance(op, Pool) and _power_of(op) < 0)

    def folded_into(self, op: Pool | Convolve, shape: Shape) -> Pool | Convolve | None:
        """The operation with this pad among its own padding, if that means the same. It is for translating alone."""
        pads = self.by_axis(len(shape))
        if not self.is_neutral_for(op) or (isinstance(op, Convolve) and op.transposed):
            return None
        if isinstance(op, Convolve):

            def windows(shape: Shape, kernel: Shape) -> tuple[Axis, ...]:
                placed = enumerate(
                    op.place(self.applied_to(shape), kernel), len(shape) - len(kernel) - op.channels_last
                )
                return tuple(_widened(axis, pads.get(number), may_be_padded=True) for number, axis in placed)

            return replace(op, place=windows)
        # An average counts the pad's cells, so it must count its own padding too, or have none.
        reduction = op.reduction
        if recounts := isinstance(reduction, Total) and reduction.counted in ("real", "mirrored"):
            reduction = replace(reduction, counted="padded")

        def place(shape: Shape) -> dict[int, Windows]:
            placed = op.place(self.applied_to(shape)).items()
            return {number: _widened(axis, pads.get(number), may_be_padded=not recounts) for number, axis in placed}

        try:
            place(shape)
        except SashError:
            return None
        return replace(op, place=place, reduction=reduction)


def _power_of(op: Pool) -> float:
    return op.reduction.power if isinstance(op.reduction, Total) else 1


def _widened(axis: Windows, pad: AxisPad | None, *, may_be_padded: bool) -> Axis:
    if not isinstance(axis, Axis) or min(axis.left, axis.right) < 0 or not (may_be_padded or axis.padded == axis.size):
        raise SashError("one padding cannot say both the pad and the call's own.")
    left, right, _ = pad or AxisPad()
    return replace(axis, size=axis.size - left - right, left=axis.left + left, right=axis.right + right)


def held_in(border: Border) -> str:
    copies = {"reflect": "reflected", "symmetric": "mirrored", "edge": "repeated", "wrap": "wrapped"}
    return f"{copies[border.mode]} cells" if border.repeats_cells else f"{border.value:g}"


def explain_padded(op: Operation, pad: InputPad, *shapes: Shape) -> Explanation:
    """The pad's cells are drawn as padding, where the windows have padding at all."""
    shape, *parameters = shapes
    inner, pads = op.explain(pad.applied_to(shape), *parameters), pad.by_axis(len(shape))
    pad.require_suits(op, len(shape), [facts.axis for facts in inner.axes])
    axes = [
        _over_real_cells(facts, pads[facts.axis]) if facts.axis in pads and facts.kernel and not inner.transposed
        else facts
        for facts in inner.axes
    ]  # fmt: skip
    computes = f"{inner.computes}, after {pad}, which windows take for cells"
    return replace(inner, call=f"{op} after {pad}", input_shapes=shapes, computes=computes, axes=tuple(axes))


def _over_real_cells(facts: AxisFacts, pad: AxisPad) -> AxisFacts:
    size = facts.size - pad.left - pad.right

    def moved(window: WindowFacts) -> WindowFacts:
        first, last = window.first - pad.left, window.last - pad.left
        return replace(
            window, first=first, last=last, cells=len(inside(range(first, last + 1, facts.dilation), 0, size))
        )

    return replace(
        facts,
        size=size,
        padding_left=facts.padding_left + pad.left,
        padding_right=facts.padding_right + pad.right,
        dropped_window=facts.dropped_window and moved(facts.dropped_window),
        unread_cells=min(max(facts.unread_cells - pad.right, 0), size),
        windows=tuple(map(moved, facts.windows)),
    )
