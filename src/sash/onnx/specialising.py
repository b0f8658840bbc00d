"""A copy of a local function for each call, with the call's attributes written in.

onnx.reference knows no overloads, no defaults of attributes and no attribute that a call leaves out, and needs the
functions in order. `onnx.inliner` drops the defaults without a word.
"""

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nested(graph.node)
        yield node


def _fill(node: NodeProto, values: dict[str, AttributeProto]) -> None:
    for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
        if attribute.ref_attr_name in values:
            name = attribute.name
            attribute.CopyFrom(values[attribute.ref_attr_name])
            attribute.name = name
        else:
            node.attribute.remove(attribute)


def specialised(model: ModelProto) -> ModelProto:
    """The given model stays as it is."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    result = ModelProto()
    result.CopyFrom(model)
    del result.functions[:]

    def redirect_calls(nodes: Iterable[NodeProto]) -> None:
        for call in _nested(nodes):
            if original := functions.get((call.domain, call.op_type, call.overload)):
                function = FunctionProto()
                function.CopyFrom(original)
                values = {attribute.name: attribute for attribute in (*original.attribute_proto, *call.attribute)}
                for node in _nested(function.node):
                    _fill(node, values)
                redirect_calls(function.node)
                del function.attribute[:], function.attribute_proto[:], call.attribute[:]
                call.op_type = function.name = f"{original.name}#{len(result.functions)}"
                result.functions.append(function)

    redirect_calls(result.graph.node)
    return result
