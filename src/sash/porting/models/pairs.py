"""Whether two layers that stand in the same place agree."""

from dataclasses import dataclass, replace
from math import inf
from typing import TypeVar

from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.borders import Border
from sash.geometry.policies import Extremum
from sash.ops.convolution import Convolve, accept
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.viewed import Viewed, as_viewed
from sash.porting.compare_calls import compare_operations
from sash.porting.compare_windows import Difference
from sash.porting.fixes import fix_for
from sash.porting.models.graph import Node
from sash.porting.models.layers import Layer, printable

Entry = TypeVar("Entry")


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
        verdict = "agree" if self.agree else "differ"
        lines = [f"{printable(self.first.name)} and {printable(self.second.name)} {verdict}"]
        for name, layer in (("first ", self.first), ("second", self.second)):
            lines.append(f"  {name}  {layer.op}, on {layer.shapes[0]}")
        lines += [f"  {line}" for difference in self.differences for line in difference.lines()]
        return "\n".join(lines + ["  to agree, make the second", f"    {self.fix}"] * bool(self.fix))


def judged(first: Node, second: Node, framework: str, *, minds_bias: bool, minds_sizes: bool) -> Pair:
    """Both are judged on the first's input, so a size that an earlier layer spoilt need be reported only there."""
    if "dense" in (first.role, second.role):
        kinds = ["a dense layer" if node.role == "dense" else "a convolution" for node in (first, second)]
        return Pair(first.layer, second.layer, (), (Difference("dense", "the layer", kinds[0], kinds[1]),), None)
    one, other = _alike_in_rank(first.layer, second.layer), _alike_in_rank(second.layer, first.layer)
    sizes = [tuple(layer.shapes[0][axis] for axis in layer.sliding_axes) for layer in (one, other)]
    if len(sizes[0]) != len(sizes[1]):
        rank = Difference("rank", "the number of sliding axes", str(len(sizes[0])), str(len(sizes[1])))
        return Pair(first.layer, second.layer, (rank,), (), None)
    of_input = []
    if first.margins != second.margins:
        of_input.append(
            Difference("input", "what is padded or cropped on the way to it", first.margins, second.margins)
        )
    elif minds_sizes and sizes[0] != sizes[1]:
        of_input.append(Difference("input", "the sizes that reach it", str(sizes[0]), str(sizes[1])))
    is_convolution = isinstance(as_viewed(one.op).core, Convolve)
    if is_convolution and one.channels != other.channels:
        found, caveats = [Difference("weights", "the input's channels", str(one.channels), str(other.channels))], []
    else:
        ops = _as_it_acts(one, first), _as_it_acts(other, second)
        weights = other.shapes[1:] if is_convolution else ()
        comparison = compare_operations(*ops, *one.shapes, second_parameters=weights, has_sizes=False).comparison
        lesser = {"indices", *["bias"] * (not minds_bias)}
        found = [own for own in comparison.differences if own.kind not in lesser]
        caveats = [*comparison.caveats, *(own for own in comparison.differences if own.kind in lesser)]
    if found and one.shapes[0][0] != other.shapes[0][0] and len(one.shapes[0]) == len(other.shapes[0]):
        of_input.append(
            Difference("input", "the batch that reaches it", str(one.shapes[0][0]), str(other.shapes[0][0]))
        )
    fix = None
    if found and not of_input:  # Else no line in this layer's place would mend it.
        has_bias = len((first if minds_bias else second).layer.shapes) > 2
        op, is_last = _as_it_acts(one, first), second.layer.has_channels_last
        fix = fix_for(op, one.shapes, framework, has_bias=has_bias, is_last=is_last)
    return Pair(first.layer, second.layer, (*found, *of_input), tuple(caveats), fix)


def _as_it_acts(layer: Layer, node: Node) -> Operation:
    """Without what cannot matter in its place."""
    whole = as_viewed(layer.op)
    if not isinstance(core := whole.core, Pool):
        return layer.op
    if core.numbering:  # Each framework numbers indices in its own way, and an exporter may keep unread ones.
        return replace(core, numbering=None).named_as(core)
    is_maximum = isinstance(core.reduction, Extremum) and core.reduction.largest and not core.reduction.absolute
    holds_cells = all(window.cells for axis in layer.explanation.axes for window in axis.windows)
    zeros = whole.pad if whole.pad and whole.pad.border == Border("constant", 0.0) else None
    if zeros and is_maximum and holds_cells and node.input.is_never_negative:  # As after a ReLU, they never win.
        return replace(whole, inner=core, pad=replace(zeros, border=Border("constant", -inf)))
    return layer.op


def _alike_in_rank(layer: Layer, other: Layer) -> Layer:
    """Exporters write a 1-D layer as a 2-D one with one row."""
    whole, axes = as_viewed(layer.op), layer.explanation.axes
    rows = [place for place, axis in enumerate(axes) if (axis.size, axis.output_size, axis.kernel) == (1, 1, 1)]
    if len(axes) != len(other.sliding_axes) + 1 or not rows or whole.input_axes:
        return layer
    place, row = rows[0], axes[rows[0]].axis
    core, (shape, *parameters) = whole.core, layer.shapes

    def of_pool(shape: Shape) -> dict[int, Windows]:
        assert isinstance(core, Pool)
        return {axis - (axis > row): own for axis, own in core.place(_with_one(shape, row)).items() if axis != row}

    def of_convolution(shape: Shape, kernel: Shape) -> tuple[Axis, ...]:
        assert isinstance(core, Convolve)
        return _without(core.place(_with_one(shape, row), _with_one(kernel, place)), place)

    lowered: Pool | Convolve
    if isinstance(core, Convolve):
        parameters[0] = _without(parameters[0], core.weights.kernel_axes(parameters[0])[place])
        lowered = replace(core, place=of_convolution, rank=len(axes) - 1, agree=accept, implied=None)
    elif isinstance(core, Pool):
        lowered = replace(core, place=of_pool, numbering=None)
    else:
        return layer
    pad = whole.pad and replace(whole.pad, sides=_without(whole.pad.transposed(tuple(range(len(shape)))).sides, row))
    return Layer(layer.name, Viewed(lowered, pad and replace(pad, axes="all")), (_without(shape, row), *parameters))


def _with_one(sizes: Shape, place: int) -> Shape:
    return (*sizes[:place], 1, *sizes[place:])


def _without(entries: tuple[Entry, ...], place: int) -> tuple[Entry, ...]:
    return entries[:place] + entries[place + 1 :]
