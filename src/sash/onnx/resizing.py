"""ONNX's Resize and Upsample, nearest and linear: where each output cell lies in the input."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sash.graph.arithmetic import interpolate
from sash.graph.movement import axis_of, take
from sash.graph.nodes import Node, Unsupported
from sash.onnx.arguments import Arguments
from sash.problems import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def is_nearest_or_linear(attributes: Mapping[str, Any]) -> bool:
    """The engine takes no other."""
    return attributes.get("mode", "nearest") in ("nearest", "linear") and not attributes.get("antialias")


def resize(given: Arguments) -> Node:
    x, mode, is_old = given.tensor(0), given.get("mode", "nearest"), given.opset < 11
    transformation = "asymmetric" if is_old else given.get("coordinate_transformation_mode", "half_pixel")
    for axis, (scale, outputs) in reversed(_scales(given, x).items()):
        if scale == 1 and outputs == x.shape[axis]:
            continue
        if not outputs or not x.shape[axis]:
            raise Unsupported("an axis is empty")
        positions = _positions(transformation, x.shape[axis], scale, outputs)
        if mode == "linear":
            x = interpolate(x, axis, positions)
            continue
        # Before opset 11 the specification does not say how to round, and this is what its examples do.
        name = ("floor" if scale > 1 else "ceil") if is_old else given.get("nearest_mode", "round_prefer_floor")
        if name not in _ROUNDINGS:
            raise Unsupported(f"it has nearest_mode={name!r}")
        x = take(x, axis, _ROUNDINGS[name](positions).clip(0, x.shape[axis] - 1))
    return x


def _scales(given: Arguments, x: Node) -> dict[int, tuple[np.float32, int]]:
    """For each axis: its scale and its outputs."""
    axes = [axis_of(axis, len(x.shape)) for axis in given.get("axes", range(len(x.shape)))]
    inputs = np.array([x.shape[axis] for axis in axes], np.float32)
    sizes = given.integers(3)
    stated = np.ravel(sizes or given.setting(1 if given.opset < 11 else 2, "scales"))
    if len(stated) != len(axes) or stated.dtype.kind not in "if" or not (np.isfinite(stated) & (stated > 0)).all():
        raise Unsupported(f"it has the scales or sizes {stated.tolist()}")
    if not sizes:
        scales = stated.astype(np.float32)
        lengths = scales * inputs
    elif (policy := given.get("keep_aspect_ratio_policy", "stretch")) == "stretch":
        scales, lengths = stated.astype(np.float32) / inputs, stated
    else:
        ratios = stated.astype(np.float32) / inputs
        scales = np.full_like(ratios, ratios.min() if policy == "not_larger" else ratios.max())
        lengths = np.floor(scales * inputs + 0.5)
    return {axis: (scale, int(own)) for axis, scale, own in zip(axes, scales, lengths, strict=True)}


def _positions(transformation: str, inputs: int, scale: np.float32, outputs: int) -> Array:
    """The arithmetic is float32's, as in ONNX Runtime, because it decides the ties of the nearest cell."""
    cells = np.arange(outputs, dtype=np.float32)
    centres = (cells + 0.5) / scale
    match transformation:
        case "half_pixel":
            return centres - 0.5
        case "pytorch_half_pixel":
            return centres - 0.5 if outputs > 1 else 0 * cells
        case "half_pixel_symmetric":
            return inputs / 2 * (1 - outputs / float(scale * np.float32(inputs))) + centres - 0.5
        case "align_corners":
            return cells * (inputs - 1) / (outputs - 1) if outputs > 1 else 0 * cells
        case "asymmetric":
            return cells / scale
        case "tf_half_pixel_for_nn":
            return centres
    raise Unsupported(f"it has coordinate_transformation_mode={transformation!r}")
