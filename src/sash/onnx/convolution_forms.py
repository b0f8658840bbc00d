"""Other ways to write a convolution. Each takes a draft and returns the names of its results."""

from collections.abc import Sequence
from math import prod

from sash.onnx.drafts import END, Inapplicable, Int, NodeDraft
from sash.onnx.padding import fixed_pads, padded, taps
from sash.onnx.sites import Site


def _operands(draft: NodeDraft) -> list[str]:
    return draft.widened([name for name in draft.site.node.input if name], "bfloat16")


def _channels(site: Site) -> tuple[int, int]:
    """The weight's first two sizes."""
    first, second = site.weight[:2] if site.weight else (None, None)
    if first is None or second is None:
        raise Inapplicable
    return first, second


def _biased(draft: NodeDraft, y: str, bias: Sequence[str]) -> list[str]:
    for name in bias:
        y = draft.add("Add", y, draft.reshape(name, [-1] + [1] * draft.site.rank))
    return [draft.narrowed(y)]


def explicit(draft: NodeDraft) -> list[str]:
    pads = fixed_pads(draft.site)
    return [draft.narrowed(draft.window(*_operands(draft), pads=pads)[0])]


def padded_first(draft: NodeDraft) -> list[str]:
    x, *parameters = _operands(draft)
    return [draft.narrowed(draft.window(padded(draft, x).name, *parameters)[0])]


def doubled_filter(draft: NodeDraft) -> list[str]:
    """Keeps OpenVINO from its kernel for one channel. A Pad in front would not: it folds that into the node."""
    if _channels(draft.site) != (1, 1):
        raise Inapplicable
    x, *parameters = _operands(draft)
    doubled = [draft.add("Concat", name, name, axis=0) for name in parameters]
    return [draft.narrowed(draft.slice(draft.window(x, *doubled, pads=fixed_pads(draft.site))[0], {1: (0, 1)}))]


def product(draft: NodeDraft) -> list[str]:
    """Slices and a matrix product, for a type that a runtime cannot convolve."""
    site, (x, weight, *bias) = draft.site, _operands(draft)
    outputs, channels = _channels(site)
    weight = draft.reshape(weight, [site.group, outputs // site.group, -1])
    return _biased(draft, _multiplied(draft, padded(draft, x).name, weight, site.strides, channels, outputs), bias)


def _multiplied(draft: NodeDraft, x: str, weight: str, strides: Sequence[int], channels: int, outputs: int) -> str:
    """The input is padded already, and the weight is (groups, filters, channels * taps)."""
    site, count = draft.site, prod(draft.site.kernel)
    for entry in reversed(range(site.rank)):
        window = site.kernel[entry], strides[entry], site.dilations[entry]
        x = draft.add("Concat", *taps(draft, x, entry + 2, *window), axis=1)
    columns = draft.add("Transpose", draft.reshape(x, [0, count, site.group * channels, -1]), perm=[0, 2, 1, 3])
    y = draft.add("MatMul", weight, draft.reshape(columns, [0, site.group, channels * count, -1]))
    return draft.reshape(y, [0, outputs, *(draft.measure(x, entry + 2) for entry in range(site.rank))])


def _crops(site: Site) -> tuple[list[int], list[int]]:
    """What comes off each side of the cells that the taps reach; negative on the right where cells are added."""
    sides = [{(each.placed.left, each.reach - each.placed.left - each.outputs) for each in axis} for axis in site.axes]
    if any(len(options) > 1 for options in sides):
        raise Inapplicable
    return [left for ((left, _),) in sides], [right for ((_, right),) in sides]


def explicit_transposed(draft: NodeDraft) -> list[str]:
    site, (x, weight, *bias) = draft.site, _operands(draft)
    lefts, rights = _crops(site)
    extras = [max(0, -right) for right in rights]
    if any(extra >= stride for extra, stride in zip(extras, site.strides, strict=True)):
        raise Inapplicable
    settings = {"pads": lefts + [max(0, right) for right in rights], "output_padding": extras if any(extras) else None}
    if site.group == 1 or not draft.splits_groups:
        return [draft.narrowed(draft.window(x, weight, *bias, **settings)[0])]
    return _biased(draft, _by_group(draft, x, weight, **settings), bias)


def _by_group(draft: NodeDraft, x: str, weight: str, **settings: list[int] | None) -> str:
    site = draft.site
    if site.group == 1 or site.square or not draft.splits_groups:
        return draft.window(x, weight, **settings)[0]
    inputs = _channels(site)[0]
    cuts = ((start, start + inputs // site.group) for start in range(0, inputs, inputs // site.group or 1))
    parts = [draft.window(draft.slice(x, {1: cut}), draft.slice(weight, {0: cut}), group=1, **settings) for cut in cuts]
    return draft.add("Concat", *(part for (part,) in parts), axis=1)


def cropped_after(draft: NodeDraft) -> list[str]:
    x, weight, *bias = _operands(draft)
    return _biased(draft, _cropped(draft, _by_group(draft, x, weight)), bias)


def _cropped(draft: NodeDraft, y: str) -> str:
    """From all the cells that the taps reach to the node's output."""
    site = draft.site
    cuts: dict[int, tuple[Int, Int]] = {}
    for entry, alongs in enumerate(site.axes):
        first = alongs[0]
        if first.static or not site.requested:
            right = first.reach - first.placed.left - first.outputs
            cuts[entry + 2] = first.placed.left, -right if right > 0 else END
            continue
        growth = draft.times(draft.minus(draft.size(entry), first.declared.size), first.declared.stride)
        surplus = draft.cast(draft.vector([draft.plus(growth, first.surplus)]), "float32")
        total = draft.cast(draft.add("Relu", surplus), "int64")  # early opsets have no maximum of integers
        left = draft.over(draft.plus(total, int(site.auto_pad != "SAME_UPPER")), 2)
        cuts[entry + 2] = left, draft.plus(left, first.outputs)
    added = [max(0, *(each.placed.left + each.outputs - each.reach for each in alongs)) for alongs in site.axes]
    return draft.slice(draft.pad(y, [0] * site.rank, added), cuts)


def transposed_product(draft: NodeDraft) -> list[str]:
    """The input is spread out with zeros, and multiplied by the mirrored weight."""
    site, (x, weight, *bias) = draft.site, _operands(draft)
    (inputs, filters), rank = _channels(site), site.rank
    for entry, stride in enumerate(site.strides):
        if stride > 1:
            gaps = [(stride - 1) * (place == entry + 1) for place in range(rank + 1)]
            x = draft.pad(draft.along("Unsqueeze", x, [entry + 3]), [0] * (rank + 1), gaps)
            later = map(draft.size, range(entry + 1, rank))
            x = draft.reshape(x, [*[0] * (entry + 2), draft.times(draft.size(entry), stride), *later])
    margins = [alongs[0].declared.span - 1 for alongs in site.axes]
    x = draft.slice(draft.pad(x, margins, margins), {axis: (0, 1 - s or END) for axis, s in enumerate(site.strides, 2)})
    weight = draft.reshape(weight, [site.group, inputs // site.group, filters, -1])
    weight = draft.add("Gather", weight, draft.vector(range(prod(site.kernel))[::-1]), axis=3)
    weight = draft.reshape(draft.add("Transpose", weight, perm=[0, 2, 1, 3]), [site.group, filters, -1])
    y = _multiplied(draft, x, weight, [1] * rank, inputs // site.group, filters * site.group)
    return _biased(draft, _cropped(draft, y), bias)
