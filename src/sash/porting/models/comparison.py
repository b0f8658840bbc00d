"""Whether two models put their windows on the same cells, layer by layer."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sash.errors import SashError
from sash.explaining.words import plural
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.viewed import as_viewed, padded_first
from sash.porting.compare import compare_operations
from sash.porting.compare_windows import Difference
from sash.porting.fixes import fix_for
from sash.porting.models.graph import ModelGraph
from sash.porting.models.layers import Layer, printable
from sash.porting.models.pairing import paired
from sash.porting.models.reading import Reader, input_shapes, reader_for


@dataclass(frozen=True, repr=False)
class Pair:
    first: Layer
    second: Layer
    differences: tuple[Difference, ...]
    caveats: tuple[Difference, ...]
    fix: str | None  # This line would make the second agree, in its framework's words.

    @property
    def agree(self) -> bool:
        return not self.differences

    def __repr__(self) -> str:
        lines = [
            f"{printable(self.first.name)} and {printable(self.second.name)} {'agree' if self.agree else 'differ'}"
        ]
        lines += [
            f"  {name}  {own.op}, on {own.shapes[0]}" for name, own in (("first ", self.first), ("second", self.second))
        ]
        lines += [f"  {line}" for difference in self.differences for line in difference.lines()]
        return "\n".join(lines + ["  to agree, make the second", f"    {self.fix}"] * bool(self.fix))


@dataclass(frozen=True, repr=False)
class ModelComparison:
    pairs: tuple[Pair, ...]
    only_in_first: tuple[Layer, ...]
    only_in_second: tuple[Layer, ...]

    @property
    def agree(self) -> bool:
        return all(pair.agree for pair in self.pairs) and not self.only_in_first and not self.only_in_second

    def to_json(self) -> str:
        def of_pair(pair: Pair) -> dict[str, Any]:
            layers = {"first": pair.first.as_data(), "second": pair.second.as_data()}
            lists = {"differences": [*map(asdict, pair.differences)], "caveats": [*map(asdict, pair.caveats)]}
            return {"agree": pair.agree, **layers, **lists, "fix": pair.fix}

        alone = {name: [own.as_data() for own in getattr(self, name)] for name in ("only_in_first", "only_in_second")}
        return json.dumps({"agree": self.agree, "pairs": [*map(of_pair, self.pairs)], **alone}, indent=2)

    def __repr__(self) -> str:
        differing, alone = (
            [pair for pair in self.pairs if not pair.agree],
            len(self.only_in_first + self.only_in_second),
        )
        pairs = f"{plural(len(self.pairs), 'pair')} of window layers"
        verdict = (
            f"The models differ in {len(differing)} of {pairs}"
            + f", and {plural(alone, 'layer')} found no partner" * bool(alone)
        )
        blocks = [f"The models agree in all {pairs}." if self.agree else f"{verdict}.", *map(str, differing)]
        for side, layers in (("first", self.only_in_first), ("second", self.only_in_second)):
            blocks += ["\n  ".join([f"Only in the {side}", *map(str, layers)])] * bool(layers)
        return "\n\n".join(blocks)


def compare_models(first: Any, second: Any, shapes: Sequence[Any]) -> ModelComparison:
    readers = reader_for(first), reader_for(second)
    if not shapes and not _has_shapes(readers[0]) and _has_shapes(readers[1]):
        other = readers[1].read(input_shapes(readers[1], []))
        one = _read_like(readers[0], other)
    else:
        one = readers[0].read(input_shapes(readers[0], shapes))
        is_own = not shapes and _has_shapes(readers[1])
        other = readers[1].read(input_shapes(readers[1], [])) if is_own else _read_like(readers[1], one)
    for graph in (one, other):
        graph.warn()
    numbers = paired(one, other)
    alone = [
        [
            own
            for own in range(len(graph.layers))
            if own not in graph.reductions | graph.products and own not in {pair[side] for pair in numbers}
        ]
        for side, graph in enumerate((one, other))
    ]
    # An exporter folds each batch norm into the convolution before it, which gives that a bias.
    minds_bias = all(reader.framework != "onnx" for reader in readers)
    pairs, spoilt = [], ({*alone[0]}, {*alone[1]})
    for a, b in numbers:
        if a in one.products or b in other.products:
            kinds = [
                "a dense layer" if is_dense else "a convolution"
                for is_dense in (a in one.products, a not in one.products)
            ]
            pairs.append(
                Pair(one.layers[a], other.layers[b], (), (Difference("dense", "the layer", kinds[0], kinds[1]),), None)
            )
            continue
        is_explained = _follows(one, a, spoilt[0]) or _follows(other, b, spoilt[1])
        pairs.append(_compared(one.layers[a], other.layers[b], readers[1].framework, minds_bias, is_explained))
        if not pairs[-1].agree:
            spoilt[0].add(a)
    only = [tuple(graph.layers[number] for number in own) for graph, own in zip((one, other), alone, strict=True)]
    return ModelComparison(tuple(pairs), *only)


def _has_shapes(reader: Reader) -> bool:
    return bool(reader.declared) and all(own is not None and None not in own[1:] for own in reader.declared or ())


def _read_like(reader: Reader, model: ModelGraph) -> ModelGraph:
    """With the other model's inputs, in whichever layout this one takes. Its framework's usual one is tried first."""
    is_last = _takes_channels_last(model)
    moved = [_moved(shape, to_last=not is_last) for shape in model.input_shapes]
    options = [model.input_shapes, moved][:: 1 if is_last == (reader.framework == "keras") else -1]
    try:
        return reader.read(input_shapes(reader, options[0]))
    except SashError as error:
        try:
            return reader.read(input_shapes(reader, options[1]))
        except SashError:
            raise error from None


def _moved(shape: Shape, *, to_last: bool) -> Shape:
    if len(shape) < 3:
        return shape
    return (shape[0], *shape[2:], shape[1]) if to_last else (shape[0], shape[-1], *shape[1:-1])


def _takes_channels_last(model: ModelGraph) -> bool:
    """The first layer's channels tell, as the model may transpose its input."""
    if not (layers := model.window_layers()) or len(shape := model.input_shapes[0]) < 3:
        return False
    layer = layers[0]
    channels = layer.shapes[0][-1 if _is_last(layer) else 1]
    return shape[-1] == channels if (shape[-1] == channels) != (shape[1] == channels) else _is_last(layer)


def _is_last(layer: Layer) -> bool:
    return len(layer.shapes[0]) - 1 not in [axis.axis for axis in layer.explanation.axes]


def _follows(graph: ModelGraph, number: int, layers: set[int]) -> bool:
    """Whether one of these layers comes before that one."""
    reached, edge = set[int](), graph.parents[number]
    while edge and layers:
        reached |= edge
        edge = frozenset().union(*(graph.parents[own] for own in edge)) - reached
    return not reached.isdisjoint(layers)


def _compared(first: Layer, second: Layer, framework: str, minds_bias: bool, is_explained: bool) -> Pair:
    """Both are judged on the first's input, so a size that an earlier layer spoilt is reported only there."""
    one, other = _alike_in_rank(first, second), _alike_in_rank(second, first)
    sizes = [tuple(layer.shapes[0][axis.axis] for axis in layer.explanation.axes) for layer in (one, other)]
    found, caveats = [], []
    if len(sizes[0]) != len(sizes[1]):
        found = [
            Difference(
                "rank", "the number of axes that the windows slide along", str(len(sizes[0])), str(len(sizes[1]))
            )
        ]
    elif isinstance(as_viewed(one.op).core, Convolve) and _channels(one) != _channels(other):
        found = [Difference("weights", "the input's channels", str(_channels(one)), str(_channels(other)))]
    else:
        own = other.shapes[1:] if isinstance(as_viewed(other.op).core, Convolve) else ()
        ops = _without_indices(one.op), _without_indices(other.op)
        comparison = compare_operations(*ops, *one.shapes, second_parameters=own, has_sizes=False).comparison
        lesser = {"indices", *["bias"] * (not minds_bias)}
        found = [own for own in comparison.differences if own.kind not in lesser]
        caveats = [*comparison.caveats, *(own for own in comparison.differences if own.kind in lesser)]
    fix = None
    if found:
        has_bias = len((first if minds_bias else second).shapes) > 2
        fix = fix_for(_without_indices(one.op), one.shapes, framework, has_bias=has_bias, is_last=_is_last(second))
    if sizes[0] != sizes[1] and len(sizes[0]) == len(sizes[1]) and not is_explained:
        found.append(Difference("input", "the sizes that reach it", str(sizes[0]), str(sizes[1])))
    return Pair(first, second, tuple(found), tuple(caveats), fix)


def _channels(layer: Layer) -> int:
    return layer.shapes[0][-1 if _is_last(layer) else -1 - len(layer.explanation.axes)]


def _without_indices(op: Operation) -> Operation:
    """Each framework numbers them in its own way, and an exporter may keep them though nothing reads them."""
    return replace(op, numbering=None).named_as(op) if isinstance(op, Pool) and op.numbering else op


def _alike_in_rank(layer: Layer, other: Layer) -> Layer:
    """Exporters write a 1-D layer as a 2-D node with one row."""
    whole = as_viewed(layer.op)
    call, axes = whole.core.call, layer.explanation.axes
    rows = [axis.axis for axis in axes if (axis.size, axis.output_size, axis.kernel) == (1, 1, 1)]
    if not call.function.__module__.endswith("onnx") or len(axes) != len(other.explanation.axes) + 1 or not rows:
        return layer
    row = rows[0]

    def without(values: Any, places: Sequence[int]) -> Any:
        return tuple(own for place, own in enumerate(values) if place not in places)

    def lists() -> Iterator[tuple[str, Any]]:
        for key, value in call.arguments:
            yield key, without(value, [row - 2, row - 2 + len(axes)]) if isinstance(value, tuple) else value

    op = call.function(**dict(lists()))
    op = padded_first(op, replace(whole.pad, sides=without(whole.pad.sides, [row]))) if whole.pad else op
    return Layer(layer.name, op, tuple(without(shape, [row]) for shape in layer.shapes))
