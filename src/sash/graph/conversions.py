"""Nodes between floats and bytes. They are rearranged as they are built, so that large arrays are stored as bytes.

    quantise(dequantise(q))             q, if both have one scale and zero point
    quantise(function(dequantise(q)))   a table of 256 entries
    quantise(move(dequantise(q)))       move(quantise(dequantise(q))), for views, gathers, pads and concatenations

None of this changes a rounding that the model asks for, except that a table takes its function in float64.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sash.epilogue import Activation
from sash.graph.arithmetic import IN_NUMPY, number_in
from sash.graph.movement import broadcast, pad, with_rank
from sash.graph.nodes import (
    FLOAT,
    VIEWS,
    Concatenate,
    Conversion,
    Elementwise,
    Lookup,
    Node,
    Permute,
    Reshape,
    Take,
    constant,
    stored,
)
from sash.problems import Array, DType
from sash.quantisation import BYTES, dequantised, quantised
from sash.reference.epilogue import activate

_MOST_MOVES = 6  # So many moves are looked through. Every float window asks, so the search must stay short.
_DEEPEST_TABLE = 12  # A longer chain of floats is left to a loop.
_FUNCTIONS: dict[object, Callable[..., Array]] = {
    **IN_NUMPY,
    "exp": np.exp,
    "erf": np.vectorize(math.erf, [np.float32]),
}


class Quantised(NamedTuple):
    """Floats as the integers that stand for them, with one scale and one zero point."""

    integers: Node
    scale: float
    zero_point: int

    def floats(self) -> Node:
        return dequantise(self.integers, np.float32(self.scale), np.int32(self.zero_point))


def dequantise(integers: Node, scale: Array | np.float32, zero_point: Array | np.int32) -> Node:
    """The scale and the zero point broadcast. Constants stay integers, for a convolution that may read them so."""
    node = _converting("dequantise", integers, scale, zero_point)
    if integers.padding and np.size(scale) == 1:
        source, _, border = integers.padding
        value = dequantised(np.array(border.value), np.asarray(scale), np.asarray(zero_point)).item()
        border = border if border.repeats_cells else replace(border, value=value)
        node.padding = integers.padding._replace(source=dequantise(source, scale, zero_point), border=border)
    return node


def quantise(x: Node, scale: Array, zero_point: Array, dtype: DType) -> Node:
    if (array := constant_in(x)) is not None:
        return stored(quantised(array, scale, zero_point, dtype))
    if scale.size > 1:
        return _converting("quantise", x, scale, zero_point, dtype)
    scale, zero_point = scale.reshape(()), zero_point.reshape(())
    if x.padding:
        source, sides, border = x.padding
        value = quantised(np.array(border.value, np.float32), scale, zero_point, dtype).item()
        border = border if border.repeats_cells else replace(border, value=value)
        return pad(quantise(source, scale, zero_point, dtype), sides, border)
    if isinstance(x.operator, Permute | Reshape | Concatenate) or (_moves(x) and as_bytes(x)):
        inputs = tuple([quantise(own, scale, zero_point, dtype) for own in x.inputs])
        return Node(x.operator, inputs, x.shape, dtype=dtype)
    if (found := _tabulated(x, _DEEPEST_TABLE)) is None or found[0] is None or found[0].shape != x.shape:
        return _converting("quantise", x, scale, zero_point, dtype)
    source, table = found[0], quantised(found[1], scale, zero_point, dtype)
    if dtype == source.dtype and np.array_equal(table, _every_byte(dtype)):
        return source
    return Node(Elementwise(Lookup(table.tobytes())), (source,), x.shape, dtype=dtype)


def _converting(
    function: Conversion, x: Node, scale: Array | np.float32, zero_point: Array | np.int32, dtype: DType = FLOAT
) -> Node:
    parameters = [with_rank(constant(np.asarray(own)), len(x.shape)) for own in (scale, zero_point)]
    return Node(Elementwise(function), (x, *parameters), x.shape, dtype=dtype)


def _moves(x: Node) -> bool:
    return isinstance(x.operator, (*VIEWS, Take))


def as_bytes(x: Node, depth: int = _MOST_MOVES) -> Quantised | None:
    """If x is dequantised bytes that are not constant, or only moves those, give the bytes after the same moves."""
    if depth and (_moves(x) or isinstance(x.operator, Concatenate)):
        found = [part for own in x.inputs if (part := as_bytes(own, depth - 1))]
        if len(found) < len(x.inputs) or len({(own.integers.dtype, *own[1:]) for own in found}) > 1:
            return None
        inputs = tuple([own.integers for own in found])
        return found[0]._replace(integers=Node(x.operator, inputs, x.shape, x.origins, dtype=inputs[0].dtype))
    if x.function != "dequantise" or x.inputs[0].dtype not in BYTES or x.inputs[0].array is not None:
        return None
    scale, zero_point = map(number_in, x.inputs[1:])
    return None if scale is None or zero_point is None else Quantised(x.inputs[0], scale, int(zero_point))


def as_constant_integers(x: Node) -> tuple[Array, Array] | None:
    """If x is dequantised constants with no zero point, give those and their scales, both in the shape of x."""
    if x.function == "dequantise":
        integers, scales, zero_points = x.inputs[0].array, broadcast(x.inputs[1], x.shape).array, x.inputs[2].array
        if integers is None or scales is None or zero_points is None or zero_points.any():
            return None
        return integers, scales
    if not isinstance(x.operator, Permute | Reshape) or (found := as_constant_integers(x.inputs[0])) is None:
        return None
    integers, scales = found
    if isinstance(x.operator, Permute):
        return integers.transpose(x.operator.axes), scales.transpose(x.operator.axes)
    return integers.reshape(x.shape), scales.reshape(x.shape)


def constant_in(x: Node) -> Array | None:
    """The floats, if they are constant."""
    found = as_constant_integers(x)
    return x.array if found is None else dequantised(*found, np.array(0))


def _every_byte(dtype: DType) -> Array:
    """In the order of their bits."""
    return np.arange(256, dtype=np.uint8).view(dtype)


@np.errstate(all="ignore")
def _tabulated(x: Node, depth: int) -> tuple[Node | None, Array] | None:
    """If x depends on at most one array of bytes, and cell by cell, give that and the value for each byte."""
    function = x.function
    if math.prod(x.shape) == 1 and (array := constant_in(x)) is not None:
        return None, array.reshape(1)
    if function == "dequantise" and (found := as_bytes(x)):
        source, values = found.integers, _every_byte(found.integers.dtype)
        if isinstance(lookup := source.function, Lookup):
            source, values = source.inputs[0], np.frombuffer(lookup.table, source.dtype)
        return source, dequantised(values, np.array(found.scale, np.float32), np.array(found.zero_point))
    if not depth or not (isinstance(function, Activation) or function in _FUNCTIONS):
        return None
    arguments = []
    for own in x.inputs:
        if (argument := _tabulated(own, depth - 1)) is None:
            return None
        arguments.append(argument)
    sources = {source for source, _ in arguments if source is not None}
    if len(sources) > 1:
        return None
    if isinstance(function, Activation):
        values = activate(function, arguments[0][1].astype(np.float64)).astype(np.float32)
    else:
        values = _FUNCTIONS[function](*(values for _, values in arguments))
    return next(iter(sources), None), values
