"""An explanation, and how one is made from a problem."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any

from sash.explaining import facts, svg, text, words
from sash.explaining.facts import AxisFacts, Divisors
from sash.geometry.axes import Axis, Shape, Windows, windowed_shape
from sash.geometry.pads import InputPad
from sash.geometry.policies import Total
from sash.problems import Convolution, Pooling, Unpooling


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `op.explain` gives. Print it, show it in a notebook, or read its fields."""

    call: str
    input_shapes: tuple[Shape, ...]
    output_shape: Shape
    computes: str
    axes: tuple[AxisFacts, ...]
    transposed: bool = False
    divisor_rule: str | None = None
    divisors: Divisors | None = None  # over all axes: of the first window, a middle one and the last
    empty_window: str | None = None  # what the windows at the ends give, if one has no real cell
    nan: str | None = None
    indices: str | None = None
    strategy: str | None = None

    def __repr__(self) -> str:
        return "\n".join([self.call, *text.table(self._summary()), *text.drawings(self.axes, self.transposed)])

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def to_svg(self) -> str:
        """A picture, the same on every machine."""
        summary = {label: fact for label, fact in self._summary().items() if label != "strategy"}
        return svg.picture(self.call, summary, self.axes, self.transposed)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def _summary(self) -> dict[str, str]:
        summary: dict[str, Any] = {
            "shape": f"{' and '.join(map(str, self.input_shapes))} -> {self.output_shape}",
            "computes": self.computes,
            "divisor": self.divisor_rule,
            "divides by": self.divisors and text.divisors(self.divisors),
            "no real cell": self.empty_window and f"gives {self.empty_window}",
            "NaN": self.nan,
            "indices": self.indices,
            "strategy": self.strategy,
        }
        return {label: fact for label, fact in summary.items() if fact}


def of_pooling(call: str, problem: Pooling, *, ceil_mode: bool) -> Explanation:
    reduction = problem.reduction
    total = reduction if isinstance(reduction, Total) else None
    placed = zip(problem.axes, problem.windows, strict=True)
    axes = tuple(facts.sliding(number, axis, total, ceil_mode=ceil_mode) for number, axis in placed)
    explanation = Explanation(
        call,
        (problem.shape,),
        problem.output_shape,
        f"{words.function(reduction)} of each window{_of_border(problem.windows)}",
        axes,
        nan=words.nan(reduction),
        indices=words.indices(problem.numbering) if problem.numbering else None,
    )
    if not all(axis.windows for axis in axes):
        return explanation
    unbordered = [own for own, axis in zip(axes, problem.windows, strict=True) if not axis.border]
    empty = [window for axis in unbordered for window in axis.windows if not window.cells]
    values = sorted({words.empty_value(reduction, window.divisor != 0) for window in empty})
    explanation = replace(explanation, empty_window=" or ".join(values) or None)
    if total is None or (total.counted is None and total.divisor == 1):
        return explanation
    counts = [asdict(axis.divisors or Divisors(1, 1, 1)) for axis in axes]
    divisors = Divisors(**{place: total.divisor * prod(count[place] for count in counts) for place in counts[0]})
    rule = words.divisor(total, has_border=len(unbordered) < len(axes))
    return replace(explanation, divisor_rule=rule, divisors=divisors)


def after_pad(inner: Explanation, pad: InputPad) -> Explanation:
    """The pad's cells are drawn as padding, where the windows have padding at all."""
    pads = pad.by_axis(len(inner.input_shapes[0]))
    pad.require_along([own.axis for own in inner.axes], len(inner.input_shapes[0]))
    axes = tuple(
        facts.over_real_cells(own, pads[own.axis]) if own.axis in pads and own.kernel and not inner.transposed else own
        for own in inner.axes
    )
    return replace(inner, computes=f"{inner.computes}, after {pad}, which windows take for cells", axes=axes)


def of_unpooling(call: str, problem: Unpooling) -> Explanation:
    sizes = [(number, problem.shape[number], problem.output_shape[number]) for number in problem.axes]
    return Explanation(
        call,
        (problem.shape, problem.shape),
        problem.output_shape,
        "zeros, with each value at its index; the window only sets the output's size",
        tuple(AxisFacts(*axis) for axis in sizes if axis[1] != axis[2]),
        indices=f"row-major within {words.axes(problem.axes)} of the output",
    )


def of_convolution(
    call: str, problem: Convolution, shapes: tuple[Shape, ...], output_shape: Shape, first_axis: int
) -> Explanation:
    describe = facts.spreading if problem.transposed else facts.sliding
    action = "each cell spread over a window" if problem.transposed else "the weighted sum of each window"
    inputs, outputs = (words.plural(shape[1], "channel") for shape in (problem.input_shape, problem.output_shape))
    grouping, bias = f" in {problem.groups} groups" * (problem.groups > 1), ", plus a bias" * problem.epilogue.bias
    return Explanation(
        call,
        shapes,
        output_shape,
        f"{action}, from {inputs} to {outputs}{grouping}{bias}{_of_border(problem.windows)}",
        tuple(describe(number, axis) for number, axis in enumerate(problem.windows, first_axis)),
        problem.transposed,
    )


def of_correlation(call: str, shapes: tuple[Shape, ...], windows: Mapping[int, Axis]) -> Explanation:
    computes = f"the weighted sum of each window{_of_border([*windows.values()])}"
    axes = tuple(facts.sliding(number, windows[number]) for number in sorted(windows))
    return Explanation(call, shapes, windowed_shape(shapes[0], windows, windows.values()), computes, axes)


def _of_border(windows: Sequence[Windows]) -> str:
    return next((f", where the padding holds {axis.border.contents}" for axis in windows if axis.border), "")
