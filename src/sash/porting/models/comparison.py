"""Whether two models put their windows on the same cells, layer by layer."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sash.errors import SashError
from sash.explaining.words import plural
from sash.geometry.axes import Shape
from sash.porting.models.flows import Source
from sash.porting.models.graph import ModelGraph, Node
from sash.porting.models.layers import Layer
from sash.porting.models.pairing import ancestry, paired
from sash.porting.models.pairs import Pair, judged
from sash.porting.models.reading import Reader, input_shapes, reader_for


@dataclass(frozen=True, repr=False)
class ModelComparison:
    pairs: tuple[Pair, ...]
    only_in_first: tuple[Layer, ...]
    only_in_second: tuple[Layer, ...]
    unread: tuple[str, ...]  # These name window layers that could not be read, and so may differ.
    notes: tuple[str, ...]  # These say what was assumed of other layers.

    @property
    def differ(self) -> bool:
        return not all(pair.agree for pair in self.pairs) or bool(self.only_in_first or self.only_in_second)

    @property
    def agree(self) -> bool:
        return not self.differ and not self.unread

    def to_json(self) -> str:
        def of_pair(pair: Pair) -> dict[str, Any]:
            layers = {"first": pair.first.as_data(), "second": pair.second.as_data()}
            lists = {"differences": [*map(asdict, pair.differences)], "caveats": [*map(asdict, pair.caveats)]}
            return {"agree": pair.agree, **layers, **lists, "fix": pair.fix}

        data = {"agree": self.agree, "differ": self.differ, "pairs": [*map(of_pair, self.pairs)]}
        alone = {name: [own.as_data() for own in getattr(self, name)] for name in ("only_in_first", "only_in_second")}
        return json.dumps({**data, **alone, "unread": self.unread, "notes": self.notes}, indent=2)

    def __repr__(self) -> str:
        blocks = [self._verdict(), *(str(pair) for pair in self.pairs if not pair.agree)]
        lists = {"Only in the first": self.only_in_first, "Only in the second": self.only_in_second}
        for heading, entries in {**lists, "Not read": self.unread}.items():
            blocks += ["\n  ".join([heading, *map(str, entries)])] * bool(entries)
        return "\n\n".join(blocks)

    def _verdict(self) -> str:
        pairs = f"{plural(len(self.pairs), 'pair')} of window layers"
        if self.agree:
            return f"The models agree in all {pairs}." if self.pairs else "Neither model has a window layer."
        differing, alone = sum(not pair.agree for pair in self.pairs), len(self.only_in_first + self.only_in_second)
        rest = [f"{plural(alone, 'layer')} found no partner"] * bool(alone)
        rest += [f"{plural(len(self.unread), 'layer')} could not be read"] * bool(self.unread)
        if differing:
            return ", and ".join([f"The models differ in {differing} of {pairs}", *rest]) + "."
        return f"The models {'differ' if alone else 'may differ'}: {', and '.join(rest)}. No difference is in {pairs}."


def compare_models(first: Any, second: Any, shapes: Sequence[Any]) -> ModelComparison:
    readers = reader_for(first), reader_for(second)
    graphs = _read_both(*readers, shapes)
    for graph in graphs:
        graph.warn()
    # An exporter merges equal pools of one tensor. It also folds each batch norm into a bias of the layer before.
    is_exported = any(reader.framework == "onnx" for reader in readers)
    ours, theirs = (_without_repeats(graph.nodes) if is_exported else graph.nodes for graph in graphs)
    numbers = paired(ours, theirs)
    alone = _alone(ours, {pair[0] for pair in numbers}), _alone(theirs, {pair[1] for pair in numbers})
    before, resizing = (ancestry(ours), ancestry(theirs)), ([*alone[0]], [*alone[1]])
    pairs = []
    for one, other in numbers:
        is_explained = before[0][one, resizing[0]].any() or before[1][other, resizing[1]].any()
        pair = judged(
            ours[one], theirs[other], readers[1].framework, minds_bias=not is_exported, minds_sizes=not is_explained
        )
        if not pair.agree and _output_sizes(pair.first) != _output_sizes(pair.second):
            resizing[0].append(one)
        pairs.append(pair)
    return ModelComparison(
        tuple(pairs),
        tuple(ours[number].layer for number in alone[0]),
        tuple(theirs[number].layer for number in alone[1]),
        (*graphs[0].unread, *graphs[1].unread),
        tuple(dict.fromkeys(graphs[0].notes + graphs[1].notes)),
    )


def _alone(nodes: Sequence[Node], taken: set[int]) -> list[int]:
    return [number for number, node in enumerate(nodes) if node.role == "window" and number not in taken]


def _output_sizes(layer: Layer) -> list[int]:
    return [axis.output_size for axis in layer.explanation.axes if axis.output_size > 1]


def _without_repeats(nodes: Sequence[Node]) -> list[Node]:
    """Pools that do the same to the results of the same layers count as one."""
    kept: list[Node] = []
    places: dict[Hashable, int] = {}
    numbers: list[int] = []
    for number, node in enumerate(nodes):
        sources = frozenset(Source(numbers[layer], crop) for layer, crop in node.input.sources)
        node = node._replace(input=replace(node.input, sources=sources))
        is_pool = len(node.layer.shapes) == 1
        numbers.append(
            places.setdefault((node.layer.op, node.layer.shapes, node.input) if is_pool else number, len(kept))
        )
        kept += [node] * (numbers[-1] == len(kept))
    return kept


def _read_both(first: Reader, second: Reader, shapes: Sequence[Any]) -> tuple[ModelGraph, ModelGraph]:
    """A model that does not have its inputs' shapes takes them from the other."""
    if not shapes and _has_shapes(second):
        other = second.read(input_shapes(second, []))
        return first.read(input_shapes(first, [])) if _has_shapes(first) else _read_like(first, other), other
    one = first.read(input_shapes(first, shapes))
    return one, _read_like(second, one)


def _has_shapes(reader: Reader) -> bool:
    return bool(reader.declared) and all(own is not None and None not in own[1:] for own in reader.declared or ())


def _read_like(reader: Reader, model: ModelGraph) -> ModelGraph:
    """With the other model's inputs, in whichever layout this one takes. Its framework's usual one is tried first."""
    is_last = _takes_channels_last(model)
    same, moved = model.input_shapes, [_moved(shape, to_last=not is_last) for shape in model.input_shapes]
    refusals, failures = [], []
    for option in (same, moved) if is_last == (reader.framework == "keras") else (moved, same):
        try:
            shapes = input_shapes(reader, option)
        except SashError as error:
            refusals.append(error)
            continue
        try:
            return reader.read(shapes)
        except SashError as error:
            failures.append(error)
    raise (failures + refusals)[0]


def _moved(shape: Shape, *, to_last: bool) -> Shape:
    if len(shape) < 3:
        return shape
    return (shape[0], *shape[2:], shape[1]) if to_last else (shape[0], shape[-1], *shape[1:-1])


def _takes_channels_last(model: ModelGraph) -> bool:
    """The first layer's channels tell, as the model may transpose its input."""
    if not (layers := model.window_layers()) or len(shape := model.input_shapes[0]) < 3:
        return False
    is_first, is_last = shape[1] == layers[0].channels, shape[-1] == layers[0].channels
    return is_last if is_first != is_last else layers[0].has_channels_last
