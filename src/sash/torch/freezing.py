"""Parameters whose owner has promised not to change them, and their packed weights."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sash.programs.convolution import PackedWeights
from sash.runtime.layout import Layout
from sash.torch.guards import obstacle
from sash.torch.private import versions_of


class _Frozen:
    """What has been made from one parameter.

    It holds the parameter's storage, so that no later one can have the same address.
    """

    def __init__(self, parameter: Tensor) -> None:
        self.release = weakref.finalize(parameter, _FROZEN.pop, id(parameter), None)
        self.stamp: object = None
        self.storage: object = None
        self.weights: dict[Layout, PackedWeights] = {}
        self.derived: dict[Hashable, _Derived] = {}


class _Derived(NamedTuple):
    stamps: object
    storages: list[object]
    tensor: Tensor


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


def stamps_of(tensors: Sequence[Tensor]) -> object:
    """What changes when a tensor gets another storage, or is changed in place."""
    return versions_of(tensors), [*map(Tensor.data_ptr, tensors)]


def derived(sources: Sequence[Tensor], purpose: Hashable, compute: Callable[[], Tensor]) -> Tensor | None:
    """A frozen tensor that is computed once from frozen ones. None says that they are not, or need a gradient."""
    if torch.compiler.is_compiling() or not all(map(is_frozen, sources)) or obstacle(tuple(sources)):
        return None
    frozen = _FROZEN.get(id(sources[0]))
    if frozen is None or (torch.is_grad_enabled() and any(source.requires_grad for source in sources)):
        return None
    stamps, kept = stamps_of(sources), frozen.derived.get(purpose)
    if kept is None or kept.stamps != stamps:
        with torch.inference_mode(False), torch.no_grad():  # A later call may save it for the input's gradient.
            kept = _Derived(stamps, [source.untyped_storage() for source in sources], compute())
        freeze([kept.tensor])
        frozen.derived[purpose] = kept
    return kept.tensor


def packed_weights(weight: Tensor, layout: Layout) -> PackedWeights:
    """The copies that were packed before. A new storage or version is noticed, though the promise rules them out."""
    frozen = _FROZEN.get(id(weight))
    if frozen is None:  # Another thread has just thawed it.
        return PackedWeights(weight.data_ptr(), layout)
    if (stamp := stamps_of([weight])) != frozen.stamp:
        frozen.stamp, frozen.storage, frozen.weights = stamp, weight.untyped_storage(), {}
    packed = frozen.weights.get(layout)
    if packed is None:
        packed = frozen.weights[layout] = PackedWeights(weight.data_ptr(), layout)
    return packed
