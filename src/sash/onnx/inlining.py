"""Inlining the local functions that hold window nodes, so that each call has its own attributes and sizes."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from sash.errors import SashError
from sash.onnx.graphs import Names, all_graphs, annotations, graphs_in, label, nodes_in, splice
from sash.onnx.nodes import is_window

Key = tuple[str, str, str]


def inline_window_functions(model: ModelProto) -> list[tuple[str, str]]:
    """Returns the label and the function's name of each call that the model's graphs made. Other functions stay."""
    functions, names = _holding_windows(model), Names(model)
    calls = [(label(node), node.op_type) for node in nodes_in(model.graph.node) if _callee(node) in functions]
    for graph in all_graphs(model):
        place = 0
        while place < len(graph.node):
            if (function := functions.get(_callee(graph.node[place]))) is None:
                place += 1
                continue
            splice(graph, place, _instance(function, graph.node[place], graph, names))
            imported = {entry.domain for entry in model.opset_import}
            model.opset_import.extend(entry for entry in function.opset_import if entry.domain not in imported)
    for place in reversed(range(len(model.functions))):
        if _key(model.functions[place]) in functions:
            del model.functions[place]
    return calls


def _key(function: FunctionProto) -> Key:
    return function.domain, function.name, function.overload


def _callee(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def _holding_windows(model: ModelProto) -> dict[Key, FunctionProto]:
    functions = {_key(function): function for function in model.functions}
    callees = {key: set(map(_callee, nodes_in(body.node))) & functions.keys() for key, body in functions.items()}
    holding: dict[Key, FunctionProto] = {}
    try:
        for key in TopologicalSorter(callees).static_order():
            if callees[key] & holding.keys() or any(map(is_window, nodes_in(functions[key].node))):
                holding[key] = functions[key]
    except CycleError as error:
        raise SashError(f"the function {error.args[1][0][1]} calls itself, which ONNX forbids.") from None
    return holding


def _instance(function: FunctionProto, call: NodeProto, graph: GraphProto, names: Names) -> list[NodeProto]:
    """The function's nodes as this call runs them. Its annotations go to the graph."""
    body = GraphProto(node=function.node, value_info=function.value_info)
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
    for node in list(nodes_in(body.node)):  # after the renaming, as a graph that the caller passes is in its scope
        _bind(node, [*function.attribute_proto, *call.attribute])
    return [*body.node, *passed_on]


def _bind(node: NodeProto, given: Sequence[AttributeProto]) -> None:
    """A reference to an attribute that is not given, and has no default, leaves the attribute out."""
    settings = {attribute.name: attribute for attribute in given}
    for place in reversed(range(len(node.attribute))):
        attribute = node.attribute[place]
        if attribute.ref_attr_name in settings:
            name = attribute.name
            attribute.CopyFrom(settings[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[place]
