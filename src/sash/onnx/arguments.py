"""One ONNX node's inputs and attributes, as they are while a graph is built."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from sash.graph.nodes import FLOAT, Node, Unsupported, stored
from sash.onnx.nodes import attributes_of, operation_of
from sash.ops.operation import Operation
from sash.problems import Array, DType
from sash.quantisation import BYTES, INT32, centred
from sash.runtime.lazy import cached_property

# These give bytes for bytes.
KEEPING_BYTES = frozenset([
    "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Pad", "Reshape", "Resize", "Slice",
    "SpaceToDepth", "Split", "Squeeze", "Transpose", "Unsqueeze",
])  # fmt: skip


def dtypes_of(operator: str) -> tuple[DType, ...]:
    """The types that the engine takes for an operator's data and results."""
    if operator == "DequantizeLinear":
        return FLOAT, *BYTES, INT32
    return (FLOAT, *BYTES) if operator in KEEPING_BYTES or operator == "QuantizeLinear" else (FLOAT,)


class ReadNode:
    """What is read from a node once, and serves every size of input."""

    def __init__(self, proto: NodeProto) -> None:
        self.proto = proto
        self.centred: tuple[object, Array, Array] | None = None

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.proto)

    @cached_property
    def operation(self) -> Operation:
        return operation_of(self.proto)


class Arguments:
    FLOAT_TYPE = TensorProto.FLOAT

    def __init__(self, read: ReadNode, opset: int, values: Mapping[str, Any]) -> None:
        self.node, self.opset, self._read = read.proto, opset, read
        self._inputs = {place: values[name] for place, name in enumerate(read.proto.input) if name}

    @property
    def operation(self) -> Operation:
        return self._read.operation

    def get(self, attribute: str, default: Any = None) -> Any:
        return self._read.attributes.get(attribute, default)

    def tensor(self, place: int) -> Node:
        value = self._inputs.get(place)
        if value is None or getattr(value, "dtype", None) not in dtypes_of(self.node.op_type):
            raise Unsupported(f"its input {place} is not a tensor of a type that the engine takes")
        return value if isinstance(value, Node) else stored(np.asarray(value))

    def centred(self, weights: Array, zero_point: Array) -> Array:
        """Every size of input gets the same array, and so shares the packed copy."""
        key, kept = (id(weights), zero_point.tobytes()), self._read.centred
        if kept is None or kept[0] != key:
            kept = self._read.centred = key, weights, centred(weights, zero_point)
        return kept[2]

    def optional_tensor(self, place: int) -> Node | None:
        return self.tensor(place) if place in self._inputs else None

    def tensors(self) -> list[Node]:
        return [*map(self.tensor, range(len(self.node.input)))]

    def setting(self, place: int, attribute: str = "") -> Any:
        """An input whose value is needed now. Earlier opsets have many of those as attributes."""
        value = self._inputs[place] if place in self._inputs else self.get(attribute)
        if isinstance(value, Node) and (value := value.array) is None:
            raise Unsupported(f"its input {place} is computed from the data")
        return value

    def integers(self, place: int, attribute: str = "") -> list[int] | None:
        value = self.setting(place, attribute)
        return None if value is None else np.ravel(value).tolist()

    def number(self, place: int, attribute: str, default: float) -> float:
        value = self.setting(place, attribute)
        if value is not None and (np.size(value) != 1 or np.ndim(value) > 1):
            raise Unsupported(f"its input {place} is not a single number")
        return default if value is None else float(np.asarray(value).item())
