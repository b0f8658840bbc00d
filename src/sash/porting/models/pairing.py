"""Which layers of two models stand in the same place. Names and the order of branches say nothing of that.

Two layers are likely partners if the best pair of paths through them is long and made of similar layers, as in the
alignment of two sequences. The likeliest pair is taken first. It rules out all pairs that lie before it or after it in
only one of the models, and so on until none is left.
"""

from collections.abc import Collection, Hashable, Sequence
from math import prod
from typing import Any

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.ops.viewed import as_viewed
from sash.porting.compare import kind_of
from sash.porting.models.graph import ModelGraph
from sash.porting.models.layers import Layer
from sash.problems import Array

MOST_LAYERS = 2048


def paired(first: ModelGraph, second: ModelGraph) -> list[tuple[int, int]]:
    """The numbers of the layers of each pair, in the first's order."""
    ours, theirs = _candidates(first, second), _candidates(second, first)
    if (count := max(len(ours), len(theirs))) > MOST_LAYERS:
        raise SashError(f"a model has {count} window layers, past the limit of {MOST_LAYERS}. Compare it in parts.")
    if not ours or not theirs:
        return []
    likeness = _likeness(first, ours, second, theirs)
    before = _ancestry(first.parents)[np.ix_(ours, ours)], _ancestry(second.parents)[np.ix_(theirs, theirs)]
    upward = _best_paths(likeness, *before)
    downward = _best_paths(likeness[::-1, ::-1], *(own.T[::-1, ::-1] for own in before))[::-1, ::-1]
    scores, pairs = np.where(likeness > 0, upward + downward - likeness, 0), []
    while scores.any():
        one, other = map(int, np.unravel_index(scores.argmax(), scores.shape))
        pairs.append((ours[one], theirs[other]))
        places = [
            own[number] + 2 * own[:, number].astype(np.int8) for own, number in zip(before, (one, other), strict=True)
        ]
        scores *= places[0][:, np.newaxis] == places[1]
        scores[one], scores[:, other] = 0, 0
    return sorted(pairs)


def _candidates(graph: ModelGraph, other: ModelGraph) -> list[int]:
    """All window layers, and those dense ones that the other model has as a convolution."""
    wanted = {*map(_as_product, other.window_layers())} if graph.products else set()
    return [n for n, layer in enumerate(graph.layers) if n not in graph.products or _as_product(layer) in wanted]


def _ancestry(parents: Sequence[Collection[int]]) -> Array:
    """Row i marks all the layers that layer i depends on."""
    before = np.zeros((len(parents), len(parents)), bool)
    for number, own in enumerate(parents):
        before[number] = before[[*own]].any(axis=0)
        before[number, [*own]] = True
    return before


def _best_paths(likeness: Array, first: Array, second: Array) -> Array:
    """For each pair, the greatest sum of likenesses along two paths that end in it, where layers may be skipped."""
    ending, earlier = np.zeros_like(likeness), np.zeros_like(likeness)
    for number in range(len(likeness)):
        ending[number] = likeness[number] + earlier[first[number]].max(axis=0, initial=0)
        earlier[number] = (second * ending[number]).max(axis=1)
    return ending


def _likeness(first: ModelGraph, ours: list[int], second: ModelGraph, theirs: list[int]) -> Array:
    """It is 0 for layers of different kinds, and else grows with the traits that they share."""
    codes: dict[Hashable, int] = {}
    one, other = (
        np.array([[codes.setdefault(trait, len(codes)) for trait in _traits(graph.layers[n])] for n in numbers])
        for graph, numbers in ((first, ours), (second, theirs))
    )
    is_alike = one[:, np.newaxis] == other
    of_windows = is_alike[..., 0] * (is_alike @ np.array([2, 4, 4, 4, 2, 2, 1, 1, 0], np.int32))
    # A dense layer stands only for a convolution that is the same product, and less well than a convolution does.
    dense = np.isin(ours, [*first.products]).astype(int)[:, np.newaxis] + np.isin(theirs, [*second.products])
    return np.asarray(np.choose(dense, [of_windows, 12 * is_alike[..., -1], 0]), np.int32)


def _as_product(layer: Layer) -> Shape | None:
    """The rows, inputs and outputs of the matrix product that a 1x1 convolution is."""
    core = as_viewed(layer.op).core
    if not isinstance(core, Convolve) or core.transposed or any(map(any, layer.padding)):
        return None
    sizes = core.weights.read(layer.shapes[1], None)
    is_product = sizes.groups == 1 and max(sizes.kernel) == 1
    return (prod(layer.output_shape) // sizes.filters, sizes.channels, sizes.filters) if is_product else None


def _traits(layer: Layer) -> list[Hashable]:
    """The kind, and then what a port keeps, with the likeliest first. Axes of one cell and one tap are left out."""
    core, explanation = as_viewed(layer.op).core, layer.explanation
    axes = [axis for axis in explanation.axes if axis.size > 1 or (axis.kernel or 1) > 1]
    sliding = {axis.axis for axis in explanation.axes}
    inputs = outputs = [size for axis, size in enumerate(layer.shapes[0]) if axis not in sliding][-1:]
    function: Any = type(core.reduction) if isinstance(core, Pool) else None
    if isinstance(core, Convolve):
        sizes = core.weights.read(layer.shapes[1], inputs[0])
        outputs, function = [sizes.outputs(core.transposed)], sizes.groups
    kernel, stride, size, left = (
        tuple((getattr(axis, name), axis.dilation)[: 1 + (name == "kernel")] for axis in axes)
        for name in ("kernel", "stride", "size", "padding_left")
    )
    return [kind_of(core), tuple(inputs), tuple(outputs), kernel, stride, function, size, left, _as_product(layer)]
