"""The back end of `torch.compile(model, backend="sash")`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, fx

from sash.errors import SashError
from sash.graph.network import Precision, checked_precision
from sash.ops.convolution import winograd_setting
from sash.torch import observing, private
from sash.torch.interception import replacement_for
from sash.torch.networks import Networks
from sash.torch.threads import on_pytorchs_threads


def compile_graph(
    module: fx.GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """PyTorch finds this by its entry point. Inductor's `mode` has no meaning here, and is ignored."""
    options = dict(options or {})
    is_frozen, precision = options.pop("frozen", False), checked_precision(options.pop("precision", "float32"))
    if options or is_frozen not in (True, False):
        wrong = options or {"frozen": is_frozen}
        raise SashError(f"options={wrong!r}: pass {{'frozen': True}}, {{'precision': 'bfloat16'}}, both or neither.")
    if _needs_gradients(module):
        return _with_sashs_windows(module)
    compiler = partial(_CompiledGraph, is_frozen=bool(is_frozen), precision=precision)
    compiled: Callable[..., Any] = private.functionalising(compiler)(module, example_inputs)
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


class _CompiledGraph:
    _boxed_call = True  # PyTorch then passes the inputs as one list.

    def __init__(
        self, module: fx.GraphModule, example_inputs: Sequence[Any], *, is_frozen: bool, precision: Precision
    ) -> None:
        self._result: Any = module.graph.output_node().args[0]
        self._names = [node.name for node in module.graph.output_node().all_input_nodes]
        self._networks = Networks(module, private.unchanging_inputs() if is_frozen else set(), precision)

    def __call__(self, inputs: list[Any]) -> Any:
        network, named = self._networks.for_inputs(inputs)
        inputs.clear()
        if observing.networks:
            observing.networks[-1](on_pytorchs_threads(network.profile, named, winograd_setting.allowed))
        results = observing.profiled("sash::network", on_pytorchs_threads, network.run, named, winograd_setting.allowed)
        by_name = dict(zip(self._names, results, strict=False))
        return [by_name[own.name] if isinstance(own, fx.Node) else own for own in self._result]
