"""Elementwise nodes and reductions, and the norms, softmax and interpolation that are made of them."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from sash.epilogue import Activation
from sash.graph.movement import axis_of, broadcast, common_shape, reshape, take, with_rank
from sash.graph.nodes import FLOAT, Elementwise, Function, Node, Reduce, Unsupported, constant
from sash.problems import Array
from sash.reference.epilogue import activate

EXPONENTS = (1, 2, 3)
IN_NUMPY: dict[Any, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "sqrt": np.sqrt,
}


def apply(function: Function, *operands: Node | float) -> Node:
    nodes = [own if isinstance(own, Node) else constant(own) for own in operands]
    if any(own.dtype != FLOAT for own in nodes):
        raise Unsupported("its data is not float32")
    shape, arrays = common_shape(*[node.shape for node in nodes]), [own.array for own in nodes if own.array is not None]
    if len(arrays) == len(nodes):
        if isinstance(function, Activation):
            return constant(activate(function, arrays[0].astype(np.float64)))
        if function in IN_NUMPY:
            with np.errstate(all="ignore"):
                return constant(IN_NUMPY[function](*arrays))
    node = Node(Elementwise(function), tuple([with_rank(own, len(shape)) for own in nodes]), shape)
    return _as_gated_activation(node) or node if function in ("multiply", "divide") else node


def add(a: Node | float, b: Node | float) -> Node:
    return apply("add", a, b)


def subtract(a: Node | float, b: Node | float) -> Node:
    return apply("subtract", a, b)


def multiply(a: Node | float, b: Node | float) -> Node:
    return apply("multiply", a, b)


def divide(a: Node | float, b: Node | float) -> Node:
    return apply("divide", a, b)


def power(x: Node, exponent: float) -> Node:
    if exponent not in EXPONENTS:
        raise Unsupported(f"the exponent is {exponent}")
    return x if exponent == 1 else multiply(power(x, exponent - 1), x)


def clip(x: Node, low: float, high: float) -> Node:
    if math.isnan(low) or math.isnan(high):
        raise Unsupported("a bound is NaN")
    return apply(Activation("clip", float(low), float(high)), x)


def number_in(node: Node) -> float | None:
    """The value of a constant of one element."""
    return float(node.array.item()) if node.array is not None and node.array.size == 1 else None


class _Product(NamedTuple):
    coefficient: float
    factors: list[Node]


def _as_product(node: Node, depth: int = 3) -> _Product:
    if (number := number_in(node)) is not None:
        return _Product(number, [])
    if depth and node.function in ("multiply", "divide"):
        first, second = (_as_product(own, depth - 1) for own in node.inputs)
        if node.function == "multiply":
            return _Product(first.coefficient * second.coefficient, first.factors + second.factors)
        if second.coefficient and not second.factors:
            return _Product(first.coefficient / second.coefficient, first.factors)
    return _Product(1.0, [node])


def _as_gated_activation(node: Node) -> Node | None:
    """Exporters spell SiLU, hard swish and GELU as x times a gate of x, with the factors in any order."""
    for depth in 1, 2:
        coefficient, factors = _as_product(node, depth)
        for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
            name, wanted = _gated(x, gate)
            if name and coefficient == wanted and x.shape == node.shape:
                return apply(Activation(name), x)
    return None


def _gated(x: Node, gate: Node) -> tuple[Literal["silu", "hard_swish", "gelu"] | None, float]:
    """The activation that the gate makes of x, and the coefficient that their product then needs."""
    function = gate.function
    if isinstance(function, Activation) and gate.inputs == (x,):
        if function.name == "sigmoid":
            return "silu", 1.0
        if function.name == "hard_sigmoid" and _is_about(function.alpha, 1 / 6) and function.beta == 0.5:
            return "hard_swish", 1.0
    for erf, one in (gate.inputs, gate.inputs[::-1]) if function == "add" else ():
        if erf.function == "erf" and number_in(one) == 1:
            coefficient, factors = _as_product(erf.inputs[0], 1)
            if factors == [x] and _is_about(coefficient, math.sqrt(0.5)):
                return "gelu", 0.5
    return None, 0.0


def _is_about(number: float, exact: float) -> bool:
    """Whether it is the exact number, rounded to float32."""
    return math.isclose(number, exact, rel_tol=2**-23)


def reduce(function: Literal["sum", "max"], x: Node, axes: Iterable[int]) -> Node:
    reduced = {axis_of(axis, len(x.shape)) for axis in axes}
    if any(x.shape[axis] == 0 for axis in reduced):
        raise Unsupported("it reduces an empty axis")
    shape = tuple([1 if axis in reduced else size for axis, size in enumerate(x.shape)])
    return x if shape == x.shape else Node(Reduce(function), (x,), shape)


def mean(x: Node, axes: Iterable[int]) -> Node:
    total = reduce("sum", x, axes)
    return total if total is x else divide(total, math.prod(x.shape) // max(math.prod(total.shape), 1) or 1)


def without_axes(x: Node, axes: Iterable[int]) -> Node:
    dropped = {axis_of(axis, len(x.shape)) for axis in axes}
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def softmax(x: Node, axes: Iterable[int]) -> Node:
    axes = [*axes]
    powers = apply("exp", subtract(x, reduce("max", x, axes)))
    return multiply(powers, divide(1.0, reduce("sum", powers, axes)))


class Normalised(NamedTuple):
    result: Node
    mean: Node
    inverse_deviation: Node


def _affine(x: Node, scale: Node | None, shift: Node | None) -> Node:
    x = x if scale is None else multiply(x, scale)
    return x if shift is None else add(x, shift)


def _squared_distance(x: Node, centre: Node) -> Node:
    """The variance is the mean of these. The mean square less the squared mean would cancel where the mean is large."""
    return power(subtract(x, centre), 2)


def _inverse_deviation(variance: Node, epsilon: float) -> Node:
    return divide(1.0, apply("sqrt", add(variance, epsilon)))


def layer_norm(x: Node, first_axis: int, scale: Node | None, shift: Node | None, epsilon: float) -> Normalised:
    axes = range(axis_of(first_axis, len(x.shape)), len(x.shape))
    centre = mean(x, axes)
    factor = _inverse_deviation(mean(_squared_distance(x, centre), axes), epsilon)
    return Normalised(_affine(multiply(subtract(x, centre), factor), scale, shift), centre, factor)


def per_channel(vector: Node, x: Node) -> Node:
    return reshape(vector, (-1, *[1] * (len(x.shape) - 2)))


def group_norm(x: Node, groups: int, scale: Node | None, shift: Node | None, epsilon: float) -> Node:
    """The statistics are taken for each channel first, so the passes over x keep whole vectors in either layout."""
    (batch, channels), spatial = x.shape[:2], range(2, len(x.shape))

    def mean_of_group(values: Node) -> Node:
        of_channels = mean(values, spatial)
        grouped = reshape(of_channels, (batch, groups, channels // groups))
        return reshape(broadcast(mean(grouped, [2]), grouped.shape), of_channels.shape)

    centre = mean_of_group(x)
    factor = _inverse_deviation(mean_of_group(_squared_distance(x, centre)), epsilon)
    factor = _affine(factor, scale and per_channel(scale, x), None)
    return _affine(subtract(x, centre), factor, shift and per_channel(shift, x))


def batch_norm(x: Node, scale: Node | None, shift: Node | None, centre: Node, variance: Node, epsilon: float) -> Node:
    factor = _affine(_inverse_deviation(variance, epsilon), scale, None)
    return _affine(subtract(x, per_channel(centre, x)), per_channel(factor, x), shift and per_channel(shift, x))


def interpolate(x: Node, axis: int, positions: Array) -> Node:
    """Sample an axis linearly at these positions. Those outside it take the cell at the edge."""
    last = x.shape[axis] - 1
    positions = positions.clip(0, last)
    below = positions.astype(np.int64)
    if (below == positions).all():
        return take(x, axis, below)
    share = (positions - below).reshape(-1, *[1] * (len(x.shape) - 1 - axis))
    lower, upper = take(x, axis, below), take(x, axis, np.minimum(below + 1, last))
    return add(multiply(lower, constant(1 - share)), multiply(upper, constant(share)))
