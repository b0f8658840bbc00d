"""Values that are known before the data is: constants, and the arithmetic of shapes."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from sash.graph.nodes import Unsupported
from sash.onnx.corrections import correction_for
from sash.onnx.nodes import DEFAULT_DOMAINS, attributes_of

SHAPE_OPS = frozenset(["Shape", "Size"])

# `onnx.reference` is right about these from opset 9 on, or is corrected. The host runs other nodes over constants.
_EVALUATED = frozenset([
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant", "ConstantOfShape", "Div", "Equal",
    "Expand", "Flatten", "Floor", "Gather", "Greater", "Identity", "Less", "Max", "Min", "Mod", "Mul", "Neg", "Not",
    "Or", "Pow", "Range", "Reciprocal", "ReduceL2", "ReduceProd", "Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub",
    "Tile", "Transpose", "Unsqueeze", "Where", *SHAPE_OPS,
])  # fmt: skip


def can_evaluate(node: NodeProto) -> bool:
    return node.op_type in _EVALUATED and node.domain in DEFAULT_DOMAINS


class KnownNode:
    """A node that NumPy evaluates. Of its input, one of `SHAPE_OPS` reads only the shape."""

    def __init__(self, proto: NodeProto, opset: int) -> None:
        self.proto, self._opset = proto, opset
        self._evaluator: ReferenceEvaluator | None = None

    def evaluate(self, values: Mapping[str, Any]) -> Sequence[Any]:
        node = self.proto
        inputs = {name: values[name] for name in node.input if name}
        if node.op_type == "Identity":
            return [*inputs.values()]
        if node.op_type == "Constant" and [own.name for own in node.attribute] == ["value"]:
            return [numpy_helper.to_array(node.attribute[0].t)]
        try:
            if node.op_type in SHAPE_OPS:
                shape, ends = inputs[node.input[0]].shape, attributes_of(node)
                part = shape[ends.get("start") : ends.get("end")]
                return [np.array(part if node.op_type == "Shape" else prod(shape), np.int64)]
            if corrected := correction_for(node, self._opset):
                return corrected(*map(inputs.get, node.input))
            self._evaluator = self._evaluator or self._new_evaluator([*inputs])
            with np.errstate(all="ignore"):
                return [np.asarray(result) for result in self._evaluator.run(None, inputs)]
        except Exception as error:  # It raises all kinds. The host then runs the node, or says what is wrong.
            raise Unsupported(f"NumPy cannot evaluate it: {error}") from None

    def _new_evaluator(self, inputs: Sequence[str]) -> ReferenceEvaluator:
        """Given a node without a graph, the evaluator would read it by the newest opset."""
        given, made = ([ValueInfoProto(name=name) for name in names] for names in (inputs, self.proto.output))
        graph = GraphProto(node=[self.proto], input=given, output=made)
        return ReferenceEvaluator(graph, opsets={self.proto.domain: self._opset})
