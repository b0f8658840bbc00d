"""The graph. Each node is one array of a known shape, and says how it comes from other nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from sash.epilogue import Activation
from sash.geometry.axes import Shape
from sash.geometry.borders import Border
from sash.problems import Array, Convolution, DType, Pooling
from sash.runtime.layout import Layout, Order

FLOAT, BFLOAT16 = np.dtype(np.float32), np.dtype(ml_dtypes.bfloat16)


class Lookup(NamedTuple):
    """Each byte is replaced by its entry."""

    table: bytes


Arithmetic = Literal["add", "subtract", "multiply", "divide", "prelu", "sqrt", "exp", "erf"]
Conversion = Literal["quantise", "dequantise"]  # The second and third inputs are the scale and the zero point.
Function = Arithmetic | Conversion | Activation | Lookup


class Unsupported(Exception):
    """The engine does not take this case of an operator, so the host runs it. The text says why."""


class Input(NamedTuple):
    number: int
    layout: Layout


class Constant(NamedTuple):
    array: Array


class Reshape(NamedTuple):
    """The same elements in row-major order."""


class Broadcast(NamedTuple):
    """Axes of one cell are repeated."""


class Permute(NamedTuple):
    axes: Order


class Slice(NamedTuple):
    cells: tuple[range, ...]  # The steps are positive.


class Concatenate(NamedTuple):
    axis: int


class Take(NamedTuple):
    """Along each of these axes, cell i of the result is the input's cell indices[i]. There are two or more."""

    indices: dict[int, Array]


class Elementwise(NamedTuple):
    """The inputs have the result's rank, and their axes of one cell are broadcast."""

    function: Function


class Reduce(NamedTuple):
    """The reduced axes stay, with one cell each."""

    function: Literal["sum", "max"]


class Windowed(NamedTuple):
    """A convolution or a pooling. The inputs are the source, any weights, and the epilogue's operands in their order.

    A convolution of bytes also has their zero point, last. One with no axes of windows is a linear layer.
    """

    problem: Convolution | Pooling


Operator = (
    Input | Constant | Reshape | Broadcast | Permute | Slice | Concatenate | Take | Elementwise | Reduce | Windowed
)

VIEWS = (Reshape, Broadcast, Permute, Slice)


class Padding(NamedTuple):
    """A node is this source with a border around it."""

    source: "Node"
    sides: tuple[tuple[int, int], ...]
    border: Border


@dataclass(eq=False, slots=True)
class Node:
    operator: Operator
    inputs: tuple["Node", ...]
    shape: Shape
    origins: tuple[str, ...] = ()  # These name the model's own nodes that it stands for.
    padding: Padding | None = field(default=None, repr=False)  # A window that reads it takes this into its geometry.
    dtype: DType = FLOAT  # Quantised values are integers. Floats may be stored as bfloat16, which lowering decides.

    @property
    def array(self) -> Array | None:
        """The values, if they are constant."""
        return self.operator.array if isinstance(self.operator, Constant) else None

    @property
    def function(self) -> Function | None:
        return self.operator.function if isinstance(self.operator, Elementwise) else None


def constant(values: Array | float) -> Node:
    return stored(np.asarray(values, FLOAT))


def stored(array: Array) -> Node:
    """A constant that keeps its type."""
    if not array.flags.aligned or min(array.strides, default=0) < 0:
        array = array.copy()
    return Node(Constant(array), (), array.shape, dtype=array.dtype)


def in_order(outputs: Iterable[Node]) -> list[Node]:
    """All that the outputs need, each node after its inputs. There is no recursion, since networks are deep."""
    done: dict[Node, None] = {}
    pending = [(node, False) for node in reversed([*outputs])]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            pending += [(node, True), *[(own, False) for own in reversed(node.inputs)]]
    return [*done]


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """Each user is listed once for each time that it reads the node."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        users[node] = []
        for own in node.inputs:
            users[own].append(node)
    return users


def set_origin(results: Iterable[Node], origin: str) -> None:
    """Name the model's node that these results, and all the new nodes behind them, were built for."""
    pending = [*results]
    while pending:
        if not (node := pending.pop()).origins and node.inputs:
            node.origins = (origin,)
            pending += node.inputs
