"""The operators that `onnx.reference` gets wrong, mostly because it reads an old opset by the newest rules.

Each has a function here that is right, or a reason to refuse it.
"""

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, defs, helper
from onnx.reference.ops import load_op

from sash.dialects import onnx as dialect
from sash.errors import SashError
from sash.onnx.nodes import DEFAULT_DOMAINS, attributes_of
from sash.problems import Array


class CorrectedNode(NamedTuple):
    op_type: str
    opset: int
    attributes: dict[str, Any]  # They include the defaults of its own opset.
    outputs: int


Correction = Callable[..., Any]  # It takes the node and the inputs, and gives an array or a tuple of them.


def _by_newest(op_type: str, *inputs: Array | None, **attributes: Any) -> Any:
    """Run the reference's operator of the newest opset, which its own tests cover."""
    node, opset = helper.make_node(op_type, ["x"] * len(inputs), ["y"], **attributes), defs.onnx_opset_version()
    settings = {"log": lambda *_: None, "opsets": {"": opset}, "new_ops": {}}
    return load_op("", op_type, opset)(node, settings).run(*inputs)[0]


def _with_own_defaults(node: CorrectedNode, *inputs: Array | None) -> Any:
    return _by_newest(node.op_type, *inputs, **node.attributes)


def _batch_norm(node: CorrectedNode, x: Array, *statistics: Array) -> Any:
    if node.attributes.get("spatial", 1) == 0 and statistics[0].ndim > 1:  # Each cell of a sample has its own.
        flat = x.reshape(len(x), prod(x.shape[1:]))
        return _batch_norm(node, flat, *(own.ravel() for own in statistics)).reshape(x.shape)
    return _by_newest(node.op_type, x, *statistics, epsilon=node.attributes["epsilon"])


def _over_trailing_axes(node: CorrectedNode, x: Array) -> Any:
    axis = node.attributes["axis"]
    return _by_newest(node.op_type, x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:])), axis=1).reshape(x.shape)


def _broadcasting_from_axis(node: CorrectedNode, a: Array, b: Array) -> Any:
    if node.attributes.get("broadcast") and "axis" in node.attributes and b.size > 1:
        b = b.reshape(b.shape + (1,) * (a.ndim - b.ndim - node.attributes["axis"] % a.ndim))
    return _by_newest(node.op_type, a, b)


def _prelu(node: CorrectedNode, x: Array, slope: Array) -> Any:
    """A vector has a slope for each channel."""
    return _by_newest("PRelu", x, slope.reshape(-1, *[1] * (x.ndim - 2)) if slope.ndim == 1 else slope)


def _resize(node: CorrectedNode, x: Array, scales: Any = None) -> Any:
    mode = node.attributes["mode"].replace("bilinear", "linear")
    scales = np.float32(node.attributes["scales"] if scales is None else scales)
    for axis, scale in enumerate(np.ravel(scales)):
        if scale != 1:
            rounding = {
                "nearest_mode": "floor" if scale > 1 else "ceil",
                "coordinate_transformation_mode": "asymmetric",
            }
            x = _by_newest("Resize", x, None, np.array([scale]), axes=[axis], mode=mode, **rounding)
    return x


def _roi_align(node: CorrectedNode, *inputs: Array) -> Any:
    return _by_newest("RoiAlign", *inputs, **node.attributes, coordinate_transformation_mode="output_half_pixel")


def _dropout(node: CorrectedNode, x: Array) -> Any:
    """Before opset 10, the mask has the input's type."""
    return (x, np.ones_like(x))[: node.outputs]


def python_slice(start: int, end: int, step: int, size: int) -> slice:
    """Going backward from before the axis, ONNX starts at its first cell, where Python would take nothing.

    ONNX Runtime reads the largest integer as "to the end" in either direction, and exporters rely on that.
    """
    return slice(max(start, -size), None if end in (2**31 - 1, 2**63 - 1) else end, step)


def _slice(node: CorrectedNode, x: Array, *inputs: Any) -> Any:
    given = inputs or [node.attributes.get(name) for name in ("starts", "ends", "axes")]
    starts, ends, axes, steps = (None if own is None else np.ravel(own).tolist() for own in (*given, None, None)[:4])
    cuts = [slice(None)] * x.ndim
    for number, axis in enumerate(axes or range(len(starts or ()))):
        cuts[axis] = python_slice(starts[number], ends[number], steps[number] if steps else 1, x.shape[axis])  # type: ignore[index]
    return x[tuple(cuts)]


def _with_axes(function: Callable[..., Array], node: CorrectedNode, x: Array) -> Any:
    """The reference applies the axes one by one, which is wrong unless they ascend."""
    return function(x, tuple(node.attributes.get("axes", ())) or None)


def _integer_sums(node: CorrectedNode, x: Array, weight: Array, x_zero: Any = None, weight_zero: Any = None) -> Any:
    """Float64 holds every sum of products of bytes, and Winograd's error is far below a half."""
    attributes = {name: own for name, own in node.attributes.items() if own not in ("", [])}
    zeros = np.reshape(0 if weight_zero is None else weight_zero, (-1, *[1] * (weight.ndim - 1)))
    centred = x.astype(np.float64) - (0 if x_zero is None else x_zero), weight.astype(np.float64) - zeros
    return np.rint(dialect.Conv(**attributes)(*centred)).astype(np.int32)


def _quantised_convolution(node: CorrectedNode, *inputs: Any) -> Any:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero = inputs[:8]
    bias = inputs[8] if inputs[8:] else None
    channels = (-1, *[1] * (x.ndim - 2))
    sums = _integer_sums(node, x, weight, x_zero, weight_zero) + np.reshape(0 if bias is None else bias, channels)
    scaled = sums.astype(np.float32) * np.reshape(x_scale * weight_scale / y_scale, channels)
    return (np.rint(scaled) + y_zero).clip(np.iinfo(y_zero.dtype).min, np.iinfo(y_zero.dtype).max).astype(y_zero.dtype)


_BINARY = "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"

# For each operator, the first opset from which the reference is right, and what runs before that.
_CORRECTIONS: dict[str, tuple[float, Correction]] = {
    **dict.fromkeys(_BINARY, (7, _broadcasting_from_axis)),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13, _over_trailing_axes)),
    "BatchNormalization": (14, _batch_norm),
    "ConvInteger": (inf, _integer_sums),
    "DequantizeLinear": (19, _with_own_defaults),
    "Dropout": (10, _dropout),
    "PRelu": (7, _prelu),
    "QLinearConv": (inf, _quantised_convolution),
    "Resize": (11, _resize),
    "RoiAlign": (16, _roi_align),
    "Scatter": (inf, lambda node, *inputs: _by_newest("ScatterElements", *inputs, **node.attributes)),
    "Selu": (6, _with_own_defaults),
    "Slice": (inf, _slice),
    "Squeeze": (13, partial(_with_axes, np.squeeze)),
    "Unsqueeze": (13, partial(_with_axes, np.expand_dims)),
    "Upsample": (inf, _resize),
}

# Before these opsets an operator had other inputs or another meaning, which the reference does not know.
_OLDEST = {"Cast": 6, "Concat": 4, "GRU": 7, "LSTM": 7, "RNN": 7, "Scan": 9, "Split": 2, "Tile": 6, "Upsample": 7}
_USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def require_runnable(proto: NodeProto, opset: int) -> None:
    """Refuse what the reference would run as something else."""
    op, given = proto.op_type, {own.name for own in proto.attribute}
    if proto.domain not in DEFAULT_DOMAINS:
        return
    if opset < _OLDEST.get(op, 0):
        raise SashError(f"{op} is taken from opset {_OLDEST[op]} on. Convert the model with onnx.version_converter.")
    if op in ("BatchNormalization", "Dropout") and opset < 14:
        has_statistics = op == "BatchNormalization" and any(proto.output[1:])
        if has_statistics or (opset < 7 and not attributes_of(proto).get("is_test")):
            raise SashError(f"{op} is in training mode. Export the model for inference.")
    if op in _USUAL_ACTIVATIONS:
        attributes, usual = attributes_of(proto) if given else {}, _USUAL_ACTIVATIONS[op]
        activations = [name.decode().lower() for name in attributes.get("activations", ())]
        ignored = [name for name in ("clip", "input_forget") if attributes.get(name)]
        ignored += ["activations"] * (activations not in ([], usual, usual * 2))
        if ignored:
            raise SashError(
                f"onnx.reference ignores the {ignored[0]} of {op}. Compare this model with another runtime."
            )


def require_whole_sequences(node: NodeProto, inputs: tuple[Any, ...]) -> None:
    """The reference runs every sequence of a recurrent node to the end."""
    if node.op_type in _USUAL_ACTIVATIONS and len(inputs) > 4 and inputs[4] is not None:
        steps = inputs[0].shape[bool(attributes_of(node).get("layout"))]
        if (inputs[4] != steps).any():
            raise SashError(f"onnx.reference ignores the sequence_lens of {node.op_type}. Run each sequence alone.")


def correction_for(proto: NodeProto, opset: int) -> Callable[..., tuple[Array, ...]] | None:
    """A function from the node's inputs to its outputs, or None if the reference is right."""
    right_from, correction = _CORRECTIONS.get(proto.op_type, (0, None))
    if correction is None or opset >= right_from or proto.domain not in DEFAULT_DOMAINS:
        return None
    stated = defs.get_schema(proto.op_type, opset).attributes.values()
    defaults = NodeProto(attribute=[own.default_value for own in stated if own.default_value.name])
    attributes = attributes_of(defaults) | attributes_of(proto)
    attributes.pop("consumed_inputs", None)  # The first opsets had this hint for reusing memory.
    node = CorrectedNode(proto.op_type, opset, attributes, len(proto.output))

    def run(*inputs: Any) -> tuple[Array, ...]:
        results = correction(node, *inputs)
        return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))

    return run
