"""Parameters whose owner has promised not to change them, and their packed weights."""

import weakref
from collections.abc import Iterable

from torch import Tensor

from sash.geometry.axes import Shape
from sash.plans.convolution.weights import Weights


class _Frozen:
    """Holds the parameter's storage, so that no later one can have the same address."""

    def __init__(self, parameter: Tensor) -> None:
        self.release = weakref.finalize(parameter, _FROZEN.pop, id(parameter), None)
        self.stamp: object = None
        self.storage: object = None
        self.weights: dict[Shape, Weights] = {}


_FROZEN: dict[int, _Frozen] = {}  # by id: comparing two tensors is elementwise


def freeze(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        if id(parameter) not in _FROZEN:
            _FROZEN[id(parameter)] = _Frozen(parameter)


def thaw(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        if frozen := _FROZEN.get(id(parameter)):
            frozen.release()


def weights_of(weight: Tensor, pitches: Shape) -> Weights:
    """Those packed before, if it is frozen. A new storage or version is noticed, though the promise rules them out."""
    frozen = _FROZEN.get(id(weight))
    if frozen is None:
        return Weights(weight.data_ptr(), pitches)
    stamp = weight.data_ptr(), 0 if weight.is_inference() else weight._version
    if stamp != frozen.stamp:
        frozen.stamp, frozen.storage, frozen.weights = stamp, weight.untyped_storage(), {}
    if pitches not in frozen.weights:
        frozen.weights[pitches] = Weights(weight.data_ptr(), pitches)
    return frozen.weights[pitches]
