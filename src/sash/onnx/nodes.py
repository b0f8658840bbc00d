"""From a pooling or convolution node to the operation that it means."""

import functools
import re
from typing import Any

from onnx import AttributeProto, NodeProto, defs, helper

from sash.dialects import onnx as dialect
from sash.errors import SashError
from sash.ops.operation import Operation

DEFAULT_DOMAINS = ("", "ai.onnx")
INTEGER_CONVOLUTIONS = {"ConvInteger": 1, "QLinearConv": 3}  # Each comes with the place of its weight among the inputs.
WINDOW_OPS = frozenset(dialect.__all__) - INTEGER_CONVOLUTIONS.keys()
_ANY_TYPE = set(AttributeProto.AttributeType.values()) - {AttributeProto.UNDEFINED}
_SLIDING = re.compile(r"^(?!.*Global).*(Conv(?![a-z])|Pool)")


def is_window(node: NodeProto) -> bool:
    """Another domain may use the same names for other things."""
    return node.op_type in WINDOW_OPS and node.domain in DEFAULT_DOMAINS


def is_integer_convolution(node: NodeProto) -> bool:
    return node.op_type in INTEGER_CONVOLUTIONS and node.domain in DEFAULT_DOMAINS


def may_have_windows(node: NodeProto) -> bool:
    """By its name, in any domain."""
    return is_window(node) or bool(_SLIDING.match(node.op_type))


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """As plain values, with text decoded."""
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            raise SashError(
                f"{node.op_type}: {attribute.name} refers to the function's attribute {attribute.ref_attr_name!r}, "
                "so it has no value yet. Inline the function first."
            )
        if attribute.type not in _stated_types(node.op_type, node.domain).get(attribute.name, _ANY_TYPE):
            raise SashError(f"{node.op_type}: its attribute {attribute.name} has a wrong type. Export the model again.")
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in values.items()}


@functools.lru_cache(maxsize=512)
def _stated_types(op_type: str, domain: str) -> dict[str, set[int]]:
    """The types that each attribute has in the operator's first and newest versions."""
    types: dict[str, set[int]] = {}
    for opset in (1, defs.onnx_opset_version()) if domain in DEFAULT_DOMAINS else ():
        for name, stated in defs.get_schema(op_type, opset).attributes.items() if defs.has(op_type, opset) else ():
            types.setdefault(name, set()).add(stated.type.value)  # type: ignore[attr-defined]
    return types


def set_attributes(node: NodeProto, **settings: Any) -> None:
    """None removes one. Those that stay keep their place."""
    for name, setting in settings.items():
        places = [place for place, attribute in enumerate(node.attribute) if attribute.name == name]
        if setting is not None:
            (node.attribute[places[0]] if places else node.attribute.add()).CopyFrom(
                helper.make_attribute(name, setting)
            )
        elif places:
            del node.attribute[places[0]]


def has_indices(node: NodeProto) -> bool:
    """An optional output that is left out may still be listed, with no name."""
    return node.op_type == "MaxPool" and len(node.output) > 1 and bool(node.output[1])


def operation_of(node: NodeProto) -> Operation:
    """Call the result on the node's inputs. A MaxPool with a second output returns the indices too."""
    if not is_window(node) and not is_integer_convolution(node):
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        raise SashError(f"{name} is no window operator. Pass a node of one of {', '.join(dialect.__all__)}.")
    attributes = attributes_of(node)
    if attributes.get("auto_pad") == "":  # some converters write the default so, and the runtimes take it
        del attributes["auto_pad"]
    if has_indices(node):
        attributes["return_indices"] = True
    operation: Operation = getattr(dialect, node.op_type)(**attributes)
    return operation
