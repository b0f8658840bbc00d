"""Folding a model's constants when it is loaded. Quantised weights stay integers for the layers that read bytes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnx import NodeProto

from sash.graph.conversions import constant_in
from sash.graph.nodes import Unsupported
from sash.onnx.arguments import KEEPING_BYTES, ReadNode
from sash.onnx.engine_nodes import translated
from sash.onnx.known import KnownNode, can_evaluate
from sash.onnx.nodes import DEFAULT_DOMAINS
from sash.onnx.qlinear import PRODUCTS, spelled_out
from sash.onnx.unpacking import names_read

_FIRST_QUANTISED_OPSET = 10
_VIEWS_OF_WEIGHTS = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


class FoldedModel:
    def __init__(self, nodes: Sequence[NodeProto], constants: dict[str, Any], opset: int) -> None:
        self.constants, self._opset, left = constants, opset, []
        for given in nodes:
            for node in spelled_out(given, constants) if opset >= _FIRST_QUANTISED_OPSET else [given]:
                if _is(node, "DequantizeLinear") or not self._fold(node):
                    left.append(node)
        factors = _factors_of_bytes(left)
        self.nodes: list[NodeProto] = []
        self.weights = set[str]()  # These values are dequantised constants, or views of those.
        for node in left:
            is_known = all(name in constants or name in self.weights for name in names_read(node))
            if is_known and _is(node, "DequantizeLinear", *_VIEWS_OF_WEIGHTS) and node.output[0] in factors:
                self.weights.add(node.output[0])
            elif self._fold(node):
                continue
            self.nodes.append(node)

    def _fold(self, node: NodeProto) -> bool:
        """Add the node's results to the constants if they can be worked out, and say whether they could."""
        if not all(name in self.constants for name in names_read(node)):
            return False
        with suppress(Unsupported):
            if _is(node, "QuantizeLinear", "DequantizeLinear"):
                self.constants[node.output[0]] = constant_in(translated(ReadNode(node), self._opset, self.constants))
                return True
            if can_evaluate(node):
                results = KnownNode(node, self._opset).evaluate(self.constants)
                self.constants.update(zip(node.output, results, strict=False))
                return True
        return False


def _is(node: NodeProto, *operators: str) -> bool:
    return node.op_type in operators and node.domain in DEFAULT_DOMAINS


def _factors_of_bytes(nodes: Sequence[NodeProto]) -> set[str]:
    """The weights and biases of products whose input is dequantised, and all that those are views of."""
    dequantised, factors = set[str](), set[str]()
    for node in nodes:
        reads_bytes = not dequantised.isdisjoint(node.input[:1])
        if _is(node, "DequantizeLinear") or (reads_bytes and _is(node, *KEEPING_BYTES)):
            dequantised.update(node.output)
        elif reads_bytes and _is(node, *PRODUCTS):
            factors.update(node.input[1:])
    for node in reversed(nodes):
        if _is(node, *_VIEWS_OF_WEIGHTS) and not factors.isdisjoint(node.output):
            factors.update(node.input[:1])
    return factors
