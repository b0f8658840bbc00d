"""Parameters whose owner has promised not to change them, and their packed weights."""

import weakref
from collections.abc import Iterable

from torch import Tensor

from sash.programs.convolution import PackedWeights
from sash.runtime.layout import Layout


class _Frozen:
    """Holds the parameter's storage, so that no later one can have the same address."""

    def __init__(self, parameter: Tensor) -> None:
        self.release = weakref.finalize(parameter, _FROZEN.pop, id(parameter), None)
        self.stamp: object = None
        self.storage: object = None
        self.weights: dict[Layout, PackedWeights] = {}


_FROZEN: dict[int, _Frozen] = {}  # by id: comparing two tensors is elementwise


def freeze(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        if id(parameter) not in _FROZEN:
            _FROZEN[id(parameter)] = _Frozen(parameter)


def thaw(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        if frozen := _FROZEN.get(id(parameter)):
            frozen.release()


def is_frozen(weight: Tensor) -> bool:
    return id(weight) in _FROZEN


def packed_weights(weight: Tensor, layout: Layout) -> PackedWeights:
    """The copies that were packed before. A new storage or version is noticed, though the promise rules them out."""
    frozen = _FROZEN.get(id(weight))
    if frozen is None:  # Another thread has just thawed it.
        return PackedWeights(weight.data_ptr(), layout)
    stamp = weight.data_ptr(), 0 if weight.is_inference() else weight._version
    if stamp != frozen.stamp:
        frozen.stamp, frozen.storage, frozen.weights = stamp, weight.untyped_storage(), {}
    packed = frozen.weights.get(layout)
    if packed is None:
        packed = frozen.weights[layout] = PackedWeights(weight.data_ptr(), layout)
    return packed
