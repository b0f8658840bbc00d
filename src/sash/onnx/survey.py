"""A model's window nodes with the true shapes of their inputs, and the annotations that contradict those."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from sash.errors import SashError
from sash.onnx.departures import INFERENCE, departures_at
from sash.onnx.folding import fold_amounts
from sash.onnx.functions import callee, key_of
from sash.onnx.graphs import all_graphs, annotations, downstream, label, opset_of, subgraphs
from sash.onnx.inference import Reader, Types, dims_of, infer, is_consistent, loosened, skeleton_of, with_stand_ins
from sash.onnx.nodes import is_integer_convolution, is_window, may_have_windows
from sash.onnx.quantising import Neighbours, as_convolution
from sash.onnx.sites import Dims, Site
from sash.runtime.lazy import cached_property


@dataclass(frozen=True)
class Located:
    site: Site
    graph: GraphProto
    place: int  # among the graph's nodes
    within: str  # the subgraphs that lead to it

    @property
    def node(self) -> NodeProto:
        """For an integer convolution, the site has a `Conv` in its place."""
        node: NodeProto = self.graph.node[self.place]
        return node

    @cached_property
    def misinferred(self) -> bool:
        with suppress(SashError):
            return bool(departures_at(self.site, [INFERENCE]))
        return False


@dataclass(frozen=True)
class Annotation:
    value: ValueInfoProto
    true: Dims | None
    within: str

    @property
    def written(self) -> Dims | None:
        return dims_of(self.value.type)

    @property
    def stale(self) -> bool:
        if self.written is None or self.true is None:
            return False
        sizes = zip(self.written, self.true, strict=False)
        return len(self.written) != len(self.true) or any(a != b for a, b in sizes if None not in (a, b))


class Survey:
    """Annotations are believed only where inference knows no better, and nothing upstream casts doubt on them."""

    def __init__(self, model: ModelProto, read: Reader = lambda tensor: None) -> None:
        self.model, self.skeleton = model, skeleton_of(model, read)
        fold_amounts(self.skeleton)
        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = {value.name: dims_of(value.type) for value in model.graph.input if value.name not in constants}
        # Making an input symbolic by hand leaves the old sizes in the annotations behind it.
        self.open = downstream(model.graph.node, (name for name, dims in inputs.items() if None in (dims or ())[1:]))
        batched = downstream(model.graph.node, (name for name, dims in inputs.items() if None in (dims or ())[:1]))
        self.doubted: set[str] = set()
        self._look(loosened(self.skeleton, lambda name, axis: False))
        while True:
            self.doubted |= self._doubts()
            unsure = self.doubted | self.open
            self._look(
                loosened(self.skeleton, lambda name, axis: name not in unsure and (axis > 0 or name not in batched))  # noqa: B023
            )
            if self._doubts() <= self.doubted:
                return

    def _look(self, loose: ModelProto) -> None:
        self.windows: list[Located] = []
        self.annotations: list[Annotation] = []
        self.shapes: dict[str, Dims | None] = {}
        self.others: list[tuple[NodeProto, str]] = []  # These have windows of a kind that sash does not know.
        functions = {key_of(function) for function in self.model.functions}
        graphs = zip(all_graphs(self.model), _paths(self.model.graph, ""), infer(with_stand_ins(loose)), strict=True)
        for graph, within, types in graphs:
            for value in annotations(graph, inputs=bool(within)):
                self.annotations.append(Annotation(value, dims_of(types.get(value.name)), within))
            self.shapes |= {name: dims_of(kind) for name, kind in types.items()}
            neighbours = Neighbours.of(graph)
            for place, node in enumerate(graph.node):
                if is_window(node) or is_integer_convolution(node):
                    site = _site(node if is_window(node) else as_convolution(node), opset_of(self.model), types)
                    site = replace(site, quantisation=neighbours.quantisation_of(node))
                    site = replace(site, dtype=site.dtype if is_window(node) else "float32")
                    site = replace(site, has_lost_sizes=not within and self.open.isdisjoint(node.input[:1]))
                    self.windows.append(Located(site, graph, place, within))
                elif may_have_windows(node) and callee(node) not in functions:
                    self.others.append((node, within))

    def _doubts(self) -> set[str]:
        sources = [name for window in self.windows if window.misinferred for name in window.site.node.output]
        return downstream(self.model.graph.node, sources + [each.value.name for each in self.annotations if each.stale])

    def misleading(self) -> list[Located]:
        """The nodes whose wrongly inferred size stops a later one. A true annotation makes a runtime forget it."""
        corrected = {each.value.name for each in self.annotations if each.written == each.true is not None}
        suspects = [each for each in self.windows if each.misinferred and each.site.node.output[0] not in corrected]
        if not suspects or is_consistent(bare := loosened(self.skeleton, lambda name, axis: False)):
            return []
        return suspects if is_consistent(with_stand_ins(bare)) else []

    def correct_annotations(self, *, measuring: bool) -> None:
        """Put the true sizes in, and take out those in doubt. `measuring`: the model now reads sizes as it runs."""
        disproved = downstream(self.model.graph.node, (each.value.name for each in self.annotations if each.stale))
        outputs = {value.name for value in self.model.graph.output}
        for each in self.annotations:
            if each.written is None:
                continue
            name, dims = each.value.name, each.value.type.tensor_type.shape.dim
            true = (None,) * len(dims) if each.true is None else each.true
            if len(true) != len(dims):
                each.value.type.tensor_type.shape.CopyFrom(helper.make_tensor_type_proto(0, true).tensor_type.shape)
                continue
            for axis, (dim, written, size) in enumerate(zip(dims, each.written, true, strict=True)):
                suspect = name in self.doubted or (measuring and axis > 1 and name in self.open)
                if written is not None and size is not None:
                    dim.dim_value = size
                elif written is not None and (name in disproved if name in outputs else suspect):
                    dim.ClearField("dim_value")


def _paths(graph: GraphProto, within: str) -> Iterator[str]:
    yield within
    for node in graph.node:
        for name, inner in subgraphs(node):
            yield from _paths(inner, f"{within}{'/' * bool(within)}{label(node)}.{name}")


def _site(node: NodeProto, opset: int, types: Types) -> Site:
    first, second, third = (*node.input, "", "", "")[:3]
    typed = (first, *node.output[:1], *([second] if node.op_type.startswith("Conv") else []))
    element = next(filter(None, (types[name].tensor_type.elem_type for name in typed if name in types)), None)
    dtype = helper.tensor_dtype_to_np_dtype(element).name if element in helper.get_all_tensor_dtypes() else None
    if node.op_type != "MaxUnpool":
        return Site(node, opset, dtype, dims_of(types.get(first)), dims_of(types.get(second)))
    sizes = (dims_of(types.get(node.output[0])) or ())[2:] if third and node.output else ()
    unpooled = tuple(size for size in sizes if size is not None) if sizes and None not in sizes else None
    return Site(node, opset, dtype, dims_of(types.get(first)), unpooled=unpooled)
