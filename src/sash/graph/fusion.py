"""Joining nodes: what follows a window goes into its epilogue, and what is left of a chain becomes one loop."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sash.epilogue import Activation, Epilogue
from sash.graph.arithmetic import add, divide, multiply
from sash.graph.byte_windows import ByteEpilogue
from sash.graph.conversions import as_bytes
from sash.graph.movement import broadcast, inverse, permute, reshape
from sash.graph.nodes import FLOAT, Elementwise, Node, Permute, Reduce, Take, Windowed, in_order, users_of
from sash.problems import Pooling
from sash.runtime.layout import Order

_MOST_NODES_A_LOOP = 24  # Longer loops would spill registers, and take long to compile.
_TINY = np.finfo(np.float32).tiny


@dataclass
class _Absorbed:
    """An epilogue that is being put together. Its operands are seen in the window's own order of axes."""

    shape: tuple[int, ...]
    has_channels: bool
    bias: Node | None = None
    scale: Node | None = None
    residual: Node | None = None
    activation: Activation | None = None
    slopes: Node | None = None

    def absorb(self, node: Node, result: Node, axes: Order) -> bool:
        """Take in an elementwise node if there is room for it. It reads `result`, whose axes are permuted so."""
        function = node.function
        if self.activation or node.shape != result.shape:
            return False
        if isinstance(function, Activation):
            self.activation = function
            return True
        if len(node.inputs) != 2 or (node.inputs[0] is not result and function not in ("add", "multiply")):
            return False
        other = permute(node.inputs[node.inputs[0] is result], inverse(axes))
        vector = self._as_vector(other)
        if function == "prelu" and vector:
            self.activation, self.slopes = Activation("prelu"), vector
            return True
        if self.residual:
            return False
        if vector and self._absorb_vector(function, vector):
            return True
        if function == "add" and other.shape == self.shape:
            self.residual = other
        return self.residual is not None

    def _as_vector(self, other: Node) -> Node | None:
        if not self.has_channels or any(size != 1 for axis, size in enumerate(other.shape) if axis != 1):
            return None
        return broadcast(reshape(other, (-1,)), self.shape[1:2])

    def _absorb_vector(self, function: object, vector: Node) -> bool:
        """Constants combine into (result + bias) * scale. So a batch norm needs no other copy of the weights."""
        if function == "add" and not self.bias and not self.scale:
            self.bias = vector
            return True
        if function == "multiply" and not self.scale:
            self.scale = vector
            return True
        if vector.array is None or any(own and own.array is None for own in (self.bias, self.scale)):
            return False
        bias, scale = self.bias, self.scale
        if function in ("add", "subtract"):
            term = multiply(vector, -1.0) if function == "subtract" else vector
            bias = add(bias or 0.0, divide(term, scale or 1.0))
        elif function in ("multiply", "divide"):
            scale = (multiply if function == "multiply" else divide)(scale or 1.0, vector)
        else:
            return False
        if not all(np.isfinite(own.array).all() for own in (bias, scale) if own and own.array is not None):
            return False  # A scale of zero cannot be divided by.
        if bias and scale and scale.array is not None and np.any((scale.array != 0) & (abs(scale.array) < _TINY)):
            return False  # A thread that takes denormal numbers for zero would lose the bias with the scale.
        self.bias, self.scale = bias, scale
        return True

    def fused(self, window: Node) -> Node:
        assert isinstance(window.operator, Windowed)
        problem = window.operator.problem
        epilogue = Epilogue(bool(self.bias), bool(self.scale), bool(self.residual), self.activation)
        own = window.inputs[: len(window.inputs) - len(problem.epilogue.operands)]
        inputs = *own, *[getattr(self, name) for name in epilogue.operands]
        return Node(Windowed(replace(problem, epilogue=epilogue)), inputs, window.shape)


def fuse_epilogues(outputs: Sequence[Node]) -> None:
    """Change the graph in place. The last node that a window absorbs becomes that window, or a view of it."""
    nodes = in_order(outputs)
    users, absorbed = users_of(nodes), set[Node]()
    for window in nodes:
        if not isinstance(window.operator, Windowed) or window in absorbed:
            continue
        problem, axes = window.operator.problem, tuple(range(len(window.shape)))
        has_channels = not isinstance(problem, Pooling) or min(problem.axes) > 1
        epilogue: _Absorbed | ByteEpilogue
        if problem.dtype == FLOAT:
            epilogue = _Absorbed(window.shape, has_channels, window.inputs[-1] if problem.epilogue.bias else None)
        else:
            epilogue = ByteEpilogue.of(window)
        chain, result, last = [window], window, None
        while len(users[result]) == 1 and result not in outputs and (user := users[result][0]) not in absorbed:
            if isinstance(user.operator, Permute):
                axes = tuple([axes[axis] for axis in user.operator.axes])
            elif isinstance(user.operator, Elementwise) and epilogue.absorb(user, result, axes):
                last = len(chain), axes
            else:
                break
            chain.append(result := user)
        if last and (isinstance(epilogue, _Absorbed) or epilogue.is_worth_fusing):
            *earlier, end = chain[: last[0] + 1]
            fused = epilogue.fused(window)
            fused.origins = tuple(dict.fromkeys([origin for own in (*earlier, end) for origin in own.origins]))
            view = permute(fused, last[1])
            end.operator, end.inputs, end.origins = view.operator, view.inputs, fused.origins
            absorbed.update(earlier, [end])


def dequantise_in_each_loop(outputs: Sequence[Node]) -> None:
    """Change the graph in place. Reading bytes again is quicker than sharing their floats."""
    for node in in_order(outputs):
        if isinstance(node.operator, Elementwise | Reduce):
            found = {own: as_bytes(own) for own in node.inputs}
            fresh = {own: quantised.floats() for own, quantised in found.items() if quantised}
            for own, floats in fresh.items():
                floats.origins = own.origins
            node.inputs = tuple([fresh.get(own, own) for own in node.inputs])


def fuse_loops(nodes: Sequence[Node], users: Mapping[Node, list[Node]], outputs: Collection[Node]) -> dict[Node, Node]:
    """For each node that is computed inside another's loop and never stored, give the node that owns that loop."""
    owners: dict[Node, Node] = {}
    counts: dict[Node, int] = {}
    for node in reversed(nodes):
        if not isinstance(node.operator, Elementwise | Take) or node in outputs:
            continue
        # A node that is broadcast would be computed again for each copy.
        if all(isinstance(user.operator, Elementwise | Reduce) and _reads_once(user, node) for user in users[node]):
            owner, *others = {owners.get(user, user) for user in users[node]}
            if not others and counts.get(owner, 0) < _MOST_NODES_A_LOOP:
                owners[node], counts[owner] = owner, counts.get(owner, 0) + 1
    return owners


def _reads_once(user: Node, node: Node) -> bool:
    return isinstance(user.operator, Reduce) or user.shape == node.shape
