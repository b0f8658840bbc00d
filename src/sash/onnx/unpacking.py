"""A model as a session holds it: its weights as arrays, its nodes in order, and the types of its values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper, shape_inference

from sash.errors import SashError
from sash.onnx.graphs import label, opset_of, subgraphs
from sash.onnx.inlining import inline_window_functions
from sash.problems import Array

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


def names_read(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs read from outside themselves."""
    yield from filter(None, node.input)
    for _, graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [*(name for inner in graph.node for name in names_read(inner)), *(value.name for value in graph.output)]
        yield from (name for name in read if name not in own)


def _sorted(nodes: Sequence[NodeProto], given: Collection[str], outputs: Sequence[str]) -> list[NodeProto]:
    """ONNX asks for each node to follow those that it reads, but ONNX Runtime takes any order."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output}
    reads = [[name for name in names_read(node) if name not in given] for node in nodes]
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


def infer_types(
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
