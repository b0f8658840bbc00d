"""The networks of one compiled graph, which serves every model of a class and has the parameters among its inputs."""

import functools
import weakref
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from sash.graph.network import Network, Precision
from sash.torch.freezing import stamps_of
from sash.torch.front_end import TorchFrontEnd

_Key = tuple[int, ...]  # These are the ids of a model's frozen tensors.


class _ModelState(NamedTuple):
    """The network for one model's frozen tensors, while they are as they were."""

    network: Network
    stamps: object
    statistics: list[Any]  # A batch norm changes these without counting a version, so their bytes are compared.
    statistics_bytes: bytes
    watchers: list[Any]


class _Inputs(NamedTuple):
    """The names of a graph's inputs, by their numbers."""

    frozen: dict[int, str]
    live: dict[int, str]


class Networks:
    def __init__(self, module: fx.GraphModule, frozen: Collection[int], precision: Precision) -> None:
        """`frozen` has the numbers of the inputs that are expected to stay as they are."""
        self._module, self._precision, self._states = module, precision, dict[_Key, _ModelState]()
        self._stamps_of_last_build: dict[int, object] = {}  # It is empty if the last call built nothing.
        self._freeze(frozen)
        if frozen:
            _watched().add(self)

    def _freeze(self, numbers: Collection[int]) -> None:
        graph = self._module.graph
        inputs, returned = graph.find_nodes(op="placeholder"), graph.output_node().all_input_nodes
        frozen = {n: node.name for n, node in enumerate(inputs) if n in numbers and node not in returned}
        self._inputs = _Inputs(frozen, {n: node.name for n, node in enumerate(inputs) if n not in frozen})

    def for_inputs(self, inputs: Sequence[Any]) -> tuple[Network, dict[str, Any]]:
        """Give the model's network, and the inputs that it takes."""
        frozen, live = self._inputs
        tensors = [inputs[number] for number in frozen]
        key, stamps = tuple(map(id, tensors)), stamps_of(tensors)
        state = self._states.get(key)
        if state and state.stamps == stamps and b"".join(state.statistics) == state.statistics_bytes:
            self._stamps_of_last_build = {}
        elif changing := self._changing_buffers(inputs, frozen):
            self._freeze(frozen.keys() - changing)
            return self.for_inputs(inputs)
        else:
            state = self._states[key] = self._new_state(dict(zip(frozen.values(), tensors, strict=True)), key, stamps)
        return state.network, {name: inputs[number] for number, name in live.items()}

    def _changing_buffers(self, inputs: Sequence[Any], frozen: Collection[int]) -> set[int]:
        """If buffers alone make two calls in a row build a network, they hold state, such as a stream's last cells."""
        before = self._stamps_of_last_build
        now = self._stamps_of_last_build = {number: stamps_of([inputs[number]]) for number in frozen}
        changed = {number for number in now if before.get(number, now[number]) != now[number]}
        return set() if any(isinstance(inputs[number], nn.Parameter) for number in changed) else changed

    def _new_state(self, frozen: dict[str, Tensor], key: _Key, stamps: object) -> _ModelState:
        # The network holds only the tensors' storage, so it can go when one of them does.
        watchers = [weakref.ref(own, partial(_forget, weakref.ref(self), key)) for own in frozen.values()]
        statistics: list[Any] = [np.from_dlpack(own.detach()).data for own in frozen.values() if _may_be_statistic(own)]
        network = Network(
            TorchFrontEnd(self._module, {name: own.detach() for name, own in frozen.items()}), self._precision
        )
        return _ModelState(network, stamps, statistics, b"".join(statistics), watchers)


def _may_be_statistic(tensor: Tensor) -> bool:
    is_vector = tensor.is_cpu and tensor.layout is torch.strided and tensor.stride() == (1,) and len(tensor) <= 2**14
    return is_vector and tensor.dtype in (torch.float32, torch.float64) and not isinstance(tensor, nn.Parameter)


@functools.cache
def _watched() -> "weakref.WeakSet[Networks]":
    """Fused optimisers, and those that write to `.data`, leave a parameter's version as it was."""
    watched = weakref.WeakSet[Networks]()

    def after_step(optimiser: Optimizer, *_: Any) -> None:
        stepped = {id(parameter) for group in optimiser.param_groups for parameter in group["params"]}
        for networks in watched:
            for key in [key for key in [*networks._states] if not stepped.isdisjoint(key)]:
                networks._states.pop(key, None)

    register_optimizer_step_post_hook(after_step)
    return watched


def _forget(networks: "weakref.ref[Networks]", key: _Key, _: object) -> None:
    if (alive := networks()) is not None:
        alive._states.pop(key, None)
