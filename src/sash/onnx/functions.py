"""Local functions: which one a node calls, and its body as that call runs it."""

from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, ModelProto, NodeProto

from sash.errors import SashError
from sash.onnx.graphs import nodes_in

Key = tuple[str, str, str]


def key_of(function: FunctionProto) -> Key:
    return function.domain, function.name, function.overload


def callee(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def functions_of(model: ModelProto) -> dict[Key, FunctionProto]:
    """Each comes after those that it calls."""
    functions = {key_of(function): function for function in model.functions}
    callees = {key: set(map(callee, nodes_in(body.node))) & functions.keys() for key, body in functions.items()}
    try:
        return {key: functions[key] for key in TopologicalSorter(callees).static_order()}
    except CycleError as error:
        raise SashError(f"the function {error.args[1][0][1]} calls itself, which ONNX forbids.") from None


def bind_attributes(body: FunctionProto, call: NodeProto) -> None:
    """Write the call's attributes, or else the defaults, into a copy of its function. `onnx.inliner` drops defaults.

    A reference to an attribute that has neither leaves the attribute out.
    """
    settings = {attribute.name: attribute for attribute in (*body.attribute_proto, *call.attribute)}
    for node in list(nodes_in(body.node)):  # listed first, as a graph that the call passes is already bound
        for place in reversed(range(len(node.attribute))):
            attribute = node.attribute[place]
            if attribute.ref_attr_name in settings:
                name = attribute.name
                attribute.CopyFrom(settings[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[place]
