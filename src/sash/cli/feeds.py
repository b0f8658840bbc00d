"""Made-up inputs for a model, with the shapes that it declares or that `--shape` gives."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sash.cli.shapes import read_shape
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.problems import Array

if TYPE_CHECKING:
    from sash.onnx.session import NodeArg

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def made_up_feed(inputs: Sequence["NodeArg"], shapes: Sequence[str]) -> dict[str, Array]:
    """Floats are drawn from 0 to 1, and all other numbers are 1, which is a valid index, length and mask."""
    given, random, feed = _given_shapes(inputs, shapes), np.random.default_rng(0), {}
    for own in inputs:
        shape = given[own.name] if own.name in given else _declared_shape(own)
        name = own.type.removeprefix("tensor(").removesuffix(")")
        if not name.startswith(("float", "double", "int", "uint", "bool")) or name not in np.sctypeDict:
            raise SashError(f"input {own.name!r} is a {own.type}, which cannot be made up. Time the model from Python.")
        dtype = np.dtype(_NUMPY_NAMES.get(name, name))
        try:
            feed[own.name] = (
                random.random(shape, np.float32).astype(dtype) if dtype.kind == "f" else np.ones(shape, dtype)
            )
        except ValueError:
            raise SashError(f"input {own.name!r} is too large with the shape {shape}. Pass a smaller one.") from None
    return feed


def _given_shapes(inputs: Sequence["NodeArg"], shapes: Sequence[str]) -> dict[str, Shape]:
    names, given = [own.name for own in inputs], {}
    for text in shapes:
        name, _, rest = text.rpartition("=")
        if not name and len(names) == 1:
            name = names[0]
        if name.strip() not in names:
            raise SashError(f"--shape {text!r} names no input. Write NAME=SHAPE, with one of {names}.")
        if name.strip() in given:
            raise SashError(f"input {name.strip()!r} has two shapes. Pass --shape once for each input.")
        given[name.strip()] = read_shape(rest)[0]
    return given


def _declared_shape(declared: "NodeArg") -> Shape:
    """An open first axis is taken to be the batch."""
    if not all(isinstance(size, int) for size in declared.shape[1:]):
        raise SashError(
            f"input {declared.name!r} has the open shape {tuple(declared.shape)}. Pass --shape {declared.name}=SHAPE."
        )
    return tuple(size if isinstance(size, int) else 1 for size in declared.shape)
