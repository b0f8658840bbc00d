"""The QLinear operators, spelled as their float operator between DequantizeLinear and QuantizeLinear.

So the engine needs to know only one form of a model. It joins the three again, into exact sums where there are any.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper

from sash.onnx.graphs import label
from sash.onnx.nodes import DEFAULT_DOMAINS, attributes_of
from sash.quantisation import BYTES, most_terms

_CONTRIBUTED = ("com.microsoft",)
_WEIGHTS = 3  # This is their place among the inputs of a product.


class _Form(NamedTuple):
    domains: tuple[str, ...]
    operator: str
    tensors: tuple[int, ...]  # Each of these inputs is followed by its scale and its zero point.
    result: int  # This is the place of the result's scale, before its zero point.
    bias: int | None = None

    def tensors_of(self, node: NodeProto) -> Sequence[int]:
        return self.tensors or range(2, len(node.input), 3)

    def bias_of(self, node: NodeProto) -> str:
        return "".join(node.input[self.bias : self.bias + 1]) if self.bias else ""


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


def spelled_out(node: NodeProto, constants: Mapping[str, Any]) -> list[NodeProto]:
    """Give the node itself if it is none of these operators, or if there is a reason to keep it."""
    form = _FORMS.get(node.op_type)
    if form is None or node.domain not in form.domains or reason_to_keep(node, constants):
        return [node]
    nodes, attributes = list[NodeProto](), attributes_of(node)
    attributes.pop("channels_last", None)

    def add(operator: str, arguments: Sequence[str], **settings: Any) -> str:
        """ONNX Runtime may get these nodes, and needs their names to differ."""
        name = label(node) if operator == form.operator else ""
        result = node.output[0] if operator == "QuantizeLinear" else f"{node.output[0]} ({operator} {len(nodes)})"
        nodes.append(helper.make_node(operator, [*filter(None, arguments)], [result], name, **settings))
        return result

    floats = []
    for place in form.tensors_of(node):
        axis = _weight_axis(form, attributes) if place == _WEIGHTS and form.operator in PRODUCTS else None
        floats.append(add("DequantizeLinear", node.input[place : place + 3], axis=axis))
    if bias := form.bias_of(node):
        floats.append(add("DequantizeLinear", [bias, add("Mul", [node.input[1], node.input[_WEIGHTS + 1]])], axis=0))
    add("QuantizeLinear", [add(form.operator, floats, **attributes), *node.input[form.result : form.result + 2]])
    return nodes


def _weight_axis(form: _Form, attributes: Mapping[str, Any]) -> int:
    """That of the output's channels."""
    return 0 if form.operator == "Conv" or attributes.get("transB") else 1


def reason_to_keep(node: NodeProto, constants: Mapping[str, Any]) -> str | None:
    """Why the three nodes would not do just what this one does."""
    form, attributes, inputs = _FORMS[node.op_type], attributes_of(node), dict(enumerate(node.input))
    tensors, is_product, bias = form.tensors_of(node), form.operator in PRODUCTS, form.bias_of(node)
    numbers = [form.result, form.result + 1, *(place + 1 for place in tensors)]
    numbers += [place + 2 for place in tensors if inputs.get(place + 2)]
    arrays = {place: constants.get(inputs.get(place, "")) for place in (*numbers, *[_WEIGHTS] * is_product)}
    if any(array is None for array in arrays.values()) or (bias and bias not in constants):
        return "its weights, scales or zero points are not constant"
    found: Mapping[int, Any] = arrays
    vectors = (_WEIGHTS + 1, _WEIGHTS + 2) if is_product else ()
    if any(found[place].ndim > 1 or (found[place].size != 1 and place not in vectors) for place in numbers):
        return "a scale or a zero point has an unusual shape"
    if found[form.result].dtype != np.float32 or found[form.result + 1].dtype not in BYTES:
        return "it does not work on float32 and bytes"
    # ONNX Runtime's own pool counts the overhang as padding, which AveragePool does not.
    counts_overhang = attributes.get("ceil_mode") and attributes.get("count_include_pad")
    if attributes.get("channels_last") or counts_overhang or (is_product and attributes.get("alpha", 1) != 1):
        return "the float operator lacks one of its attributes"
    if not is_product:
        return None
    weights = found[_WEIGHTS]
    if weights.ndim not in ((3, 4, 5) if form.operator == "Conv" else (2,)):
        return "its weights have an unusual rank"
    filters = weights.shape[_weight_axis(form, attributes)]
    if weights.size > filters * most_terms(np.dtype(np.int16)):
        return "its sums are very long"
    if bias and constants[bias].shape != (filters,):
        return "its bias is no vector"
    products = found[1].astype(np.float64) * found[_WEIGHTS + 1]  # A bad scale itself is refused later, by its name.
    return "the product of its scales underflows" if np.any((products > 0) & (products < 2.0**-126)) else None
