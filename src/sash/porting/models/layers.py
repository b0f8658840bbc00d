"""A model's window layers, and what keeps each from porting plainly."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

from sash.explaining.explanation import Explanation
from sash.explaining.words import plural
from sash.geometry.axes import Shape
from sash.geometry.policies import Total
from sash.graph.profile import aligned
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.viewed import as_viewed
from sash.porting.input_pad import is_neutral
from sash.runtime.lazy import cached_property


@dataclass(frozen=True, repr=False)
class Layer:
    """One pooling or convolution of a model. A pad before it and a crop after it are part of its operation."""

    name: str
    op: Operation
    shapes: tuple[Shape, ...]  # There is one for each input of the operation.

    @cached_property
    def explanation(self) -> Explanation:
        return self.op.explain(*self.shapes)

    @property
    def output_shape(self) -> Shape:
        return self.explanation.output_shape

    @property
    def sliding_axes(self) -> Shape:
        return tuple(axis.axis for axis in self.explanation.axes)

    @property
    def has_channels_last(self) -> bool:
        return len(self.shapes[0]) - 1 not in self.sliding_axes

    @property
    def channels(self) -> int:
        """Those of its input."""
        return [1, *(size for axis, size in enumerate(self.shapes[0]) if axis not in self.sliding_axes)][-1]

    @property
    def padding(self) -> tuple[tuple[int, int], ...]:
        """The left and the right of each axis that the windows slide along."""
        return tuple((axis.padding_left, axis.padding_right) for axis in self.explanation.axes)

    @property
    def marks(self) -> tuple[str, ...]:
        """What another framework's layer of the same name may well do otherwise."""
        return tuple(self._marks())

    def _marks(self) -> Iterator[str]:
        whole, axes = as_viewed(self.op), self.explanation.axes
        if any(left != right for left, right in self.padding):
            yield "uneven padding"
        if any(axis.overhang for axis in axes):
            yield "overhang"
        rounds_up = dict(whole.core.call.arguments).get("ceil_mode")
        if any(axis.dropped_window and (axis.unread_cells or rounds_up) for axis in axes):
            yield "dropped window"
        if any(axis.windows and axis.kernel is None for axis in axes):
            yield "uneven windows"
        if whole.pad and not is_neutral(whole.pad, whole.core):
            yield f"padded with {whole.pad.border.contents}"
        if isinstance(whole.core, Pool) and isinstance(total := whole.core.reduction, Total):
            is_cut = any(window.cells < (axis.kernel or 0) for axis in axes for window in axis.windows)
            if total.power == 1 and total.divisor not in (1, prod(axis.kernel or 1 for axis in axes)):
                yield f"divisor of {total.divisor:g}"
            elif is_cut and (total.counted or total.divisor != 1):
                yield f"divisor {'leaves out' if total.counted == 'real' and not whole.pad else 'counts'} padding"

    def as_data(self) -> dict[str, Any]:
        fields = ("shapes", "output_shape", "padding", "marks")
        return {"name": self.name, "call": str(self.op), **{field: getattr(self, field) for field in fields}}

    def __repr__(self) -> str:
        return f"{printable(self.name)}: {self.op} on {self.shapes[0]}"


class Layers(list[Layer]):
    """A list, in the order in which the layers run, that prints as a table."""

    def to_json(self) -> str:
        return json.dumps({"layers": [layer.as_data() for layer in self]}, indent=2)

    def __repr__(self) -> str:
        if not self:
            return "The model has no pooling and no convolution."
        rows = [("Layer", "Input", "Output", "Padding", "Marks", "Call")]
        for layer in self:
            source, result = ("x".join(map(str, shape)) for shape in (layer.shapes[0], layer.output_shape))
            padding = " ".join(f"{left},{right}" for left, right in layer.padding)
            rows.append((printable(layer.name), source, result, padding, ", ".join(layer.marks), str(layer.op)))
        marked = sum(bool(layer.marks) for layer in self)
        return f"{aligned(rows, '<<<<<<')}\n{plural(len(self), 'layer')}, of which {marked} may not port plainly."


def printable(name: str) -> str:
    """A name comes from a file, and must not steer the terminal."""
    return name if name.isprintable() else repr(name)
