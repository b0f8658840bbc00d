"""What is known of a tensor on its way from some window layers to the next: its sources, its pads and its crops."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sash.geometry.axes import Shape
from sash.geometry.pads import InputPad, Sides
from sash.porting import elementwise

Order = Sequence[int | None]  # For each axis of a result, this has the axis that it was, or None for a new one.


class Source(NamedTuple):
    layer: int
    crop: Sides = ()  # So many cells of that layer's result were cut off, along each of its axes.


class Margin(NamedTuple):
    """A pad that no layer can take in, or a crop, whose sides are negative."""

    sides: Sides
    contents: str | None = None
    of_layer: int | None = None  # It crops this layer's result, and may yet become part of that layer.


@dataclass(frozen=True)
class Flow:
    sources: frozenset[Source] = frozenset()  # These are the nearest layers that it depends on.
    is_data: bool = False  # It depends on the model's input.
    source_axes: Order | None = None  # Its cells still lie as they did in the result of its one source.
    pad: InputPad | None = None  # It is the result of this pad, which has sides for all axes.
    margins: tuple[Margin, ...] = ()  # These came before that pad.
    is_never_negative: bool = False

    def padded(self, pad: InputPad, rank: int) -> "Flow":
        """Two pads make one if they hold the same, and neither repeats the other's cells."""
        pad = pad.transposed(tuple(range(rank)))
        if not pad.by_axis(rank):
            return self
        flow = replace(self, source_axes=None, is_never_negative=self.is_never_negative and pad.border.value >= 0)
        if self.pad and self.pad.border == pad.border:
            is_apart = self.pad.by_axis(rank).keys().isdisjoint(pad.by_axis(rank))
            if is_apart or not pad.border.repeats_cells:
                return replace(flow, pad=replace(pad, sides=summed([self.pad.sides, pad.sides])))
        return replace(flow.with_pad_as_margin(), pad=pad)

    def with_pad_as_margin(self) -> "Flow":
        if not self.pad:
            return self
        return replace(self, pad=None, margins=(*self.margins, Margin(self.pad.sides, self.pad.border.contents)))

    def cropped(self, sides: Sides) -> "Flow":
        if not any(map(any, sides)):
            return self
        flow, layer = self.with_pad_as_margin(), None
        if self.source_axes is not None:
            ((layer, earlier),) = self.sources
            by_axis = {axis: pair for axis, pair in zip(self.source_axes, sides, strict=True) if axis is not None}
            crop = tuple(by_axis.get(axis, (0, 0)) for axis in range(len(earlier)))
            flow = replace(flow, sources=frozenset([Source(layer, summed([earlier, crop]))]))
        margin = Margin(tuple((-left, -right) for left, right in sides), of_layer=layer)
        return replace(flow, margins=(*flow.margins, margin))

    def indexed(self, index: Any, shape: Shape) -> "Flow | None":
        """After `x[index]`, if that is a crop."""
        index = [*index] if isinstance(index, tuple) else [index]
        if not all(own is ... or (isinstance(own, slice) and own.step in (None, 1)) for own in index):
            return None
        place = index.index(...) if ... in index else len(index)
        whole = [slice(None)] * (len(shape) - len(index) + (... in index))
        kept = [range(size)[own] for size, own in zip(shape, index[:place] + whole + index[place + 1 :], strict=True)]
        return self.cropped(tuple((own.start, size - own.stop) for own, size in zip(kept, shape, strict=True)))

    def rearranged(self, order: Order) -> "Flow":
        def moved(entries: Sequence[Any], new: Any = (0, 0)) -> Any:
            return tuple(new if axis is None else entries[axis] for axis in order)

        return replace(
            self,
            source_axes=self.source_axes and moved(self.source_axes, None),
            pad=self.pad and replace(self.pad, sides=moved(self.pad.sides)),
            margins=tuple(margin._replace(sides=moved(margin.sides)) for margin in self.margins),
        )

    def mapped(self, name: str) -> "Flow":
        """After a function that keeps the shape. A pad goes through it, if padding later would give the same."""
        if elementwise.keeps_values(name):
            return self
        commutes = elementwise.keeps_zeros(name) and self.pad and self.pad.border.value == 0
        flow = self if commutes else self.with_pad_as_margin()
        return replace(flow, is_never_negative=elementwise.is_never_negative(name))


INPUT = Flow(is_data=True)


def summed(all_sides: Iterable[Sides]) -> Sides:
    return tuple((sum(own[0] for own in pairs), sum(own[1] for own in pairs)) for pairs in zip(*all_sides, strict=True))


def merged(flows: Iterable[Flow]) -> Flow:
    """That of a result of which nothing is known but what it depends on."""
    flows = [*flows]
    return Flow(frozenset().union(*(flow.sources for flow in flows)), any(flow.is_data for flow in flows))


def after_function(name: str, operands: Sequence[tuple[Flow, Any]], result: Any) -> Flow:
    """That of the result of a function that has no rule of its own. Each operand comes with its shape, or None."""
    data = [(flow, shape) for flow, shape in operands if flow.is_data]
    if data and result is not None and all((own.sources, shape) == (data[0][0].sources, result) for own, shape in data):
        return data[0][0].mapped(name)
    if len(data) == 1 and None not in (shape := data[0][1], result):
        long_axes = [axis for axis, size in enumerate(shape) if size != 1]
        if [shape[axis] for axis in long_axes] == [size for size in result if size != 1]:
            return data[0][0].rearranged([None if size == 1 else long_axes.pop(0) for size in result])
    return replace(merged(flow for flow, _ in operands), is_never_negative=elementwise.is_never_negative(name))
