"""Parameters whose owner has promised not to change them, and their packed weights."""

import weakref
from collections.abc import Hashable, Iterable

from torch import Tensor

from sash.plans.convolution.forward import Weights

# By id: hashing a tensor is slow, and comparing two is elementwise.
FROZEN: dict[int, dict[Hashable, tuple[Hashable, Weights]]] = {}


def freeze(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        FROZEN[id(parameter)] = {}
        weakref.finalize(parameter, FROZEN.pop, id(parameter), None)


def thaw(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        FROZEN.pop(id(parameter), None)


def stamp(weight: Tensor) -> Hashable:
    """Changes with most edits, such as `load_state_dict` or `.to`, though not with a write through `.data`."""
    return weight.data_ptr(), weight.dtype, 0 if weight.is_inference() else weight._version
