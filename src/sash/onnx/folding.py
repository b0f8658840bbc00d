"""Working out the amounts that exporters compute, such as a pad's. Shape inference would lose the sizes there."""

from contextlib import suppress
from copy import deepcopy
from math import prod

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from sash.graph.nodes import Unsupported
from sash.onnx.graphs import opset_of
from sash.onnx.inference import SMALL, Types, dims_of, infer, loosened, small_array, with_stand_ins
from sash.onnx.known import SHAPE_OPS, KnownNode, can_evaluate
from sash.problems import Array

_OPEN = -(2**62)  # This stands in a shape for a size that is not known.
_PICKING = ("Gather", "Slice")
_GROWING = ("ConstantOfShape", "Expand", "Range", "Tile")


def fold_amounts(skeleton: ModelProto) -> None:
    """Turn each node of the main graph that depends only on small constants and on known sizes into a constant."""
    known = {own.name: array for own in skeleton.graph.initializer if (array := small_array(own)) is not None}
    pending = [node for node in skeleton.graph.node if can_evaluate(node)]
    types: Types | None = None
    while True:
        left = [node for node in pending if not _folds(node, opset_of(skeleton), known, types)]
        if not any(node.op_type in SHAPE_OPS for node in left) or (types is not None and len(left) == len(pending)):
            return
        # What was folded may reveal a size that a later amount is computed from.
        pending, types = left, infer(with_stand_ins(loosened(skeleton, lambda name, axis: False)))[0]


def lift_constants(model: ModelProto) -> None:
    """In a small model of our own, replace all that depends on no input by initialisers, and drop what is unused."""
    graph, nodes = model.graph, []
    known = {own.name: numpy_helper.to_array(own) for own in graph.initializer}
    for node in graph.node:
        if node.op_type != "ConstantOfShape" and all(name in known for name in node.input):
            known.update(zip(node.output, KnownNode(node, opset_of(model)).evaluate(known), strict=True))
        else:
            nodes.append(deepcopy(node))
    used = dict.fromkeys(name for node in nodes for name in node.input if name in known)
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(numpy_helper.from_array(known[name], name) for name in used)


def _folds(node: NodeProto, opset: int, known: dict[str, Array], types: Types | None) -> bool:
    if node.op_type == "Split" and all(name in known for name in node.input):
        with suppress(Unsupported):  # It stays, but what is computed from its parts can be folded.
            known.update(zip(node.output, KnownNode(node, opset).evaluate(known), strict=True))
        return False
    if len(node.output) != 1 or (result := _result_of(node, opset, known, types)) is None or result.size > SMALL:
        return False
    known[node.output[0]] = result
    if _is_open(result) or result.dtype.kind not in "biuf":
        return False
    node.CopyFrom(helper.make_node("Constant", [], node.output, node.name, value=numpy_helper.from_array(result)))
    return True


def _is_open(array: Array) -> bool:
    return array.dtype == np.int64 and _OPEN in array


def _result_of(node: NodeProto, opset: int, known: dict[str, Array], types: Types | None) -> Array | None:
    if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
        return small_array(node.attribute[0].t)
    if node.op_type in SHAPE_OPS:
        dims = dims_of(types.get(node.input[0])) if types and node.input else None
        if dims is None or node.op_type == "Size":
            return None
        ends = {own.name: own.i for own in node.attribute}
        return np.array([_OPEN if size is None else size for size in dims], np.int64)[
            ends.get("start") : ends.get("end")
        ]
    if not all(name in known for name in node.input if name):
        return None
    inputs = [known[name] for name in node.input if name]
    if any(map(_is_open, inputs[node.op_type in _PICKING :])):
        return None
    if node.op_type in _GROWING and prod(max(abs(float(own)), 1) for array in inputs for own in array.flat) > SMALL**2:
        return None
    if node.op_type == "Range" and any(array.dtype.kind == "f" for array in inputs):  # Its step may be tiny.
        return None
    with suppress(Unsupported):
        return KnownNode(node, opset).evaluate(known)[0]  # type: ignore[no-any-return]
    return None
