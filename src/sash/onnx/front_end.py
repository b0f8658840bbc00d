"""An ONNX model as a network: which nodes the engine takes, and how each becomes part of its graph."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from sash.graph.arithmetic import EXPONENTS
from sash.graph.network import FrontEnd, PartFunction
from sash.graph.nodes import FLOAT, Node, Unsupported
from sash.graph.partition import ModelNode, Part, Runner
from sash.onnx.arguments import ReadNode, dtypes_of
from sash.onnx.constants import FoldedModel
from sash.onnx.engine_nodes import SETTINGS, TRANSLATORS, translated
from sash.onnx.graphs import label
from sash.onnx.host import Host, HostedPart, RuntimeArguments
from sash.onnx.known import SHAPE_OPS, KnownNode, can_evaluate
from sash.onnx.nodes import (
    DEFAULT_DOMAINS,
    INTEGER_CONVOLUTIONS,
    attributes_of,
    has_indices,
    is_integer_convolution,
    is_window,
)
from sash.onnx.qlinear import reason_to_keep
from sash.onnx.resizing import is_nearest_or_linear
from sash.onnx.unpacking import UnpackedModel, infer_types, names_read
from sash.quantisation import BYTES, INT32
from sash.runtime.layout import ArrayForm, Layout, Order
from sash.runtime.memory import Memory


class OnnxFrontEnd(FrontEnd):
    host = "ONNX Runtime"

    def __init__(self, model: UnpackedModel, fed: Collection[str], runtime: RuntimeArguments) -> None:
        """Those initialisers that are `fed` are not constants."""
        self._opset, self.outputs = model.opset, [value.name for value in model.outputs]
        given = {name: array for name, array in model.initializers.items() if name not in fed}
        folded = FoldedModel(model.nodes, given, self._opset)
        protos, self.constants, self._weights = folded.nodes, folded.constants, folded.weights
        self._types = infer_types(model, protos, self.constants)
        self._fed = {value.name for value in model.inputs} - self.constants.keys()
        self._known = set(self.constants)  # These depend on the inputs' sizes at most.
        self._by_value = set[str]()  # A program is built for each value of these.
        self._read = {*self.outputs, *(name for node in protos for name in names_read(node))}
        self.nodes = [*map(self._classified, protos)]
        self.constants = {name: array for name, array in self.constants.items() if name in self._read}
        self._host = Host(model.header, self.constants, self._types, runtime)

    def _classified(self, proto: NodeProto) -> ModelNode:
        inputs, outputs = tuple(names_read(proto)), tuple(name for name in proto.output if name and name in self._read)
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
        return node._replace(is_repeated=node.kind == "DequantizeLinear" or not self._weights.isdisjoint(outputs))

    def _refusal(self, node: NodeProto, settings: set[str]) -> str | None:
        """What can be told without the sizes. A translator refuses the rest when it meets them."""
        if is_integer_convolution(node):
            return "its result is int32" if node.op_type == "ConvInteger" else reason_to_keep(node, self.constants)
        if node.op_type not in TRANSLATORS or node.domain not in DEFAULT_DOMAINS:
            return "the engine does not have it"
        if has_indices(node) and node.output[1] in self._read:
            return "its indices are used"
        taken = [*map(helper.np_dtype_to_tensor_dtype, dtypes_of(node.op_type))]
        for name in *node.input, *self._read.intersection(node.output):
            kind = None if name in settings else self._types.get(name)
            if kind is not None and kind.tensor_type.elem_type not in taken:
                return "its data is not float32" + " or bytes" * (len(taken) > 1)
        # Each new value of a setting costs a program, and indices that are fed are new on every call.
        if not settings <= self._known | (set() if node.op_type == "Gather" else self._fed):
            return "its settings are computed from the data"
        if node.op_type in ("Resize", "Upsample") and not is_nearest_or_linear(attributes_of(node)):
            return "it is cubic, or antialiased"
        exponent = self.constants.get(node.input[-1], 1) if node.op_type == "Pow" else 1
        if not np.isin(exponent, EXPONENTS).all():
            return f"the exponent is {exponent}"
        if node.op_type == "MatMul" and node.input[1] not in self.constants and node.input[1] not in self._weights:
            kind = self._types.get(node.input[1])
            if node.input[1] not in self._fed or kind is None or len(kind.tensor_type.shape.dim) != 2:
                return "its second matrix is not a constant"
        return None

    def fallback_for(self, node: ModelNode) -> Runner:
        proto = node.native.proto
        if is_integer_convolution(proto):  # ONNX Runtime takes more spatial axes than sash does.
            weights = self.constants.get("".join(proto.input[INTEGER_CONVOLUTIONS[proto.op_type] :][:1]), ())
            return Runner.HOST if np.ndim(weights) > 5 else Runner.OPERATION
        return Runner.OPERATION if is_window(proto) else Runner.HOST

    def function_of(self, part: Part) -> PartFunction:
        return HostedPart(self._host, part)

    def describe(self, name: str, value: Any) -> Hashable:
        if not isinstance(value, np.ndarray):
            return type(value).__name__
        if name in self._by_value:
            return value.shape, value.dtype, value.tobytes()
        return Layout.of(value) if value.dtype in (FLOAT, *BYTES, INT32) else (value.shape, value.dtype)

    def translate(self, node: ModelNode, values: Mapping[str, Any]) -> Sequence[Any]:
        proto = node.native.proto
        if isinstance(node.native, KnownNode):
            results: Any = node.native.evaluate(values)
        else:
            results = translated(node.native, self._opset, values)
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
