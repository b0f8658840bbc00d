"""From a pooling or convolution node to the operation that it means."""

from typing import Any

from onnx import NodeProto, helper

from sash.dialects import onnx as dialect
from sash.errors import SashError
from sash.ops.operation import Operation

WINDOW_OPS = frozenset(dialect.__all__)
DEFAULT_DOMAINS = ("", "ai.onnx")


def is_window(node: NodeProto) -> bool:
    """Another domain may use the same names for other things."""
    return node.op_type in WINDOW_OPS and node.domain in DEFAULT_DOMAINS


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """As plain values, with text decoded."""
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            raise SashError(
                f"{node.op_type}: {attribute.name} refers to the function's attribute {attribute.ref_attr_name!r}, "
                "so it has no value yet. Inline the function first."
            )
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in values.items()}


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
    if not is_window(node):
        name = f"{node.domain}.{node.op_type}".lstrip(".")
        raise SashError(f"{name} is no window operator. Pass a node of one of {', '.join(sorted(WINDOW_OPS))}.")
    attributes = attributes_of(node)
    if attributes.get("auto_pad") == "":  # some converters write the default so, and the runtimes take it
        del attributes["auto_pad"]
    if has_indices(node):
        attributes["return_indices"] = True
    operation: Operation = getattr(dialect, node.op_type)(**attributes)
    return operation
