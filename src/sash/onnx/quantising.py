"""Quantised window nodes: those that runtimes fuse with the nodes around them, and the integer convolutions."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onnx import GraphProto, NodeProto, TensorProto

from sash.onnx.inference import small_array
from sash.onnx.nodes import INTEGER_CONVOLUTIONS
from sash.onnx.sites import Quantisation

# Runtimes move a quantisation across these, or drop them where they do nothing.
_MOVING = ("Cast", "Dropout", "Expand", "Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_NEUTRAL = {"Add": 0, "Div": 1, "Mul": 1, "Sub": 0}
# They drop these before a quantisation.
_CLIPPING = ("Clip", "Relu")


class Neighbours(NamedTuple):
    makers: dict[str, NodeProto]
    readers: dict[str, list[NodeProto]]
    constants: Mapping[str, TensorProto]

    @classmethod
    def of(cls, graph: GraphProto) -> "Neighbours":
        found = cls({}, {}, {tensor.name: tensor for tensor in graph.initializer})
        for node in graph.node:
            found.makers.update(dict.fromkeys(node.output, node))
            for name in node.input[: 1 + (node.op_type in _NEUTRAL)]:
                found.readers.setdefault(name, []).append(node)
        return found

    def quantisation_of(self, node: NodeProto) -> Quantisation:
        maker = next((own for own in self._before(node) if not self._is_passed(own)), None)
        if maker is None or maker.op_type != "DequantizeLinear":
            return Quantisation()
        is_fused = any(own.op_type == "QuantizeLinear" for own in self._after(node))
        return Quantisation(
            is_fused, len(maker.input) > 2 and bool(maker.input[2]) and not self._holds(maker.input[2], 0)
        )

    def _before(self, node: NodeProto) -> Iterator[NodeProto]:
        for _ in self.makers:  # A damaged graph may have a cycle.
            names = [name for name in node.input[: 1 + (node.op_type in _NEUTRAL)] if name in self.makers]
            makers = [self.makers[name] for name in names if self.makers[name].op_type != "Constant"]
            if not makers:
                return
            yield (node := makers[0])

    def _after(self, node: NodeProto) -> Iterator[NodeProto]:
        pending, seen = [*node.output[:1]], set[str]()
        while pending:
            seen.add(name := pending.pop())
            for reader in self.readers.get(name, ()):
                yield reader
                if self._is_passed(reader) or reader.op_type in _CLIPPING:
                    pending += [own for own in reader.output[:1] if own not in seen]

    def _is_passed(self, node: NodeProto) -> bool:
        neutral = _NEUTRAL.get(node.op_type)
        return node.op_type in _MOVING or (neutral is not None and any(self._holds(own, neutral) for own in node.input))

    def _holds(self, name: str, number: int) -> bool:
        maker = self.makers.get(name)
        tensor = maker.attribute[0].t if maker and maker.op_type == "Constant" and maker.attribute else None
        tensor = self.constants.get(name, tensor)
        return tensor is not None and (array := small_array(tensor)) is not None and bool((array == number).all())


def as_convolution(node: NodeProto) -> NodeProto:
    """A `Conv` with the same windows. Every runtime places them for both in the same way."""
    weight = INTEGER_CONVOLUTIONS[node.op_type]
    inputs = [*node.input[:1], *node.input[weight : weight + 1]]
    return NodeProto(op_type="Conv", name=node.name, input=inputs, output=node.output, attribute=node.attribute)
