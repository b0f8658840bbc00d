"""The window layers of an ONNX model, from its nodes and their true shapes. Nothing in it is run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sash.errors import SashError, require_extra

require_extra("onnx", "onnx")

from onnx import GraphProto, ModelProto, NodeProto

from sash.dialects._pasting import NUMPY_MODES, read_mode, read_pad
from sash.geometry.axes import Shape
from sash.onnx.graphs import all_graphs, label, subgraphs
from sash.onnx.inference import dims_of, small_array
from sash.onnx.inlining import inline_window_functions
from sash.onnx.known import SHAPE_OPS
from sash.onnx.nodes import DEFAULT_DOMAINS, attributes_of, may_have_windows
from sash.onnx.sites import Site
from sash.onnx.sources import open_model
from sash.onnx.survey import Survey
from sash.porting.models.graph import INPUT, Dims, Flow, ModelGraph, merged

_KEEPS_CELLS = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
_USUAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}  # Exporters write these defaults out.


class OnnxReader:
    framework = "onnx"

    def __init__(self, model: Any) -> None:
        self._source = open_model(model)
        inline_window_functions(self._source.model)
        self.declared: Sequence[Dims | None] | None = [dims_of(own.type) for own in _inputs(self._source.model)]

    def read(self, shapes: Sequence[Shape]) -> ModelGraph:
        for value, shape in zip(_inputs(self._source.model), shapes, strict=True):
            dims = value.type.tensor_type.shape.dim
            del dims[:]
            for size in shape:
                dims.add(dim_value=size)
        walk = _Walk(Survey(self._source.model, self._source.read), ModelGraph(shapes))
        return walk.graph


def _inputs(model: ModelProto) -> list[Any]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in constants]


class _Walk:
    def __init__(self, survey: Survey, graph: ModelGraph) -> None:
        self.graph, self._survey = graph, survey
        self._sites = {name: window.site for window in survey.windows for name in window.node.output[:1]}
        self._flows = {value.name: INPUT for value in _inputs(survey.model)}
        self._constants = {own.name: own for inner in all_graphs(survey.skeleton) for own in inner.initializer}
        self._visit(survey.skeleton.graph)

    def _visit(self, graph: GraphProto) -> None:
        for node in graph.node:
            flows = [self._flows.get(name, Flow()) for name in node.input]
            for _, inner in subgraphs(node):
                self._flows.update(dict.fromkeys((value.name for value in inner.input), merged(flows)))
                self._visit(inner)
                flows += [self._flows.get(value.name, Flow()) for value in inner.output]
            self._flows.update(dict.fromkeys(node.output, self._flow_of(node, flows or [Flow()])))

    def _flow_of(self, node: NodeProto, flows: list[Flow]) -> Flow:
        kind, flow = node.op_type if node.domain in DEFAULT_DOMAINS else "", flows[0]
        if node.output and (site := self._sites.get(node.output[0])):
            return self.graph.add(label(node), _operation(site), _shapes(site, label(node)), flow)
        shape = self._survey.shapes.get(node.input[0]) if node.input else None
        if kind == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            self._constants[node.output[0]] = node.attribute[0].t
        elif kind in SHAPE_OPS:
            return Flow()
        elif kind in _KEEPS_CELLS:
            return flow
        elif kind == "Transpose" and flow.pad:
            return flow.transposed(attributes_of(node).get("perm") or range(len(flow.pad.sides))[::-1])
        elif kind == "Unsqueeze" and flow.pad and len(axes := self._operand(node, "axes", 1) or []) == 1:
            sides = [*flow.pad.sides]
            sides.insert(axes[0] % (len(sides) + 1), (0, 0))
            return flow._replace(pad=replace(flow.pad, sides=tuple(sides)))
        elif kind == "Pad" and shape and (amounts := self._operand(node, "pads", 1)):
            with suppress(SashError):  # A pad that crops is no part of a layer.
                return self._padded(node, amounts, len(shape), flow)
        elif kind in ("ReduceMean", "ReduceMax") and shape and None not in shape:
            axes, sizes = self._operand(node, "axes", 1) or (), tuple(size or 0 for size in shape)
            return self.graph.add_reduction(label(node), sizes, axes, flow, is_maximum=kind == "ReduceMax")
        elif kind in ("MatMul", "Gemm") and shape and len(flows) > 1 and not flows[1].is_data:
            matrix, settings = self._survey.shapes.get(node.input[1]) or (), attributes_of(node)
            if len(matrix) == 2 and None not in (*shape, *matrix) and not settings.get("transA"):
                sizes, outputs = tuple(size or 0 for size in shape), matrix[not settings.get("transB")] or 0
                return self.graph.add_product(label(node), sizes, outputs, flow)
        elif may_have_windows(node):
            self.graph.note_unread(label(node), f"{node.domain}.{node.op_type}".lstrip("."))
        return merged(flows)

    def _operand(self, node: NodeProto, attribute: str, place: int) -> Any:
        """What is an attribute in early opsets, and a constant input in later ones."""
        if (tensor := self._constants.get([*node.input, *[""] * 3][place])) is None:
            return attributes_of(node).get(attribute)
        return None if (array := small_array(tensor)) is None else array.ravel().tolist()

    def _padded(self, node: NodeProto, amounts: list[int], rank: int, flow: Flow) -> Flow:
        axes = [axis % rank for axis in self._operand(node, "axes", 3) or range(rank)]
        given = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=False))
        value = self._operand(node, "value", 2)
        if value is None and any(node.input[2:3]):
            raise SashError("its value is not constant.")
        sides, mode = (
            tuple(given.get(axis, (0, 0)) for axis in range(rank)),
            read_mode(attributes_of(node), NUMPY_MODES),
        )
        return flow.padded(read_pad(sides, mode, [*value, 0][0] if isinstance(value, list) else value, "all"), rank)


def _operation(site: Site) -> Any:
    call = site.operation.call
    given = {key: own for key, own in call.arguments if key not in _USUAL or {*own} != {_USUAL[key]}}
    return call.function(**given)


def _shapes(site: Site, name: str) -> list[Any]:
    shapes: list[Any] = [site.shape, site.shape] if site.op == "MaxUnpool" else [site.shape]
    shapes += [site.weight] * site.op.startswith("Conv")
    if any(shape is None or None in shape for shape in shapes):
        raise SashError(f"the sizes at node {name!r:.80} are known only as the model runs, so its windows are unknown.")
    if site.op.startswith("Conv") and site.has_third_input and len(weight := shapes[1]) > 1:
        shapes.append((weight[0] if site.op == "Conv" else weight[1] * site.group,))
    return shapes
