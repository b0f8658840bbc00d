"""Other ways to write a pooling node. Each takes a draft and returns the names of its results."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf

import numpy as np

from sash.onnx.drafts import Inapplicable, Int, NodeDraft
from sash.onnx.padding import Padded, fixed_pads, padded, taps
from sash.onnx.sites import Site

Form = Callable[[NodeDraft], list[str]]
HALVES = ("float16", "bfloat16")


def _overhangs(site: Site) -> bool:
    return any(along.placed.overhang for alongs in site.axes for along in alongs)


def explicit(draft: NodeDraft) -> list[str]:
    """The same node, with its padding spelled out and rounding down."""
    site, pads = draft.site, fixed_pads(draft.site)
    settings = {}
    if site.counts_padding and _overhangs(site):
        if any(site.pads):
            raise Inapplicable
        settings["count_include_pad"] = 0
    (x,) = draft.widened(site.node.input, "bfloat16", "int8", "uint8") if _needs_floats(site) else site.node.input
    values, *indices = draft.window(x, pads=pads if any(pads) else None, **settings)
    return [draft.narrowed(values), *indices]


def _needs_floats(site: Site) -> bool:
    return site.dtype == "bfloat16" or site.indices


def padded_maximum(draft: NodeDraft) -> list[str]:
    site = draft.site
    (x,) = draft.widened(site.node.input, "bfloat16", "int8", "uint8")
    source = padded(draft, x, _lowest(site))
    if not site.indices:
        return [draft.narrowed(draft.window(source.name)[0])]
    if site.dense:
        # onnx.reference numbers cells rightly only with a stride, so each cell is doubled and every other one read.
        cells = draft.along("Unsqueeze", source.name, [site.rank + 2])
        length = draft.times(draft.plus(draft.size(site.rank - 1), source.added[-1]), 2)
        doubled = draft.reshape(draft.add("Concat", cells, cells, axis=site.rank + 2), [0] * (site.rank + 1) + [length])
        steps = [1] * (site.rank - 1) + [2]
        values, indices = draft.window(doubled, strides=steps, dilations=steps, storage_order=None)
        index = draft.over(indices, 2)
    else:
        values, index = draft.window(source.name, storage_order=None)
    return [draft.narrowed(values), str(_renumbered(draft, index, source))]


def _lowest(site: Site) -> float:
    if site.integers:  # under every integer, but back in the type's range when a cast drops the fraction
        return np.iinfo(str(site.dtype)).min - 0.5
    if site.opset < 11:  # the value is a float32 attribute there, and OpenVINO refuses an infinite one
        return float(np.finfo(np.float16 if site.dtype == "float16" else np.float32).min)
    return -inf


def _renumbered(draft: NodeDraft, index: Int, source: Padded) -> Int:
    """From a row-major position in the padded tensor to the node's own numbering."""
    site = draft.site
    if not any(source.added) and not site.column_major:
        return index
    coordinates: dict[int, Int] = {}
    for entry in reversed(range(site.rank)):
        length = draft.plus(draft.size(entry), source.added[entry])
        coordinates[entry] = draft.minus(draft.remainder(index, length), source.lefts[entry])
        index = draft.over(index, length)
    for entry in sorted(coordinates, reverse=site.column_major):
        index = draft.plus(draft.times(index, draft.size(entry)), coordinates[entry])
    return index


def padded_total(draft: NodeDraft) -> list[str]:
    """Zeros in front of a norm, or of an average that counts them. An overhang stays padding that is not counted."""
    site = draft.site
    if site.quantisation.is_shifted and site.counts_padding:  # OpenVINO would fold the zeros back into the pool.
        raise Inapplicable
    (x,) = draft.widened(site.node.input, "bfloat16")
    if site.op == "LpPool" or (site.counts_padding and not _overhangs(site)):
        return [draft.narrowed(draft.window(padded(draft, x).name)[0])]
    if not site.counts_padding:
        raise Inapplicable
    lefts, rights, overhangs = _ceil_sides(site)
    x = draft.pad(x, lefts, rights)
    return [draft.narrowed(draft.window(x, pads=[0] * site.rank + overhangs, count_include_pad=0)[0])]


def _ceil_sides(site: Site) -> tuple[list[int], list[int], list[int]]:
    """The left padding, the right padding, and the overhang beyond that."""
    pads, rank = fixed_pads(site), site.rank
    rights = [min(pair) for pair in zip(site.pads[rank:], pads[rank:], strict=True)]
    return pads[:rank], rights, [whole - counted for whole, counted in zip(pads[rank:], rights, strict=True)]


def rescaled(draft: NodeDraft) -> list[str]:
    """For a quantised input: the average of the real cells, times their share of the cells that count."""
    site = draft.site
    if not (site.quantisation.is_shifted and site.counts_padding):
        raise Inapplicable
    (mean,) = draft.window(*site.node.input, pads=fixed_pads(site), count_include_pad=0)
    masks = padded(draft, _ones(draft)).name, _counted(draft)
    return [draft.add("Mul", mean, draft.add("Div", *(draft.window(own, count_include_pad=None)[0] for own in masks)))]


def ratio(draft: NodeDraft) -> list[str]:
    """The average of the padded input, over that of a mask of the cells that count."""
    if draft.site.quantisation.is_shifted and draft.site.counts_padding:
        raise Inapplicable
    (x,) = draft.widened(draft.site.node.input, *HALVES)
    means = [draft.window(name, count_include_pad=None)[0] for name in (padded(draft, x).name, _counted(draft))]
    return [draft.narrowed(draft.add("Div", *means))]


def _ones(draft: NodeDraft) -> str:
    return draft.filled(draft.vector([1, 1, *map(draft.size, range(draft.site.rank))]), 1)


def _counted(draft: NodeDraft) -> str:
    site, rank, ones = draft.site, draft.site.rank, _ones(draft)
    if not site.counts_padding or not _overhangs(site):
        return padded(draft, ones, 1.0 if site.counts_padding else -0.0).name
    lefts, rights, overhangs = _ceil_sides(site)
    return draft.pad(draft.pad(ones, lefts, rights, 1.0), [0] * rank, overhangs)


def sliced_total(draft: NodeDraft) -> list[str]:
    """Sums of slices, for a type that a runtime cannot pool."""
    site = draft.site

    def sums(x: str) -> str:
        for axis, window in enumerate(zip(site.kernel, site.strides, site.dilations, strict=True), 2):
            x = reduce(partial(draft.add, "Add"), taps(draft, x, axis, *window))
        return x

    if site.op == "LpPool":
        return [_norm(draft, site.node.input[0], lambda x: sums(padded(draft, x).name))]
    totals = sums(padded(draft, site.node.input[0]).name)
    draft.dtype = "float32"  # exact for counts; OpenVINO hangs as it folds such constants in float64
    return [draft.add("Div", totals, draft.narrowed(sums(_counted(draft))))]


def reduction(draft: NodeDraft) -> list[str]:
    site, axes = draft.site, range(2, draft.site.rank + 2)
    if not axes:
        raise Inapplicable
    (x,) = draft.widened(site.node.input, *HALVES)
    if site.op == "GlobalLpPool":
        return [draft.narrowed(_norm(draft, x, lambda terms: draft.along("ReduceSum", terms, axes)))]
    return [draft.narrowed(draft.along("ReduceMax" if site.op == "GlobalMaxPool" else "ReduceMean", x, axes))]


def _norm(draft: NodeDraft, x: str, sums: Callable[[str], str]) -> str:
    power = draft.site.attributes.get("p", 2)
    terms = draft.add("Pow", draft.add("Abs", x), draft.constant(power, draft.dtype))
    return draft.add("Pow", sums(terms), draft.constant(1 / power, draft.dtype))


def scatter(draft: NodeDraft) -> list[str]:
    """Unpooling, as values scattered over flat zeros."""
    (values,), sizes = draft.widened(draft.site.node.input[:1], "bfloat16"), _unpooled_shape(draft)
    cells, indices = reduce(draft.times, sizes), draft.site.node.input[1]
    if draft.site.opset >= 11:
        flat = [draft.reshape(name, [-1]) for name in (indices, values)]
        result = draft.add("ScatterElements", draft.filled(draft.vector([cells]), 0), *flat)
    else:  # onnx.reference lacks Scatter. A flat MaxUnpool does as well, given room for as many cells as values.
        flat = [draft.reshape(name, [1, 1, -1]) for name in (values, indices)]
        count = reduce(draft.times, map(draft.size, range(draft.site.rank)), draft.times(*sizes[:2]))
        room = draft.vector([1, 1, draft.plus(cells, count)])
        result = draft.slice(draft.window(*flat, room, kernel_shape=[1], strides=None)[0], {2: (0, cells)})
    return [draft.narrowed(draft.reshape(result, sizes))]


def _unpooled_shape(draft: NodeDraft) -> list[Int]:
    site = draft.site
    known = enumerate((site.shape or (None, None))[:2])
    sizes: list[Int] = [draft.measure(site.node.input[0], axis) if size is None else size for axis, size in known]
    for entry, (along, *_) in enumerate(site.axes):
        if site.unpooled:
            sizes.append(site.unpooled[entry])
        elif site.has_third_input:
            sizes.append(draft.add("Gather", site.node.input[2], draft.vector([entry + 2])))
        else:
            growth = draft.times(draft.minus(draft.size(entry), along.declared.size), along.declared.stride)
            sizes.append(draft.plus(growth, along.outputs))
    return sizes
