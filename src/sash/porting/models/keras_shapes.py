"""The shapes that Keras's other layers give. A configuration records them too, but with None for an open size."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from sash.geometry.axes import Shape

# These operations move cells in ways that are not worked out here.
MOVING = re.compile(
    r"Lambda|GetItem|Slice|Split|Resize|Reshape|Repeat|Tile|Take|CropImages|PadImages|\w+To(Space|Depth)"
)


def shape_after(kind: str, config: Mapping[str, Any], shapes: Sequence[Shape]) -> Shape:
    """Most layers keep their input's shape, or broadcast several."""
    shape = max(shapes, key=len)
    alike = [own for own in shapes if len(own) == len(shape)]
    spatial = range(2, len(shape)) if config.get("data_format") == "channels_first" else range(1, len(shape) - 1)
    changed: dict[int, int] = {}
    if kind.startswith("Cropping"):
        sides = [config["cropping"]] if kind == "Cropping1D" else config["cropping"]
        changed = {axis: shape[axis] - sum(pair) for axis, pair in zip(spatial, sides, strict=True)}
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
    if kind == "Permute":
        return (0, *config["dims"])
    return (config.get("axes") or range(rank)[::-1]) if kind == "Transpose" else None
