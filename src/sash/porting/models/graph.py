"""What the readers of all frameworks build: the window layers, and which of them feed which."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

from sash.dialects import plain
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.geometry.pads import InputPad
from sash.ops.operation import Operation, blaming
from sash.ops.viewed import padded_first
from sash.porting.models.layers import Layer, printable

Dims = tuple[int | None, ...]


class Flow(NamedTuple):
    """What is known of a tensor."""

    after: frozenset[int] = frozenset()  # These are the nearest layers that it depends on.
    is_data: bool = False  # It depends on the model's input.
    pad: InputPad | None = None  # It is the result of this pad, which has sides for all axes.

    def padded(self, pad: InputPad, rank: int) -> "Flow":
        """Two pads make one if they hold the same, and neither repeats the other's cells."""
        pad = pad.transposed(tuple(range(rank)))
        if not pad.by_axis(rank):
            return self
        if self.pad and self.pad.border == pad.border:
            is_apart = self.pad.by_axis(rank).keys().isdisjoint(pad.by_axis(rank))
            if is_apart or not pad.border.repeats_cells:
                sides = zip(self.pad.sides, pad.sides, strict=True)
                pad = replace(pad, sides=tuple((a + c, b + d) for (a, b), (c, d) in sides))
        return self._replace(pad=pad)

    def transposed(self, order: Sequence[int]) -> "Flow":
        return self._replace(pad=self.pad and self.pad.transposed(tuple(axis % len(order) for axis in order)))


INPUT = Flow(is_data=True)


def merged(flows: Iterable[Flow]) -> Flow:
    """That of the result of anything but a window layer or a pad."""
    flows = [*flows]
    return Flow(frozenset().union(*(flow.after for flow in flows)), any(flow.is_data for flow in flows))


@dataclass
class ModelGraph:
    """The layers stand in an order in which they can run."""

    input_shapes: Sequence[Shape]
    layers: list[Layer] = field(default_factory=list)
    parents: list[frozenset[int]] = field(default_factory=list)
    reductions: set[int] = field(default_factory=set)  # These may be global pools, or the means inside a norm.
    products: set[int] = field(default_factory=set)  # These are dense layers, which may stand for 1x1 convolutions.
    notes: list[str] = field(default_factory=list)  # They say what could not be read.
    _uses: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, op: Operation, shapes: Sequence[Any], flow: Flow) -> Flow:
        """`shapes` are those that the operation is given, and so after any pad."""
        self._uses[name] += 1
        name += f" (use {self._uses[name]})" * (self._uses[name] > 1)
        with blaming(f"layer {name!r:.80}"):
            shapes = op.checked_shapes(shapes)
            op.output_shape(*shapes)  # type: ignore[attr-defined]
        layer = Layer(name, op, tuple(shapes))
        if flow.pad:
            before = tuple(size - sum(pair) for size, pair in zip(shapes[0], flow.pad.sides, strict=True))
            with suppress(SashError):  # A pad of the channels, or one before indices, is no part of a layer.
                whole = Layer(name, padded_first(op, flow.pad), (before, *shapes[1:]))
                layer = whole if whole.output_shape else layer
        self.layers.append(layer)
        self.parents.append(flow.after)
        return Flow(frozenset([len(self.layers) - 1]), flow.is_data)

    def add_reduction(self, name: str, shape: Shape, axes: Iterable[int], flow: Flow, *, is_maximum: bool) -> Flow:
        """A mean or a maximum over all spatial axes is a global pool. In 1-D, only the layer before tells which."""
        rank = len(shape)
        axes = tuple(sorted({axis % rank for axis in axes})) if rank else ()
        is_spatial = rank > 3 and axes in (tuple(range(2, rank)), tuple(range(1, rank - 1)))
        if rank == 3:
            earlier = [self.layers[number] for number in flow.after if self.layers[number].output_shape == shape]
            is_spatial = any(tuple(axis.axis for axis in own.explanation.axes) == axes for own in earlier)
        if not is_spatial or not flow.is_data or 0 in shape:
            return merged([flow])
        self.reductions.add(len(self.layers))
        op = (plain.adaptive_max_pool if is_maximum else plain.adaptive_avg_pool)(1, axes=axes)
        return self.add(name, op, [shape], flow)

    def add_product(self, name: str, shape: Shape, outputs: int, flow: Flow) -> Flow:
        """A dense layer over the last axis. It is no window layer, but exporters and ports trade it for one."""
        if not flow.is_data or not shape or 0 in (*shape, outputs):
            return merged([flow])
        self.products.add(len(self.layers))
        return self.add(name, plain.conv(), [(1, shape[-1], prod(shape[:-1])), (outputs, shape[-1], 1)], merged([flow]))

    def window_layers(self) -> list[Layer]:
        return [layer for number, layer in enumerate(self.layers) if number not in self.products]

    def note_unread(self, name: str, kind: str) -> None:
        self.notes.append(f"{printable(name)} is a {printable(kind)}, whose windows sash does not read.")

    def warn(self) -> None:
        for note in dict.fromkeys(self.notes):
            warnings.warn(note, stacklevel=3)


def shortened(value: Any) -> Any:
    """A list of equal numbers as that number, which makes a call easier to read."""
    is_even = isinstance(value, list | tuple) and all(type(own) is int for own in value) and len({*value}) == 1
    return value[0] if is_even else value
