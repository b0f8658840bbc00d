"""Values that are known before the data is: constants, and the arithmetic of shapes."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from sash.graph.nodes import Unsupported
from sash.onnx.nodes import DEFAULT_DOMAINS, attributes_of

SHAPE_OPS = frozenset(["Shape", "Size"])

# `onnx.reference` is right about these from opset 9 on, except as below. The host runs other nodes over constants.
_EVALUATED = frozenset([
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Concat", "Constant", "ConstantOfShape", "Div", "Equal", "Expand",
    "Flatten", "Floor", "Gather", "Greater", "Identity", "Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Pow",
    "Range", "Reciprocal", "ReduceL2", "ReduceProd", "Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub", "Tile",
    "Transpose", "Unsqueeze", "Where", *SHAPE_OPS,
])  # fmt: skip

# Where the axes are an attribute, it applies them one by one, which is wrong unless they ascend.
_WITH_AXES: dict[str, Callable[..., Any]] = {"Squeeze": np.squeeze, "Unsqueeze": np.expand_dims}


def can_evaluate(node: NodeProto) -> bool:
    return node.op_type in _EVALUATED and node.domain in DEFAULT_DOMAINS


def python_slice(start: int, end: int, step: int, size: int) -> slice:
    """Going backward from before the axis, ONNX starts at its first cell, where Python would take nothing.

    ONNX Runtime reads the largest integer as "to the end" in either direction, and exporters rely on that.
    """
    return slice(max(start, -size), None if end in (2**31 - 1, 2**63 - 1) else end, step)


def _sliced(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    cuts = [slice(None)] * x.ndim
    for number, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[number])
        cuts[axis] = python_slice(int(starts[number]), int(ends[number]), step, x.shape[axis])
    return x[tuple(cuts)]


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
            if node.op_type in _WITH_AXES and (axes := attributes_of(node).get("axes")):
                return [_WITH_AXES[node.op_type](inputs[node.input[0]], tuple(axes))]
            if node.op_type == "Slice" and len(node.input) > 1:
                return [_sliced(*map(inputs.get, node.input))]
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
