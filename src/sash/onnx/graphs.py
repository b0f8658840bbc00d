"""Walking a model's graphs, and finding names that it does not use."""

from collections.abc import Iterable, Iterator, Sequence

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from sash.onnx.nodes import DEFAULT_DOMAINS

Body = GraphProto | FunctionProto


def label(node: NodeProto) -> str:
    """A node with no name goes by its first output."""
    return str(node.name or next(iter(node.output), node.op_type))


def opset_of(model: ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS), default=0)


def subgraphs(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield attribute.name, graph


def graphs_in(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """At every depth, each before those that it holds. A graph may be edited when it is yielded."""
    for node in nodes:
        for _, graph in subgraphs(node):
            yield graph
            yield from graphs_in(graph.node)


def all_graphs(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    yield from graphs_in(model.graph.node)


def nodes_in(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    yield from nodes
    for graph in graphs_in(nodes):
        yield from graph.node


def annotations(graph: GraphProto, *, inputs: bool) -> list[ValueInfoProto]:
    return [*(graph.input if inputs else ()), *graph.value_info, *graph.output]


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    roots = [model.graph, *(graph for info in model.training_info for graph in (info.initialization, info.algorithm))]
    bodies: list[Body] = [*roots, *model.functions]
    nodes = [node for body in bodies for node in body.node]
    graphs = [*roots, *graphs_in(nodes)]
    attributes = [attribute for node in nodes_in(nodes) for attribute in node.attribute]
    attributes += [attribute for function in model.functions for attribute in function.attribute_proto]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def splice(graph: GraphProto, place: int, nodes: Sequence[NodeProto]) -> None:
    """Put the nodes where one was. The others are not moved in memory, so references into them stay good."""
    for offset, node in enumerate(nodes, 1):
        graph.node.insert(place + offset, node)
    del graph.node[place]


def downstream(nodes: Sequence[NodeProto], sources: Iterable[str]) -> set[str]:
    """The sources and the values that depend on them. What reaches a subgraph reaches all its inputs."""
    reached = set(sources)
    for node in nodes:
        inner = [graph for _, graph in subgraphs(node)]
        if any(name in reached for each in nodes_in([node]) for name in (*each.input, *each.output) if name):
            reached.update(node.output, (value.name for graph in inner for value in graph.input))
            for graph in inner:
                reached = downstream(graph.node, reached)
    return reached


class Names:
    """Gives out names that no value or node of the model has, in any of its graphs."""

    def __init__(self, model: ModelProto) -> None:
        self._taken = {name for node in nodes_in(model.graph.node) for name in (node.name, *node.input, *node.output)}
        for graph in all_graphs(model):
            self._taken.update(value.name for value in annotations(graph, inputs=True))
            self._taken.update(tensor.name for tensor in graph.initializer)
            self._taken.update(tensor.values.name for tensor in graph.sparse_initializer)
        self._tried: dict[str, int] = {}

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._tried[wish] = self._tried.get(wish, 1) + 1
            name = f"{wish}_{self._tried[wish]}"
        self._taken.add(name)
        return name
