"""The QLinear operators, spelled as their float operator between DequantizeLinear and QuantizeLinear.

That is how they are defined, and the engine joins those three again. So it needs to know only one form of a model.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper

from sash.onnx.graphs import label
from sash.onnx.nodes import DEFAULT_DOMAINS, attributes_of
from sash.quantisation import BYTES

_CONTRIBUTED = ("com.microsoft",)


class _Form(NamedTuple):
    domains: tuple[str, ...]
    operator: str
    tensors: tuple[int, ...]  # Each of these inputs is followed by its scale and its zero point.
    result: int  # This is the place of the result's scale, before its zero point.
    bias: int | None = None


_FORMS = {
    "QLinearConv": _Form(DEFAULT_DOMAINS, "Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _Form(DEFAULT_DOMAINS, "MatMul", (0, 3), 6),
    "QGemm": _Form(_CONTRIBUTED, "Gemm", (0, 3), 7, bias=6),
    "QLinearConcat": _Form(_CONTRIBUTED, "Concat", (), 0),
    **{f"QLinear{name}": _Form(_CONTRIBUTED, name, (0, 3), 6) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": _Form(_CONTRIBUTED, name, (0,), 3)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOST_TERMS = (2**31 - 1) // 255**2  # Whatever its weights, such a window has exact sums.


def spelled_out(node: NodeProto, constants: Mapping[str, Any]) -> list[NodeProto]:
    """Give the node itself if it is none of these, or if its scales, zero points or weights are not constants."""
    form = _FORMS.get(node.op_type)
    if form is None or node.domain not in form.domains:
        return [node]
    inputs, attributes = dict(enumerate(node.input)), attributes_of(node)
    tensors = form.tensors or range(2, len(node.input), 3)
    fixed = [form.result, form.result + 1, *(place + 1 for place in tensors)]
    fixed += [place for place in (form.bias, *(own + 2 for own in tensors)) if place and inputs.get(place)]
    fixed += [3] * (form.operator in PRODUCTS)
    if not all(inputs.get(place) in constants for place in fixed) or not _is_usual(form, attributes, node, constants):
        return [node]
    if constants[inputs[form.result]].dtype != np.float32 or constants[inputs[form.result + 1]].dtype not in BYTES:
        return [node]

    nodes, name = list[NodeProto](), label(node)

    def add(operator: str, arguments: list[str], result: str = "", **settings: Any) -> str:
        result = result or f"{node.output[0]} ({node.op_type} {len(nodes)})"
        nodes.append(helper.make_node(operator, arguments, [result], name, **settings))
        return result

    weight_axis = {"Conv": 0, "Gemm": 0 if attributes.get("transB") else 1}.get(form.operator, -1)
    floats = [
        add(
            "DequantizeLinear",
            [*filter(None, node.input[n : n + 3])],
            axis=weight_axis if _has_axis(node, n, constants) else None,
        )
        for n in tensors
    ]
    if form.bias and inputs.get(form.bias):
        floats.append(add("DequantizeLinear", [inputs[form.bias], add("Mul", [inputs[1], inputs[4]])], axis=-1))
    attributes.pop("channels_last", None)
    add(
        "QuantizeLinear",
        [add(form.operator, floats, **attributes), *node.input[form.result : form.result + 2]],
        node.output[0],
    )
    return nodes


def _has_axis(node: NodeProto, place: int, constants: Mapping[str, Any]) -> bool:
    return bool(np.size(constants[node.input[place + 1]]) > 1)


def _is_usual(form: _Form, attributes: Mapping[str, Any], node: NodeProto, constants: Mapping[str, Any]) -> bool:
    if attributes.get("channels_last") or (form.operator == "Gemm" and attributes.get("alpha", 1) != 1):
        return False
    if form.operator not in PRODUCTS:
        return True
    weights = constants[node.input[3]]
    is_short = form.operator != "Conv" or weights[:1].size <= _MOST_TERMS
    return is_short and (form.operator == "Conv" or weights.ndim == 2) and not _has_axis(node, 0, constants)
