"""A copy of a local function for each call, with the call's attributes written in.

onnx.reference knows no overloads, no defaults of attributes and no attribute that a call leaves out, and needs the
functions in order.
"""

from collections.abc import Sequence
from copy import deepcopy

from onnx import ModelProto, NodeProto

from sash.onnx.functions import bind_attributes, callee, functions_of
from sash.onnx.graphs import nodes_in


def specialised(model: ModelProto) -> ModelProto:
    """The given model stays as it is."""
    functions, result = functions_of(model), deepcopy(model)
    del result.functions[:]

    def redirect_calls(nodes: Sequence[NodeProto]) -> None:
        for call in reversed(list(nodes_in(nodes))):  # the calls in a graph, before the call that passes it
            if callee(call) in functions:
                function = deepcopy(functions[callee(call)])
                bind_attributes(function, call)
                redirect_calls(function.node)
                del function.attribute[:], function.attribute_proto[:], call.attribute[:]
                call.op_type = function.name = f"{function.name}#{len(result.functions)}"
                result.functions.append(function)

    redirect_calls(result.graph.node)
    return result
