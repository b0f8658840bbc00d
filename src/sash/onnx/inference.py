"""ONNX's shape inference, run on a light copy of the model in which it cannot get a window node wrong."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import prod

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper, shape_inference
from onnx.checker import ValidationError

from sash.errors import SashError
from sash.geometry.rules import ceil_overhang
from sash.onnx.graphs import Names, all_graphs, all_tensors, annotations, splice, subgraphs
from sash.onnx.nodes import is_window, set_attributes
from sash.onnx.sites import SLIDING_POOLS, Dims, Site
from sash.problems import Array

Types = ChainMap[str, TypeProto]
Reader = Callable[[TensorProto], bytes | None]  # of external data
_FAILURES = (shape_inference.InferenceError, ValidationError, ValueError)
SMALL = 1024  # cells; sizes, axes and scales are no longer


def dims_of(kind: TypeProto | None) -> Dims | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    # Some converters write -1 for an unknown size.
    return tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in kind.tensor_type.shape.dim
    )


def small_array(tensor: TensorProto) -> Array | None:
    if tensor.data_location != TensorProto.EXTERNAL and prod(tensor.dims) <= SMALL:
        with suppress(ValueError, TypeError, KeyError):  # Its data is damaged.
            return numpy_helper.to_array(tensor)
    return None


def skeleton_of(model: ModelProto, read: Reader) -> ModelProto:
    """Without the weights, and with those external tensors that may hold a shape."""
    light = ModelProto()
    light.CopyFrom(model)
    for tensor in all_tensors(light):
        bare = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        if prod(tensor.dims) > SMALL and (len(tensor.dims) > 1 or tensor.data_type != TensorProto.INT64):
            bare.data_location = TensorProto.EXTERNAL
            tensor.CopyFrom(bare)
        elif tensor.data_location == TensorProto.EXTERNAL and (data := read(tensor)) is not None:
            bare.raw_data = data
            tensor.CopyFrom(bare)
    compact = ModelProto()
    compact.CopyFrom(light)  # a message frees nothing until it goes
    return compact


def loosened(skeleton: ModelProto, trusted: Callable[[str, int], bool]) -> ModelProto:
    """A copy whose annotations keep the size of a value's axis only where that is trusted."""
    model = ModelProto()
    model.CopyFrom(skeleton)
    for graph in all_graphs(model):
        inferred = {name for node in graph.node if is_window(node) for name in node.output}
        for value in annotations(graph, inputs=graph is not model.graph):
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if not trusted(value.name, axis) or dim.dim_value < 0:
                    dim.Clear()
            if value.name in inferred and value.type.HasField("tensor_type"):  # even the rank may be wrong there
                value.type.tensor_type.ClearField("shape")
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value < 0:
                dim.Clear()
    return model


def with_stand_ins(model: ModelProto) -> ModelProto:
    """Edits the model: each window node becomes nodes of the same output shape, which inference gets right."""
    names = Names(model)
    for graph in all_graphs(model):
        for place in reversed(range(len(graph.node))):
            if is_window(node := graph.node[place]):
                with suppress(SashError):  # `check` reports it
                    Site(node, 0).validate()
                    splice(graph, place, _stand_in(Site(node, 0), names))
    return model


def _stand_in(site: Site, names: Names) -> list[NodeProto]:
    node = NodeProto()
    node.CopyFrom(site.node)
    if site.stray_pads:
        set_attributes(node, pads=None)
    if site.requested or (site.op == "MaxUnpool" and site.has_third_input):
        cell = helper.make_node("GlobalMaxPool", node.input[:1], [names.fresh("cell")])
        node.input[0] = cell.output[0]
        return [cell, node if site.requested else helper.make_node("Expand", node.input[::2], node.output)]
    if site.op == "ConvTranspose" and site.same:
        set_attributes(node, output_padding=None, dilations=None, kernel_shape=site.strides or None)
    if site.op in SLIDING_POOLS and site.ceil:
        set_attributes(node, ceil_mode=None)
        if site.auto_pad == "NOTSET":
            rights = [
                right + ceil_overhang(kernel, stride, dilation, right)
                for kernel, stride, dilation, right in zip(
                    site.kernel, site.strides, site.dilations, site.pads[site.rank :], strict=True
                )
            ]
            set_attributes(node, pads=site.pads[: site.rank] + rights)
    return [node]


def is_consistent(model: ModelProto) -> bool:
    try:
        shape_inference.infer_shapes(model, strict_mode=True)
    except _FAILURES:
        return False
    return True


def infer(model: ModelProto) -> list[Types]:
    """What each graph sees, in the order of `all_graphs`."""
    try:
        inferred = shape_inference.infer_shapes(model, data_prop=True)
    except _FAILURES:  # following the values of shapes gives up on any that it cannot read
        try:
            inferred = shape_inference.infer_shapes(model)
        except _FAILURES as error:
            raise SashError(f"it is not a valid ONNX model: {error}") from None
    return list(_scopes(inferred.graph, ChainMap()))


def _scopes(graph: GraphProto, outer: Types) -> Iterator[Types]:
    own = {tensor.name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims) for tensor in graph.initializer}
    for value in annotations(graph, inputs=True):
        if dims_of(own.get(value.name)) is None:
            own[value.name] = value.type
    yield (types := outer.new_child(own))
    for node in graph.node:
        for _, inner in subgraphs(node):
            yield from _scopes(inner, types)
