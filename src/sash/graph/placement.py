"""Deciding where each node is stored, so that layers write straight into concatenations and outputs."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from sash.graph.movement import inverse
from sash.graph.nodes import Concatenate, Node, Permute, Reshape, Windowed
from sash.graph.views import reshaped
from sash.problems import Convolution, DType
from sash.runtime.layout import Layout, Order
from sash.runtime.steps import Operand


class _Home(NamedTuple):
    """A node is this input of a concatenation, or the source of a view, and should lie where that one will."""

    user: Node
    number: int


def sections(concatenation: Node, whole: Operand) -> list[Operand]:
    assert isinstance(concatenation.operator, Concatenate)
    axis, cells = concatenation.operator.axis, [*map(range, concatenation.shape)]
    ends = [*accumulate([own.shape[axis] for own in concatenation.inputs], initial=0)]
    return [whole.section([*cells[:axis], own, *cells[axis + 1 :]]) for own in map(range, ends, ends[1:])]


class Placement:
    def __init__(self, nodes: Sequence[Node], outputs: Mapping[Node, Operand]) -> None:
        self._places, self._homes = dict(outputs), dict[Node, _Home]()
        self._before_convolutions = set[Node]()
        for node in reversed(nodes):
            is_convolution = isinstance(node.operator, Windowed) and isinstance(node.operator.problem, Convolution)
            if is_convolution or node in self._before_convolutions:
                self._before_convolutions.update(node.inputs)
            is_bound = node in outputs or node in self._homes
            if isinstance(node.operator, Concatenate) or (is_bound and isinstance(node.operator, Permute | Reshape)):
                for number, own in enumerate(node.inputs):
                    self._homes.setdefault(own, _Home(node, number))

    def destination(self, node: Node, order: Order, dtype: DType) -> Operand:
        """Where the node is to be stored. It has this order of axes and this type, unless those are decided already.

        What follows the last convolutions, such as a detector's boxes, would gain little from a narrower type.
        """
        if node not in self._places:
            dtype = dtype if node in self._before_convolutions else node.dtype
            home = self._at_home(node, order, dtype)
            self._places[node] = home or Operand.temporary(Layout.dense(node.shape, dtype, order))
        return self._places[node]

    def _at_home(self, node: Node, order: Order, dtype: DType) -> Operand | None:
        if node not in self._homes:
            return None
        user, number = self._homes[node]
        if isinstance(user.operator, Concatenate):
            return sections(user, self.destination(user, order, dtype))[number]
        if isinstance(user.operator, Permute):
            back = inverse(user.operator.axes)
            place = self.destination(user, tuple([back[axis] for axis in order]), dtype)
            return place.viewed(place.layout.transposed(back))
        return reshaped(self.destination(user, tuple(range(len(user.shape))), dtype), node.shape)
