"""The shapes that Keras's other layers give. A configuration records them too, but with None for an open size."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from sash.geometry.axes import Shape
from sash.porting.elementwise import is_elementwise

_MOVING_LAYERS = re.compile(r"\w+Wrapper|JaxLayer|FlaxLayer|TFSMLayer")
_KNOWN_OPERATIONS = re.compile(r"Concatenate|ExpandDims|Squeeze|Resize|Where|Softmax|\w+Normalization")


def is_worked_out(entry: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    """Whether `shape_after` knows it. Most functions of keras.ops move cells, and most layers do not."""
    kind = entry["class_name"]
    if kind == "GetItem":
        return _is_basic(config.get("key", []))
    if ".ops" in (entry.get("module") or ""):
        return is_elementwise(kind) or bool(_KNOWN_OPERATIONS.fullmatch(kind))
    return not _MOVING_LAYERS.fullmatch(kind)


def shape_after(kind: str, config: Mapping[str, Any], shapes: Sequence[Shape]) -> Shape:
    """Most layers keep their input's shape, or broadcast several."""
    shape = max(shapes, key=len)
    alike = [own for own in shapes if len(own) == len(shape)]
    spatial, probe = _spatial(config, shape), np.broadcast_to(np.uint8(0), shape)
    changed: dict[int, int] = {}
    if _is_basic(index := index_of(kind, config, shape)):
        return tuple(probe[index].shape)
    if kind in ("ExpandDims", "Squeeze"):
        return tuple((np.expand_dims if kind == "ExpandDims" else np.squeeze)(probe, config["axis"]).shape)
    if kind == "Resize":
        changed = dict(zip(spatial, config["size"], strict=False))
    elif kind.startswith("UpSampling"):
        factors = [config["size"]] if kind == "UpSampling1D" else config["size"]
        changed = {axis: shape[axis] * factor for axis, factor in zip(spatial, factors, strict=True)}
    elif kind in ("Resizing", "CenterCrop", "RandomCrop"):
        changed = dict(zip(spatial, (config["height"], config["width"]), strict=False))
    elif kind == "Concatenate":
        changed = {config["axis"] % len(shape): sum(own[config["axis"]] for own in alike)}
    elif kind == "Embedding":
        return (*shape, config["output_dim"])
    elif kind == "Flatten":
        return shape[0], prod(shape[1:])
    elif kind == "Reshape" and "target_shape" in config:
        rest = prod(shape[1:]) // max(abs(prod(config["target_shape"])), 1)
        return (shape[0], *(rest if size == -1 else size for size in config["target_shape"]))
    elif order := order_of(kind, config, len(shape)):
        return tuple(shape[axis] for axis in order)
    return tuple(changed.get(axis, max(own[axis] for own in alike)) for axis in range(len(shape)))


def order_of(kind: str, config: Mapping[str, Any], rank: int) -> Sequence[int] | None:
    """That of the result's axes, if the layer only permutes them."""
    probe = np.broadcast_to(0, range(1, rank + 1))  # Each size is its axis's number, counted from 1.
    if kind == "Permute":
        return (0, *config["dims"])
    if kind == "Transpose":
        probe = probe.transpose(config.get("axes"))
    elif kind == "Moveaxis":
        probe = np.moveaxis(probe, config["source"], config["destination"])
    elif kind == "Swapaxes":
        probe = probe.swapaxes(config["axis1"], config["axis2"])
    else:
        return None
    return [size - 1 for size in probe.shape]


def index_of(kind: str, config: Mapping[str, Any], shape: Shape) -> Any:
    """What would stand in square brackets, if the layer only picks cells. Else it is an empty list."""
    if not kind.startswith("Cropping"):
        return config.get("key", []) if kind == "GetItem" else []
    sides = [config["cropping"]] if kind == "Cropping1D" else config["cropping"]
    by_axis = {
        axis: slice(left, -right or None) for axis, (left, right) in zip(_spatial(config, shape), sides, strict=True)
    }
    return tuple(by_axis.get(axis, slice(None)) for axis in range(len(shape)))


def _is_basic(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return all(own is None or own is ... or isinstance(own, int | slice) for own in parts)


def _spatial(config: Mapping[str, Any], shape: Shape) -> range:
    return range(2, len(shape)) if config.get("data_format") == "channels_first" else range(1, len(shape) - 1)
