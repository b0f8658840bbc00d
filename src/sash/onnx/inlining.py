"""Inlining the local functions that hold window nodes, so that each call has its own attributes and sizes."""

from copy import deepcopy

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from sash.onnx.functions import Key, bind_attributes, callee, functions_of, key_of
from sash.onnx.graphs import Names, all_graphs, annotations, graphs_in, label, nodes_in, splice
from sash.onnx.nodes import may_have_windows


def inline_window_functions(model: ModelProto) -> list[tuple[str, str]]:
    """Returns the label and the function's name of each call that the model's graphs made. Other functions stay."""
    functions, names = _holding_windows(model), Names(model)
    calls = [(label(node), node.op_type) for node in nodes_in(model.graph.node) if callee(node) in functions]
    for graph in all_graphs(model):
        place = 0
        while place < len(graph.node):
            if (function := functions.get(callee(graph.node[place]))) is None:
                place += 1
                continue
            splice(graph, place, _instance(function, graph.node[place], graph, names))
            imported = {entry.domain for entry in model.opset_import}
            model.opset_import.extend(entry for entry in function.opset_import if entry.domain not in imported)
    for place in reversed(range(len(model.functions))):
        if key_of(model.functions[place]) in functions:
            del model.functions[place]
    return calls


def _holding_windows(model: ModelProto) -> dict[Key, FunctionProto]:
    holding: dict[Key, FunctionProto] = {}
    for key, function in functions_of(model).items():
        if any(may_have_windows(node) or callee(node) in holding for node in nodes_in(function.node)):
            holding[key] = function
    return holding


def _instance(function: FunctionProto, call: NodeProto, graph: GraphProto, names: Names) -> list[NodeProto]:
    """The function's nodes as this call runs them. Its annotations go to the graph."""
    body = deepcopy(function)
    renamed: dict[str, str] = dict.fromkeys(("", *function.input), "")  # an input may be left out
    renamed.update(zip(function.input, call.input, strict=False))
    passed_on = []  # outputs that are also an input or another output
    for inner, outer in zip(function.output, call.output, strict=False):
        if outer and renamed.setdefault(inner, outer) != outer:
            passed_on.append(helper.make_node("Identity", [renamed[inner]], [outer]))
    outer_names = set(renamed)

    def rename(name: str) -> str:
        if name not in renamed:
            renamed[name] = names.fresh(f"{label(call)}/{name}")
        return renamed[name]

    for node in nodes_in(body.node):
        node.name = node.name and names.fresh(f"{label(call)}/{node.name}")
        node.input[:], node.output[:] = list(map(rename, node.input)), list(map(rename, node.output))
    graph_values = [value for value in body.value_info if value.name not in outer_names]
    for inner_graph in graphs_in(body.node):
        for named in annotations(inner_graph, inputs=True):
            named.name = rename(named.name)
        for tensor in (*inner_graph.initializer, *(sparse.values for sparse in inner_graph.sparse_initializer)):
            tensor.name = rename(tensor.name)
    for value in graph_values:
        value.name = rename(value.name)
    graph.value_info.extend(graph_values)
    bind_attributes(body, call)  # after the renaming, as a graph that the caller passes is in its scope
    return [*body.node, *passed_on]
