"""A functional graph of ATen operators as a network: which nodes the engine takes, and how the rest run."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from sash.errors import SashError
from sash.graph.arithmetic import EXPONENTS
from sash.graph.network import FrontEnd, PartFunction
from sash.graph.nodes import FLOAT, Unsupported, constant
from sash.graph.partition import ModelNode, Part, Runner
from sash.runtime.layout import Layout, Order
from sash.runtime.memory import Memory
from sash.torch.engine_nodes import INDEXING, POWER, PRODUCTS, TRANSLATORS, WINDOWS
from sash.torch.tensors import TensorForm

_aten = torch.ops.aten
_SIZES: dict[Any, Callable[..., int]] = {
    _aten.sym_size.int: lambda x, axis: x.shape[axis],
    _aten.sym_numel.default: lambda x: int(np.prod(x.shape)),
}

# With fewer rows than this, packing a large matrix on every call costs more than the product saves.
_ROWS_THAT_PAY_FOR_PACKING, _SMALL_MATRIX = 64, 2**16


class TorchFrontEnd(FrontEnd):
    host = "PyTorch"

    def __init__(self, module: fx.GraphModule, frozen: Mapping[str, Tensor]) -> None:
        """`frozen` has those inputs that are constants, by name."""
        self._by_name = {node.name: node for node in module.graph.nodes}
        self.constants, self._known = dict(frozen), set(frozen)  # What is known depends on the inputs' sizes at most.
        self._seen_as_views = _views_with_strides_that_matter(module.graph)
        self._last_effect: tuple[str, ...] = ()
        self.nodes: list[ModelNode] = []
        self.outputs = [node.name for node in module.graph.output_node().all_input_nodes]
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.constants[node.name] = reduce(getattr, str(node.target).split("."), module)
                self._known.add(node.name)
            elif node.op == "placeholder" and not isinstance(node.meta.get("val"), Tensor):
                self._known.add(node.name)
            elif node.op == "call_function" and not self._folds(node) and not _is_unpacked(node):
                self.nodes.append(self._classified(node))
        read = {*self.outputs, *(name for node in self.nodes for name in node.inputs)}
        self.constants = {name: value for name, value in self.constants.items() if name in read}

    def _folds(self, node: fx.Node) -> bool:
        inputs = node.all_input_nodes
        if _has_effect(node) or node in self._seen_as_views or any(own.name not in self.constants for own in inputs):
            return False
        self.constants[node.name] = _evaluate(node, self.constants)  # type: ignore[index]
        self._known.add(node.name)
        return True

    def _classified(self, node: fx.Node) -> ModelNode:
        inputs, results = tuple(own.name for own in node.all_input_nodes), _results(node)
        kind = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
        own = ModelNode(_label(node), kind, inputs, tuple(result.name for result in results), node)
        if _has_effect(node):
            # These stay, and in their order, so that random numbers are drawn as PyTorch would draw them.
            own = own._replace(inputs=inputs + self._last_effect, outputs=own.outputs or (node.name,))
            self._last_effect = own.outputs[:1]
            self.outputs = [*self.outputs, *self._last_effect]
            return own._replace(runner=Runner.HOST, reason="it is random, or has an effect")
        if not self._seen_as_views.isdisjoint(results):
            return own._replace(runner=Runner.HOST, reason="it is a view whose strides are seen")
        if node.target in _SIZES or self._known.issuperset(inputs):
            self._known.update(own.outputs)
            return own
        if reason := self._refusal(node, results):
            return own._replace(runner=Runner.HOST, reason=reason)
        self._known.update(own.name for own in node.all_input_nodes if not isinstance(own.meta.get("val"), Tensor))
        return own._replace(is_heavy=node.target in WINDOWS or (node.target in PRODUCTS and self._has_matrix(node)))

    def _has_matrix(self, product: fx.Node) -> bool:
        return getattr(product.args[-1], "name", None) in self.constants

    def _refusal(self, node: fx.Node, results: Sequence[fx.Node]) -> str | None:
        """What can be told without the sizes. A translator refuses the rest when it meets them."""
        if node.target not in TRANSLATORS:
            return "the engine does not have it"
        for own in *[own for own in node.all_input_nodes if own.name not in self._known], *results:
            if isinstance(value := own.meta.get("val"), Tensor) and not _is_float32(value):
                is_index = node.target in WINDOWS and value.dtype is torch.int64 and own in results
                return "its indices are used" if is_index else "its data is not float32"
        if node.target is POWER and node.args[1] not in EXPONENTS:
            return f"the exponent is {node.args[1]}"
        if node.target in PRODUCTS and not self._has_matrix(node):
            x, matrix = (own.meta["val"] for own in node.args[-2:])  # type: ignore[union-attr]
            if _hint(x.shape[0]) < _ROWS_THAT_PAY_FOR_PACKING and _hint(matrix.numel()) > _SMALL_MATRIX:
                return "its matrix is not frozen, and it has too few rows to pay for packing that"
        return None

    def function_of(self, part: Part) -> PartFunction:
        graph = fx.Graph()
        constants = [*dict.fromkeys(name for node in part.nodes for name in node.inputs if name in self.constants)]
        copies = {name: graph.placeholder(name) for name in (*constants, *part.inputs)}
        for own in part.nodes:
            for node in dict.fromkeys([own.native, *_results(own.native)]):
                copies[node.name] = graph.node_copy(node, lambda argument: copies[argument.name])
        graph.output([copies[name] for name in part.outputs])
        return partial(fx.GraphModule({}, graph).forward, *[self.constants[name] for name in constants])

    def describe(self, name: str, value: Any) -> Hashable:
        if not isinstance(value, Tensor):
            return repr(value)  # 1, 1.0 and True would be equal.
        if name in self._known:
            return value.shape, value.dtype, value.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        if _is_float32(value):
            return Layout(tuple(value.shape), FLOAT, value.stride())
        return value.shape, value.dtype

    def translate(self, node: ModelNode, values: Mapping[str, Any]) -> Sequence[Any]:
        native: fx.Node = node.native
        if native.target in _SIZES:
            result: Any = _SIZES[native.target](*fx.map_arg(native.args, lambda own: values[own.name]))
        elif node.outputs[0] in self._known and self._known.issuperset(node.inputs):
            result = _evaluate(native, values)
        else:
            args, kwargs = fx.map_arg((native.args, native.kwargs), partial(self._argument, native, values))
            try:
                result = TRANSLATORS[native.target](*args, **kwargs)
            except SashError as error:  # PyTorch then runs it, or refuses it in its own words.
                raise Unsupported(str(error)) from None
        if _results(native) == [native]:
            return [result]
        places = [own.args[1] for own in _results(native)]
        if max(places) >= len(result):  # type: ignore[type-var, operator]
            raise Unsupported("its statistics are used")
        return [result[place] for place in places]

    def _argument(self, user: fx.Node, values: Mapping[str, Any], argument: fx.Node) -> Any:
        value = values[argument.name]
        if not isinstance(value, Tensor):
            return value
        is_index = user.target in INDEXING and argument is not user.args[0]
        if argument.name not in self._known or not value.is_cpu or (is_index and value.is_floating_point()):
            raise Unsupported("its data is not float32")
        # Unlike `Tensor.numpy`, this leaves the user's storage resizable.
        array = np.from_dlpack((value if is_index else value.float()).detach().resolve_neg())
        return array if is_index else constant(array)

    def order_of(self, name: str, rank: int) -> Order:
        """PyTorch's own strides are kept, because a later `view` may depend on them."""
        value = self._by_name[name].meta["val"]
        return Layout(tuple(map(_hint, value.shape)), FLOAT, tuple(map(_hint, value.stride()))).order

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        return TensorForm(layout).new

    def memory_of(self, value: Any) -> Memory:
        return value.data_ptr()  # type: ignore[no-any-return]

    def copy_of(self, value: Any) -> Any:
        return value.clone() if isinstance(value, Tensor) else value


def _evaluate(node: fx.Node, values: Mapping[str, Any]) -> Any:
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda own: values[own.name])
    return node.target(*args, **kwargs)  # type: ignore[operator]


def _is_float32(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_neg()


def _hint(size: Any) -> int:
    """A symbolic size as it was while tracing. `int` would tie the graph to that value."""
    return size if isinstance(size, int) else size.node.hint or 0


def _has_effect(node: fx.Node) -> bool:
    return bool(node.is_impure()) or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _is_unpacked(node: fx.Node) -> bool:
    return node.target is operator.getitem and node in _results(node.all_input_nodes[0])


def _results(node: fx.Node) -> list[fx.Node]:
    """The node itself, or the nodes that take its several results apart."""
    is_taken_apart = all(user.target is operator.getitem for user in node.users) and node.op == "call_function"
    if node.users and is_taken_apart and node.target is not operator.getitem:
        return [*node.users]
    return [node]


def _views_with_strides_that_matter(graph: fx.Graph) -> set[fx.Node]:
    """The engine would give a copy for a view. The caller, and `as_strided`, can tell the difference."""
    found = set[fx.Node]()
    for node in reversed(graph.nodes):
        source = node.all_input_nodes[0] if node.target is operator.getitem else node
        is_seen = any(user in found or user.op == "output" or "as_strided" in str(user.target) for user in node.users)
        if is_seen and getattr(source.target, "is_view", False):
            found.add(node)
    return found


def _label(node: fx.Node) -> str:
    """The path of the module that the node came from, if there is one."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    path = paths[-1].partition("]")[2].replace("._modules['", ".").replace("']", "").strip(".") if paths else ""
    return path or node.name
