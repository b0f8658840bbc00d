"""The back end of `torch.compile(model, backend="sash")`."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from sash.errors import SashError
from sash.graph.network import Network
from sash.ops.convolution import winograd_setting
from sash.torch import observing
from sash.torch.front_end import TorchFrontEnd
from sash.torch.interception import replacement_for
from sash.torch.threads import on_pytorchs_threads


def compile_graph(
    module: fx.GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """PyTorch finds this by its entry point. Inductor's `mode` has no meaning here, and is ignored."""
    options = dict(options or {})
    is_frozen = options.pop("frozen", False)
    if options or is_frozen not in (True, False):
        raise SashError(f"options={options or {'frozen': is_frozen}!r}: pass {{'frozen': True}}, or no options.")
    if _needs_gradients(module):
        return _with_sashs_windows(module)
    compiler = partial(_CompiledGraph, is_frozen=bool(is_frozen))
    compiled: Callable[..., Any] = aot_autograd(fw_compiler=compiler)(module, example_inputs)
    return compiled


def _needs_gradients(module: fx.GraphModule) -> bool:
    computed = [node.meta.get("example_value") for node in module.graph.nodes if node.op.startswith("call")]
    return any(isinstance(value, Tensor) and value.grad_fn is not None for value in computed)


def _with_sashs_windows(module: fx.GraphModule) -> Callable[..., Any]:
    for node in module.graph.nodes:
        if node.op == "call_function":
            node.target = replacement_for(node.target, node.kwargs) or node.target
    module.recompile()
    return module.forward


class _ModelState(NamedTuple):
    """The network for one model's parameters, while they are as the stamp says."""

    stamp: object
    network: Network
    watchers: list[Any]


class _CompiledGraph:
    """One graph serves every model of a class, with the parameters among its inputs."""

    _boxed_call = True  # PyTorch then passes the inputs as one list.

    def __init__(self, module: fx.GraphModule, example_inputs: Sequence[Any], *, is_frozen: bool) -> None:
        self._module = module
        self._result: Any = module.graph.output_node().args[0]
        inputs = module.graph.find_nodes(op="placeholder")
        frozen = _unchanging_inputs() if is_frozen else set()
        returned = module.graph.output_node().all_input_nodes
        self._frozen = {n: node.name for n, node in enumerate(inputs) if n in frozen and node not in returned}
        self._others = {n: node.name for n, node in enumerate(inputs) if n not in self._frozen}
        self._names = [node.name for node in returned]
        self._states: dict[tuple[int, ...], _ModelState] = {}
        if self._frozen:
            _watched_graphs().add(self)

    def __call__(self, inputs: list[Any]) -> Any:
        network = self._network([inputs[number] for number in self._frozen])
        named = {name: inputs[number] for number, name in self._others.items()}
        inputs.clear()
        if observing.networks:
            observing.networks[-1](on_pytorchs_threads(network.profile, named, winograd_setting.allowed))
        results = observing.profiled("sash::network", on_pytorchs_threads, network.run, named, winograd_setting.allowed)
        by_name = dict(zip(self._names, results, strict=False))
        return [by_name[own.name] if isinstance(own, fx.Node) else own for own in self._result]

    def _network(self, parameters: list[Tensor]) -> Network:
        key = tuple(map(id, parameters))
        try:
            versions = [parameter._version for parameter in parameters]
        except RuntimeError:  # A tensor that was made in inference mode does not count its changes.
            versions = [0 if parameter.is_inference() else parameter._version for parameter in parameters]
        stamp = versions, [*map(Tensor.data_ptr, parameters)]
        state = self._states.get(key)
        if state is None or state.stamp != stamp:
            # The network holds only the parameters' storage, so it can go when one of them does.
            forget = partial(_forget, weakref.ref(self), key)
            frozen = {name: own.detach() for name, own in zip(self._frozen.values(), parameters, strict=True)}
            network = Network(TorchFrontEnd(self._module, frozen))
            state = self._states[key] = _ModelState(stamp, network, [weakref.ref(own, forget) for own in parameters])
        return state.network


@functools.cache
def _watched_graphs() -> "weakref.WeakSet[_CompiledGraph]":
    """Fused optimisers, and those that write to `.data`, leave a parameter's version as it was."""
    graphs = weakref.WeakSet[_CompiledGraph]()

    def after_step(optimiser: Optimizer, *_: Any) -> None:
        stepped = {id(parameter) for group in optimiser.param_groups for parameter in group["params"]}
        for graph in graphs:
            for key in [key for key in [*graph._states] if not stepped.isdisjoint(key)]:
                graph._states.pop(key, None)

    register_optimizer_step_post_hook(after_step)
    return graphs


def _forget(graph: "weakref.ref[_CompiledGraph]", key: tuple[int, ...], _: object) -> None:
    if (alive := graph()) is not None:
        alive._states.pop(key, None)


def _unchanging_inputs() -> set[int]:
    """The numbers of the inputs that are parameters or buffers, and that the graph itself does not change."""
    traced: Any = TracingContext.get().fw_metadata
    changed = {number for number, own in enumerate(traced.input_info) if own.mutates_data or own.mutates_metadata}
    return set(traced.static_input_indices) - changed
