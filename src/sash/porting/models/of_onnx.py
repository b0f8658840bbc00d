"""The window layers of an ONNX model, from its nodes and their true shapes. Nothing in it is run."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from sash.errors import SashError, require_extra

require_extra("onnx", "onnx")

from onnx import GraphProto, ModelProto, NodeProto

from sash.dialects._pasting import read_mode, read_pad
from sash.geometry.axes import Shape
from sash.geometry.borders import MODES
from sash.onnx.graphs import all_graphs, label, subgraphs
from sash.onnx.inference import dims_of, small_array
from sash.onnx.inlining import inline_window_functions
from sash.onnx.known import SHAPE_OPS
from sash.onnx.nodes import DEFAULT_DOMAINS, attributes_of, may_have_windows
from sash.onnx.sites import Site
from sash.onnx.sources import open_model
from sash.onnx.survey import Survey
from sash.porting.models.flows import INPUT, Flow, after_function, merged
from sash.porting.models.graph import Dims, ModelGraph

_OF_SLICE = ("starts", "ends", "axes", "steps")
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
        graph.finish(self._flows.get(value.name, Flow()) for value in survey.model.graph.output)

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
        if kind == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            self._constants[node.output[0]] = node.attribute[0].t
        if kind in SHAPE_OPS:
            return Flow()
        if may_have_windows(node):
            self.graph.note_unread(label(node), f"{node.domain}.{node.op_type}".lstrip("."))
        shapes, result = [self._shape(name) for name in node.input], self._shape([*node.output, ""][0])
        if shapes and shapes[0] is not None and result is not None:
            with suppress(SashError):  # The amounts of a pad may be known only as the model runs.
                if found := self._by_own_rule(node, kind, flows, shapes[0]):
                    return found
        if kind == "Clip" and self._operand(node, "min", 1) in (0, [0]):
            kind = "relu"
        return after_function(kind, [*zip_longest(flows, shapes)], result)

    def _by_own_rule(self, node: NodeProto, kind: str, flows: list[Flow], shape: Shape) -> Flow | None:
        flow = flows[0]
        if kind == "Transpose":
            return flow.rearranged(attributes_of(node).get("perm") or range(len(shape))[::-1])
        if kind == "Pad" and (amounts := self._operand(node, "pads", 1)):
            return self._padded(node, amounts, len(shape), flow)
        if kind == "Slice":
            return flow.indexed(self._index(node, len(shape)), shape)
        if kind in ("ReduceMean", "ReduceMax"):
            axes = self._operand(node, "axes", 1) or ()
            return self.graph.add_reduction(label(node), shape, axes, flow, is_maximum=kind == "ReduceMax")
        if kind in ("MatMul", "Gemm") and len(flows) > 1 and not flows[1].is_data:
            matrix, settings = self._shape(node.input[1]) or (), attributes_of(node)
            if len(matrix) == 2 and not settings.get("transA"):
                return self.graph.add_dense(label(node), shape, matrix[not settings.get("transB")], flow)
        return None

    def _shape(self, name: str) -> Any:
        """None, unless all of it is known."""
        shape = self._survey.shapes.get(name)
        return None if shape is None or None in shape else shape

    def _index(self, node: NodeProto, rank: int) -> tuple[slice, ...] | None:
        starts, ends, axes, steps = (self._operand(node, *own) for own in zip(_OF_SLICE, range(1, 5), strict=True))
        if starts is None or ends is None:
            return None
        slices = map(slice, starts, ends, steps or [1] * rank)
        by_axis = {axis % rank: own for axis, own in zip(axes or range(rank), slices, strict=False)}
        return tuple(by_axis.get(axis, slice(None)) for axis in range(rank))

    def _operand(self, node: NodeProto, attribute: str, place: int) -> Any:
        """What is an attribute in early opsets, and a constant input in later ones."""
        if (tensor := self._constants.get([*node.input, *[""] * 4][place])) is None:
            return attributes_of(node).get(attribute)
        return None if (array := small_array(tensor)) is None else array.ravel().tolist()

    def _padded(self, node: NodeProto, amounts: list[int], rank: int, flow: Flow) -> Flow:
        axes = [axis % rank for axis in self._operand(node, "axes", 3) or range(rank)]
        given = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=False))
        value = self._operand(node, "value", 2)
        if value is None and any(node.input[2:3]):
            raise SashError("its value is not constant.")
        sides = [given.get(axis, (0, 0)) for axis in range(rank)]
        crop, pad = (tuple((max(sign * left, 0), max(sign * right, 0)) for left, right in sides) for sign in (-1, 1))
        mode, value = read_mode(attributes_of(node), MODES), [*value, 0][0] if isinstance(value, list) else value
        return flow.cropped(crop).padded(read_pad(pad, mode, value, "all"), rank)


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
