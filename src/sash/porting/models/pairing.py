"""Which layers of two models stand in the same place. Names and the order of branches say nothing of that.

Two layers are likely partners if the best pair of paths through them is long and made of similar layers, as in the
alignment of two sequences. The likeliest pair is taken first. It rules out all pairs that lie before it or after it in
only one of the models, and so on until none is left.
"""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.ops.viewed import as_viewed
from sash.porting.compare_calls import kind_of
from sash.porting.models.graph import Node
from sash.porting.models.layers import Layer
from sash.problems import Array

MOST_LAYERS = 2048


class _Traits(NamedTuple):
    kind: Any
    inputs: Any
    outputs: Any
    kernel: Any
    stride: Any
    function: Any  # This is a pool's reduction, or a convolution's groups.
    size: Any
    padding: Any
    product: Any


# A port that is wrong still loads its weights, so their shapes count most. Sizes and padding are what goes wrong.
_WORTH = _Traits(kind=2, inputs=4, outputs=4, kernel=4, stride=2, function=2, size=1, padding=1, product=0)
# A dense layer stands only for a convolution that is the same product, and less well than a convolution does.
_WORTH_OF_DENSE = 12


def paired(first: Sequence[Node], second: Sequence[Node]) -> list[tuple[int, int]]:
    """The numbers of the layers of each pair, in the first's order."""
    ours, theirs = _candidates(first, second), _candidates(second, first)
    if (count := max(len(ours), len(theirs))) > MOST_LAYERS:
        raise SashError(f"a model has {count} window layers, past the limit of {MOST_LAYERS}. Compare it in parts.")
    if not ours or not theirs:
        return []
    likeness = _likeness([first[number] for number in ours], [second[number] for number in theirs])
    before = ancestry(first)[np.ix_(ours, ours)], ancestry(second)[np.ix_(theirs, theirs)]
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


def _candidates(nodes: Sequence[Node], others: Sequence[Node]) -> list[int]:
    """All window layers, and those dense ones that the other model has as a convolution."""
    wanted = {_as_product(node.layer) for node in others if node.role != "dense"}
    return [number for number, node in enumerate(nodes) if node.role != "dense" or _as_product(node.layer) in wanted]


def ancestry(nodes: Sequence[Node]) -> Array:
    """Row i marks all the layers that layer i depends on."""
    before = np.zeros((len(nodes), len(nodes)), bool)
    for number, node in enumerate(nodes):
        before[number] = before[[*node.parents]].any(axis=0)
        before[number, [*node.parents]] = True
    return before


def _best_paths(likeness: Array, first: Array, second: Array) -> Array:
    """For each pair, the greatest sum of likenesses along two paths that end in it, where layers may be skipped."""
    ending, earlier = np.zeros_like(likeness), np.zeros_like(likeness)
    for number in range(len(likeness)):
        ending[number] = likeness[number] + earlier[first[number]].max(axis=0, initial=0)
        earlier[number] = (second * ending[number]).max(axis=1)
    return ending


def _likeness(ours: Sequence[Node], theirs: Sequence[Node]) -> Array:
    """It is 0 for layers of different kinds, and else grows with the traits that they share."""
    codes: dict[Hashable, int] = {}
    one, other = (
        np.array([[codes.setdefault(trait, len(codes)) for trait in _traits(node)] for node in nodes])
        for nodes in (ours, theirs)
    )
    is_alike = one[:, np.newaxis] == other
    has_same = _Traits(*np.moveaxis(is_alike, -1, 0))
    of_windows = has_same.kind * (is_alike @ np.array(_WORTH, np.int32))
    is_dense, is_other_dense = (np.array([node.role == "dense" for node in nodes], int) for nodes in (ours, theirs))
    by_dense_layers = [of_windows, _WORTH_OF_DENSE * has_same.product, 0]
    return np.asarray(np.choose(is_dense[:, np.newaxis] + is_other_dense, by_dense_layers), np.int32)


def _as_product(layer: Layer) -> Shape | None:
    """The rows, inputs and outputs of the matrix product that a 1x1 convolution is."""
    core = as_viewed(layer.op).core
    if not isinstance(core, Convolve) or core.transposed or any(map(any, layer.padding)):
        return None
    sizes = core.weights.read(layer.shapes[1], None)
    is_product = sizes.groups == 1 and max(sizes.kernel) == 1
    return (prod(layer.output_shape) // sizes.filters, sizes.channels, sizes.filters) if is_product else None


def _traits(node: Node) -> _Traits:
    """Axes of one cell and one tap are left out."""
    layer, core = node.layer, as_viewed(node.layer.op).core
    axes = [axis for axis in layer.explanation.axes if axis.size > 1 or (axis.kernel or 1) > 1]
    outputs = layer.channels
    function: Any = type(core.reduction) if isinstance(core, Pool) else None
    if isinstance(core, Convolve):
        sizes = core.weights.read(layer.shapes[1], layer.channels)
        outputs, function = sizes.outputs(core.transposed), sizes.groups
    return _Traits(
        kind=kind_of(core),
        inputs=layer.channels,
        outputs=outputs,
        kernel=tuple((axis.kernel, axis.dilation) for axis in axes),
        stride=tuple(axis.stride for axis in axes),
        function=function,
        size=tuple(axis.size for axis in axes),
        padding=(*(axis.padding_left for axis in axes), node.margins),
        product=_as_product(layer),
    )
