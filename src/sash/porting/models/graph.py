"""What the readers of all frameworks build: the window layers, and which of them feed which."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal, NamedTuple

from sash.dialects import plain
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.geometry.pads import Sides
from sash.ops.operation import Operation, blaming
from sash.ops.viewed import cropped_after, padded_first
from sash.porting.models.flows import Flow, Source, merged, summed
from sash.porting.models.layers import Layer, printable

Dims = tuple[int | None, ...]
# A reduction may be a global pool, or the mean inside a norm. A dense layer may stand for a 1x1 convolution.
Role = Literal["window", "reduction", "dense"]


class Node(NamedTuple):
    layer: Layer
    input: Flow
    role: Role

    @property
    def parents(self) -> frozenset[int]:
        return frozenset(source.layer for source in self.input.sources)

    @property
    def margins(self) -> str:
        """The pads and crops before it that are part of no layer, along its sliding axes."""
        axes, shape = self.layer.sliding_axes, self.layer.shapes[0]
        margins = [own for own in self.input.margins if any(any(own.sides[axis]) for axis in axes)]
        total = summed(own.sides for own in margins)
        sides = tuple(total[axis] for axis in axes if total and (shape[axis] > 1 or any(total[axis])))
        if not any(map(any, sides)):
            return "nothing"
        contents = " and ".join(sorted({own.contents for own in margins if own.contents}))
        if not contents:
            return f"a crop by {tuple((-left, -right) for left, right in sides)}"
        return f"padding by {sides} with {contents}"


@dataclass
class ModelGraph:
    """The nodes stand in an order in which they can run."""

    input_shapes: Sequence[Shape]
    nodes: list[Node] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # These name window layers that could not be read.
    notes: list[str] = field(default_factory=list)  # These say what was assumed of other layers.
    _uses: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, op: Operation, shapes: Sequence[Any], flow: Flow, role: Role = "window") -> Flow:
        """`shapes` are those that the operation is given, and so after any pad."""
        self._uses[name] += 1
        name += f" (use {self._uses[name]})" * (self._uses[name] > 1)
        with blaming(f"layer {name!r:.80}"):
            shapes = op.checked_shapes(shapes)
            rank = len(op.output_shape(*shapes))  # type: ignore[attr-defined]
        layer = Layer(name, op, tuple(shapes))
        if flow.pad:
            before = tuple(size - sum(pair) for size, pair in zip(shapes[0], flow.pad.sides, strict=True))
            with suppress(SashError):  # A pad of the channels, or one before indices, is no part of a layer.
                if (whole := Layer(name, padded_first(op, flow.pad), (before, *shapes[1:]))).explanation:
                    layer, flow = whole, replace(flow, pad=None)
        self.nodes.append(Node(layer, flow.with_pad_as_margin(), role))
        source = Source(len(self.nodes) - 1, ((0, 0),) * rank)
        return Flow(frozenset([source]), flow.is_data, tuple(range(rank)) if role == "window" else None)

    def add_reduction(self, name: str, shape: Shape, axes: Iterable[int], flow: Flow, *, is_maximum: bool) -> Flow:
        """A mean or a maximum that leaves one value of each plane is a global pool."""
        rank = len(shape)
        axes = tuple(sorted({axis % rank for axis in axes})) if rank else ()
        if not flow.is_data or not axes or 0 in shape:
            return merged([flow])
        if rank < 4 or axes not in (tuple(range(2, rank)), tuple(range(1, rank - 1))):
            if not (planes := self._planes_reduced(shape, axes, flow)):
                return merged([flow])
            (shape, axes), flow = planes, merged([flow])
        op = (plain.adaptive_max_pool if is_maximum else plain.adaptive_avg_pool)(1, axes=axes)
        return self.add(name, op, [shape], flow, "reduction")

    def _planes_reduced(self, shape: Shape, axes: Shape, flow: Flow) -> tuple[Shape, Shape] | None:
        """In 1-D, or once the planes are flattened or partly reduced, only the layer before tells what they were."""
        for number in sorted(source.layer for source in flow.sources):
            layer, _, role = self.nodes[number]
            result, sliding = layer.output_shape, layer.sliding_axes
            if role != "window" or len(result) != len(layer.shapes[0]):
                continue
            is_same = _count_besides(result, sliding) == _count_besides(shape, axes)
            if (sliding == axes) if result == shape else is_same:
                return result, sliding
        return None

    def add_dense(self, name: str, shape: Shape, outputs: int, flow: Flow) -> Flow:
        """It works on the last axis. It is no window layer, but exporters and ports trade it for one."""
        if not flow.is_data or not shape or 0 in (*shape, outputs):
            return merged([flow])
        shapes = [(1, shape[-1], prod(shape[:-1])), (outputs, shape[-1], 1)]
        return self.add(name, plain.conv(), shapes, merged([flow]), "dense")

    def finish(self, outputs: Iterable[Flow]) -> "ModelGraph":
        """A crop is part of the layer before it, if all that read that layer's result read it so cropped."""
        crops: dict[int, set[Sides]] = defaultdict(set)
        for number, crop in merged([*outputs, *(node.input for node in self.nodes)]).sources:
            crops[number].add(crop)
        taken = {number for number, own in crops.items() if len(own) == 1 and self._takes_crop(number, *own)}
        for number, node in enumerate(self.nodes):
            margins = tuple(margin for margin in node.input.margins if margin.of_layer not in taken)
            self.nodes[number] = node._replace(input=replace(node.input, margins=margins))
        return self

    def _takes_crop(self, number: int, crop: Sides) -> bool:
        layer = (node := self.nodes[number]).layer
        if len(crop) != len(layer.shapes[0]) or not any(map(any, crop)):
            return False
        if any(map(any, sides := tuple(crop[axis] for axis in layer.sliding_axes))):
            with suppress(SashError):  # Irregular windows and indices take none.
                if (whole := replace(layer, op=cropped_after(layer.op, sides))).explanation:
                    self.nodes[number] = node._replace(layer=whole)
                    return True
        return False

    def window_layers(self) -> list[Layer]:
        return [node.layer for node in self.nodes if node.role != "dense"]

    def note_unread(self, name: str, kind: str) -> None:
        self.unread.append(f"{printable(name)} is a {printable(kind)}, whose windows sash does not read.")

    def note_closed(self, name: str, kind: str) -> None:
        self.notes.append(f"{printable(name)} is a {printable(kind)}, whose code sash does not look into.")

    def warn(self) -> None:
        for note in dict.fromkeys(self.unread + self.notes):
            warnings.warn(note, stacklevel=3)


def _count_besides(shape: Shape, axes: Shape) -> int:
    return prod(size for axis, size in enumerate(shape) if axis not in axes)


def shortened(value: Any) -> Any:
    """A list of equal numbers as that number, which makes a call easier to read."""
    is_even = isinstance(value, list | tuple) and all(type(own) is int for own in value) and len({*value}) == 1
    return value[0] if is_even else value
