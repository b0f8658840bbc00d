"""An ONNX model as a network: which nodes the engine takes, and how each becomes part of its graph."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper, shape_inference

from sash.errors import SashError
from sash.graph.network import FrontEnd, PartFunction
from sash.graph.nodes import FLOAT, Node, Unsupported
from sash.graph.partition import ModelNode, Part, Runner
from sash.onnx.arguments import Arguments, ReadNode
from sash.onnx.engine_nodes import SETTINGS, TRANSLATORS
from sash.onnx.graphs import label, opset_of, subgraphs
from sash.onnx.host import Host, HostedPart
from sash.onnx.inlining import inline_window_functions
from sash.onnx.known import SHAPE_OPS, KnownNode, can_evaluate
from sash.onnx.nodes import DEFAULT_DOMAINS, has_indices, is_window
from sash.problems import Array
from sash.runtime.layout import ArrayForm, Layout, Order
from sash.runtime.memory import Memory

OLDEST_OPSET = 9


class UnpackedModel:
    """A model's initialisers as arrays, and a copy of the rest, so that the weights are not held twice."""

    def __init__(self, model: ModelProto) -> None:
        self.opset = opset_of(model)
        if 0 < self.opset < OLDEST_OPSET:
            raise SashError(
                f"the model has opset {self.opset}, and a session takes {OLDEST_OPSET} or later. "
                f"Convert it with onnx.version_converter.convert_version(model, {OLDEST_OPSET})."
            )
        if model.functions:
            inline_window_functions(model := deepcopy(model))
        graph = model.graph
        self.header = ModelProto(
            ir_version=max(model.ir_version, 4), opset_import=model.opset_import, functions=model.functions
        )
        self.initializers = {tensor.name: _array_of(tensor) for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            dense = self.initializers[sparse.values.name] = np.zeros(sparse.dims, _array_of(sparse.values).dtype)
            indices = _array_of(sparse.indices)
            cells = np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)
            dense[cells] = _array_of(sparse.values)
        self.inputs, self.outputs = [*map(deepcopy, graph.input)], [*map(deepcopy, graph.output)]
        self.annotations = [*map(deepcopy, graph.value_info)]
        given = {*self.initializers, *(value.name for value in graph.input)}
        self.nodes = _sorted([*map(deepcopy, graph.node)], given, [value.name for value in graph.output])


def _array_of(tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise SashError(f"the data of {tensor.name!r} is damaged: {error}. Export or download it again.") from None


def _reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs read from outside themselves."""
    yield from filter(None, node.input)
    for _, graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [*(name for inner in graph.node for name in _reads(inner)), *(value.name for value in graph.output)]
        yield from (name for name in read if name not in own)


def _sorted(nodes: Sequence[NodeProto], given: Collection[str], outputs: Sequence[str]) -> list[NodeProto]:
    """ONNX asks for each node to follow those that it reads, but ONNX Runtime takes any order."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output}
    reads = [[name for name in _reads(node) if name not in given] for node in nodes]
    for name in *(name for own in reads for name in own), *outputs:
        if name not in makers and name not in given:
            raise SashError(f"the model reads {name!r}, which no node, input or initialiser gives. Export it again.")
    earlier = {number: [makers[name] for name in own] for number, own in enumerate(reads)}
    if all(maker < number for number, own in earlier.items() for maker in own):
        return [*nodes]
    try:
        return [nodes[number] for number in TopologicalSorter(earlier).static_order()]
    except CycleError as error:
        raise SashError(f"node {label(nodes[error.args[1][0]])!r} depends on its own result.") from None


class OnnxFrontEnd(FrontEnd):
    host = "ONNX Runtime"

    def __init__(self, model: UnpackedModel, fed: Collection[str], options: Any, settings: Mapping[str, Any]) -> None:
        """Those initialisers that are `fed` are not constants. The last two arguments are for ONNX Runtime."""
        self._opset, self.outputs = model.opset, [value.name for value in model.outputs]
        self.constants = {name: array for name, array in model.initializers.items() if name not in fed}
        protos = [node for node in model.nodes if not self._folds(node)]
        self._types = _infer_types(model, protos, self.constants)
        self._fed = {value.name for value in model.inputs} - self.constants.keys()
        self._known = set(self.constants)  # These depend on the inputs' sizes at most.
        self._by_value = set[str]()  # A program is built for each value of these.
        self._read = {*self.outputs, *(name for node in protos for name in _reads(node))}
        self.nodes = [*map(self._classified, protos)]
        self.constants = {name: array for name, array in self.constants.items() if name in self._read}
        self._host = Host(model.header, self.constants, self._types, options, settings)

    def _folds(self, node: NodeProto) -> bool:
        if can_evaluate(node) and all(name in self.constants for name in _reads(node)):
            with suppress(Unsupported):
                results = KnownNode(node, self._opset).evaluate(self.constants)
                self.constants |= dict(zip(node.output, results, strict=False))  # type: ignore[operator]
                return True
        return False

    def _classified(self, proto: NodeProto) -> ModelNode:
        inputs, outputs = tuple(_reads(proto)), tuple(name for name in proto.output if name and name in self._read)
        if can_evaluate(proto) and (proto.op_type in SHAPE_OPS or self._known.issuperset(inputs)):
            self._known.update(outputs)
            self._by_value.update(outputs)
            return ModelNode(label(proto), proto.op_type, inputs, outputs, KnownNode(proto, self._opset))
        is_heavy = is_window(proto) or proto.op_type in ("Gemm", "MatMul")
        node = ModelNode(label(proto), proto.op_type, inputs, outputs, ReadNode(proto), is_heavy=is_heavy)
        settings = {name for place, name in enumerate(proto.input) if name and place in SETTINGS.get(node.kind, ())}
        if reason := self._refusal(proto, settings):
            return node._replace(runner=self.fallback_for(node), reason=reason)
        self._by_value |= settings
        return node

    def _refusal(self, node: NodeProto, settings: set[str]) -> str | None:
        """What can be told without the sizes. A translator refuses the rest when it meets them."""
        if node.op_type not in TRANSLATORS or node.domain not in DEFAULT_DOMAINS:
            return "the engine does not have it"
        if has_indices(node) and node.output[1] in self._read:
            return "its indices are used"
        for name in *node.input, *self._read.intersection(node.output):
            kind = None if name in settings else self._types.get(name)
            if kind is not None and kind.tensor_type.elem_type != TensorProto.FLOAT:
                return "its data is not float32"
        # Each new value of a setting costs a program, and indices that are fed are new on every call.
        if not settings <= self._known | (set() if node.op_type == "Gather" else self._fed):
            return "its settings are computed from the data"
        if node.op_type == "MatMul" and node.input[1] not in self.constants:
            kind = self._types.get(node.input[1])
            if node.input[1] not in self._fed or kind is None or len(kind.tensor_type.shape.dim) != 2:
                return "its second matrix is not a constant"
        return None

    def fallback_for(self, node: ModelNode) -> Runner:
        return Runner.OPERATION if is_window(node.native.proto) else Runner.HOST

    def function_of(self, part: Part) -> PartFunction:
        return HostedPart(self._host, part)

    def describe(self, name: str, value: Any) -> Hashable:
        if not isinstance(value, np.ndarray):
            return type(value).__name__
        if name in self._by_value:
            return value.shape, value.dtype, value.tobytes()
        return Layout.of(value) if value.dtype == FLOAT else (value.shape, value.dtype)

    def translate(self, node: ModelNode, values: Mapping[str, Any]) -> Sequence[Any]:
        proto = node.native.proto
        if isinstance(node.native, KnownNode):
            results: Any = node.native.evaluate(values)
        else:
            try:
                results = TRANSLATORS[node.kind](Arguments(node.native, self._opset, values))
            except SashError as error:
                raise SashError(f"node {node.name!r}: {error}") from None
        named = dict(zip(proto.output, [results] if isinstance(results, Node) else results, strict=False))
        if not named.keys() >= set(node.outputs):
            raise Unsupported("one of its optional outputs is used")
        return [named[name] for name in node.outputs]

    def order_of(self, name: str, rank: int) -> Order:
        return tuple(range(rank))

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        return ArrayForm(layout).new

    def memory_of(self, value: Any) -> Memory:
        return value  # type: ignore[no-any-return]

    def copy_of(self, value: Any) -> Any:
        return value.copy() if isinstance(value, np.ndarray) else value


def _infer_types(
    model: UnpackedModel, nodes: Sequence[NodeProto], constants: Mapping[str, Array]
) -> dict[str, TypeProto]:
    """Only types and ranks are wanted, so the constants are declared without their values."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in constants.items()
    ]
    inputs = [value for value in model.inputs if value.name not in constants]
    # The sizes in a model's own annotations are often wrong, but its types are all that is known of a custom node.
    hints = [deepcopy(value) for value in (*model.annotations, *model.outputs) if value.name not in constants]
    for value in hints:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    light = deepcopy(model.header)
    light.graph.CopyFrom(GraphProto(name="types", node=nodes, input=[*inputs, *declared], value_info=hints))
    with suppress(shape_inference.InferenceError):
        light = shape_inference.infer_shapes(light)
    values = *light.graph.value_info, *light.graph.input
    return {value.name: value.type for value in values if _is_stated(value.type)}


def _is_stated(kind: TypeProto) -> bool:
    return bool(kind.tensor_type.elem_type) if kind.HasField("tensor_type") else kind.WhichOneof("value") is not None
