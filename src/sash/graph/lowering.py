"""From a graph to one program."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from sash.convolution import bands
from sash.convolution import planning as convolution_planning
from sash.copying.reorder import reorder_steps
from sash.geometry.axes import Axis
from sash.graph.fusion import dequantise_in_each_loop, fuse_epilogues, fuse_loops
from sash.graph.loops import Expression, Instruction, LoopInput, map_steps, reduce_steps
from sash.graph.nodes import (
    BFLOAT16,
    FLOAT,
    VIEWS,
    Concatenate,
    Constant,
    Elementwise,
    Input,
    Lookup,
    Node,
    Permute,
    Reduce,
    Take,
    Windowed,
    in_order,
    users_of,
)
from sash.graph.placement import Placement, sections
from sash.graph.views import fastest_axis, is_same_place, view_of
from sash.jit.target import Target
from sash.pooling import planning as pooling_planning
from sash.problems import Array, Convolution, Pooling
from sash.programs.convolution import PackedWeights
from sash.runtime.layout import Layout, Order, order_of
from sash.runtime.memory import address
from sash.runtime.steps import Buffer, Operand, Step


class WeightStore:
    """The packed weights of one network, shared by all its sizes. A copy lives while some program reads it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._packed = WeakValueDictionary[tuple[int, Layout], PackedWeights]()

    def of(self, weights: Array) -> PackedWeights:
        layout = Layout.of(weights)
        with self._lock:
            return self._packed.setdefault((address(weights), layout), PackedWeights(weights, layout))


class Stage(NamedTuple):
    """The consecutive steps of a program that compute one node."""

    operation: str
    origins: tuple[str, ...]
    shape: tuple[int, ...]
    steps: range


class Lowered(NamedTuple):
    """The steps of a program that is called with the inputs, the outputs, and a 0 to which constants add addresses."""

    steps: list[Step]
    stages: list[Stage]
    constants: list[object]  # The steps point into these.


def lower(
    results: Sequence[Node],
    layouts: Sequence[Layout],
    inputs: int,
    store: WeightStore,
    target: Target,
    *,
    allows_winograd: bool,
    in_bfloat16: bool = False,
) -> Lowered:
    """Compute the results into outputs with these layouts. The graph is changed on the way."""
    fuse_epilogues(results)
    dequantise_in_each_loop(results)
    outputs = [Operand(inputs + number, layout) for number, layout in enumerate(layouts)]
    return _Lowering(results, outputs, inputs + len(outputs), store, target, allows_winograd, in_bfloat16).lowered


class _Lowering:
    def __init__(
        self,
        results: Sequence[Node],
        outputs: Sequence[Operand],
        zero: int,
        store: WeightStore,
        target: Target,
        allows_winograd: bool,
        in_bfloat16: bool,
    ) -> None:
        self._in_bfloat16 = in_bfloat16
        self._zero, self._store, self._target, self._allows_winograd = zero, store, target, allows_winograd
        self.lowered = Lowered([], [], [])
        self._steps = self.lowered.steps
        self._operands: dict[Node, Operand] = {}
        nodes = in_order(results)
        self._placement = Placement(nodes, dict(zip(results, outputs, strict=True)))
        self._users, self._results = users_of(nodes), results
        owners = fuse_loops(nodes, self._users, results)
        # Each of these convolutions is all that reads the one before it. They get their steps once the last is known.
        self._pending: dict[Node, bands.PlannedLayer] = {}
        self._members: dict[Node, list[Node]] = {}
        for node in nodes:
            if 0 in node.shape:
                continue
            if node in owners:
                self._members.setdefault(owners[node], []).append(node)
                continue
            if not isinstance(node.operator, Input | Constant | Permute) and not self._continues_pending(node):
                self._finish_pending()
            first = len(self._steps)
            self._operands[node] = self._compute(node)
            self._note(self._operation(node), [*self._members.get(node, ()), node], first)
        self._finish_pending()
        for node, output in zip(results, outputs, strict=True):
            if 0 not in node.shape:
                first = len(self._steps)
                self._copy(self._operands[node], output)
                self._note("copy", [node], first)

    def _continues_pending(self, node: Node) -> bool:
        """Whether it reads the last pending result as that lies. Its own copies may then go before those steps."""
        if not isinstance(node.operator, Windowed) or not isinstance(node.operator.problem, Convolution):
            return False
        if not self._pending:
            return False
        last, source = next(reversed(self._pending)), node.inputs[0]
        if self._operands[source] != self._operands[last]:
            return False
        while len(self._users[source]) == 1 and source not in self._results:
            if source is last or not isinstance(source.operator, Permute):
                return source is last
            source = source.inputs[0]
        return False

    def _finish_pending(self) -> None:
        nodes, layers = [*self._pending], [*self._pending.values()]
        self._pending.clear()
        for joined, steps in bands.joined(layers, self._target):
            first, own = len(self._steps), nodes[joined.start : joined.stop]
            self._steps += steps
            self._note(", then ".join(map(self._operation, own)), own, first)

    def _note(self, operation: str, nodes: Sequence[Node], first_step: int) -> None:
        if steps := range(first_step, len(self._steps)):
            origins = tuple(dict.fromkeys([origin for node in nodes for origin in node.origins]))
            self.lowered.stages.append(Stage(operation, origins, nodes[-1].shape, steps))

    def _operation(self, node: Node) -> str:
        if isinstance(node.operator, Windowed):
            problem = node.operator.problem
            activation = problem.epilogue.activation
            kind = "pooling" if isinstance(problem, Pooling) else "convolution"
            if problem.dtype != FLOAT or (self._in_bfloat16 and kind == "convolution"):
                kind += " in bfloat16" if problem.dtype == FLOAT else " of bytes"
            operands = [name for name in problem.epilogue.operands if name not in ("slopes", "quantisation")]
            last = [activation.name] if activation else []
            return " + ".join([kind, *operands, *last, *["quantise"] * bool(problem.epilogue.quantises)])
        words: list[str] = []
        for own in *self._members.get(node, ()), node:
            if isinstance(own.operator, Elementwise | Reduce):
                function = own.operator.function
                words.append("table" if isinstance(function, Lookup) else getattr(function, "name", str(function)))
            elif isinstance(own.operator, Take):
                words.append("gather")
        return " + ".join(dict.fromkeys(words)) or "copy"

    def _compute(self, node: Node) -> Operand:
        operator = node.operator
        if isinstance(operator, Input):
            return Operand(operator.number, operator.layout)
        if isinstance(operator, Constant):
            return self._constant(operator.array)
        if isinstance(operator, VIEWS):
            source = self._operands[node.inputs[0]]
            view = view_of(node, source) or view_of(node, self._copied(source, tuple(range(len(source.layout.shape)))))
            assert view
            return view
        if isinstance(operator, Concatenate):
            parts = [self._operands[own] for own in node.inputs]
            largest = max(parts, key=_stored_elements).layout
            whole = self._placement.destination(node, largest.order, largest.dtype)
            for part, section in zip(parts, sections(node, whole), strict=True):
                self._copy(part, section)
            return whole
        if isinstance(operator, Windowed):
            return self._windows(node, operator.problem)
        return self._loop(node)

    def _constant(self, array: Array) -> Operand:
        self.lowered.constants.append(array)
        return Operand(self._zero, Layout.of(array), address(array))

    def _copy(self, source: Operand, destination: Operand) -> None:
        if is_same_place(source, destination):
            return
        source_axis, destination_axis = fastest_axis(source.layout), fastest_axis(destination.layout)
        if None not in (source_axis, destination_axis) and source_axis != destination_axis:
            self._steps += reorder_steps({"source": source, "destination": destination}, self._target)
        else:
            self._steps += map_steps((), [LoopInput(source)], destination, self._target)

    def _copied(self, source: Operand, order: Order) -> Operand:
        copy = Operand.temporary(Layout.dense(source.layout.shape, source.layout.dtype, order))
        self._copy(source, copy)
        return copy

    # Elementwise chains and reductions.

    def _expression(self, node: Node) -> tuple[Expression, list[LoopInput]]:
        members = [*self._members.get(node, ()), node]
        computed = [own for own in members if isinstance(own.operator, Elementwise)]
        read = [own for user in members if not isinstance(user.operator, Take) for own in user.inputs] or [node]
        leaves = [own for own in dict.fromkeys(read) if own not in computed]
        numbers = {own: number for number, own in enumerate([*leaves, *computed])}
        expression = [
            Instruction.of(own.function, tuple([numbers[argument] for argument in own.inputs]), own.dtype)
            for own in computed
            if own.function
        ]
        inputs = [
            LoopInput(self._operands[own.inputs[0]], own.operator.indices)
            if own in members and isinstance(own.operator, Take)
            else LoopInput(self._operands[own])
            for own in leaves
        ]
        return tuple(expression), inputs

    def _loop(self, node: Node) -> Operand:
        expression, inputs = self._expression(node)
        # Of inputs that are equally large, one from a layer is followed, because it has its channels last.
        main = max(inputs, key=lambda own: (_stored_elements(own.operand), isinstance(own.operand.memory, Buffer)))
        order, axis = main.operand.layout.order, fastest_axis(main.operand.layout)
        for number, (operand, indices) in enumerate(inputs):
            if axis is not None and _would_be_transposed(operand.layout, axis):
                inputs[number] = LoopInput(self._copied(operand, order), indices)
        if isinstance(node.operator, Reduce):
            function, shape = node.operator.function, node.inputs[0].shape
            steps, result = reduce_steps(function, expression, inputs, shape, order, node.shape, self._target)
            self._steps += steps
            return result
        stays_narrow = node.dtype == FLOAT and any(own.operand.layout.dtype == BFLOAT16 for own in inputs)
        destination = self._placement.destination(node, order, dtype := BFLOAT16 if stays_narrow else node.dtype)
        own_axis = fastest_axis(destination.layout)
        if own_axis is None or _would_be_transposed(main.operand.layout, own_axis):
            destination = Operand.temporary(Layout.dense(node.shape, dtype, order))
        self._steps += map_steps(expression, inputs, destination, self._target)
        return destination

    # Windows.

    def _windows(self, node: Node, problem: Convolution | Pooling) -> Operand:
        names = "source", *(["weights"] if isinstance(problem, Convolution) else []), *problem.epilogue.operands
        names += ("zero_point",) * (isinstance(problem, Convolution) and problem.types.has_zero_point)
        inputs = dict(zip(names, node.inputs, strict=True))
        operands = {name: self._operands[own] for name, own in inputs.items()}
        for name in problem.epilogue.channel_operands:
            if (array := inputs[name].array) is not None:
                operands[name] = self._constant(np.ascontiguousarray(array))
            elif operands[name].layout.pitches != (1,):
                operands[name] = self._copied(operands[name], (0,))

        rank = len(node.shape)
        last, first = order_of(rank, channels_last=True), order_of(rank, channels_last=False)
        source_order = next((own for own in (last, first) if _follows(operands["source"].layout, own)), None)
        if source_order is None:
            operands["source"], source_order = self._copied(operands["source"], last), last
        order = source_order if isinstance(problem, Pooling) else last
        source_dtype = operands["source"].layout.dtype
        is_narrow = source_dtype == BFLOAT16 if isinstance(problem, Pooling) else self._in_bfloat16
        dtype = BFLOAT16 if is_narrow and problem.dtype == FLOAT else node.dtype
        destination = self._placement.destination(node, order, dtype)
        if isinstance(problem, Convolution) and rank > 2 and not _follows(destination.layout, order):
            order = first
        if not _follows(destination.layout, order):
            destination = Operand.temporary(Layout.dense(node.shape, dtype, order))
        if problem.epilogue.residual and not _follows(operands["residual"].layout, order):
            operands["residual"] = self._copied(operands["residual"], order)
        operands["destination"] = destination

        if isinstance(problem, Pooling):
            problem = replace(problem, dtype=source_dtype, result_dtype=destination.layout.dtype)
            self._steps += pooling_planning.plan(problem, operands, self._target, pooling_planning.Options(order))
        else:
            types = problem.types._replace(source=source_dtype, destination=destination.layout.dtype)
            types = types._replace(weights=operands["weights"].layout.dtype, rounds_to_bfloat16=dtype == BFLOAT16)
            self._pending[node] = self._convolve(replace(problem, types=types), operands, inputs["weights"].array)
        return destination

    def _convolve(
        self, problem: Convolution, operands: dict[str, Operand], weights: Array | None
    ) -> bands.PlannedLayer:
        if not problem.windows:  # The rows of a matrix are the cells of one signal.
            problem = replace(problem, batch=1, windows=(Axis(problem.batch, 1),))
            for name in {"source", "residual", "destination"} & operands.keys():
                (rows, channels), dtype, (row_pitch, channel_pitch) = operands[name].layout
                layout = Layout((1, channels, rows), dtype, (rows * row_pitch, channel_pitch, row_pitch))
                operands[name] = operands[name].viewed(layout)
            shape, dtype, pitches = operands["weights"].layout
            operands["weights"] = operands["weights"].viewed(Layout((*shape, 1), dtype, (*pitches, 1)))
            weights = None if weights is None else weights[..., np.newaxis]
        # The packed weights can be made only once a strategy is chosen, so this stands in for them until then.
        stand_in = Operand(self._zero, Layout((0,), FLOAT, (1,)))
        is_kept = weights is not None
        options = convolution_planning.Options(self._allows_winograd, is_kept, counts_packing=not is_kept)
        planned = convolution_planning.plan(problem, {**operands, "packed": stand_in}, self._target, options)
        if weights is None or not planned.packing:  # With no kept copy for its bands to share, a layer is not cut.
            return bands.PlannedLayer(problem, operands, planned._replace(packing=None))
        self.lowered.constants.append(copies := self._store.of(weights))
        packed = self._constant(copies.packed(planned.packing))
        steps = [own._replace(operands=[packed if o is stand_in else o for o in own.operands]) for own in planned.steps]
        return bands.PlannedLayer(problem, {**operands, "packed": packed}, planned._replace(steps=steps))


def _stored_elements(operand: Operand) -> int:
    return prod([size for size, pitch in zip(operand.layout.shape, operand.layout.pitches, strict=True) if pitch])


def _would_be_transposed(layout: Layout, axis: int) -> bool:
    """Whether vectors along this axis would have to be gathered, although another axis is contiguous."""
    return layout.shape[axis] > 1 and layout.pitches[axis] > 1 and fastest_axis(layout) is not None


def _follows(layout: Layout, order: Order) -> bool:
    """Whether the axes lie in this order without overlapping, and the last of them is contiguous."""
    spanned = 1
    for axis in reversed(order):
        size, pitch = layout.shape[axis], layout.pitches[axis]
        if size > 1:
            if pitch < spanned or (spanned == 1 and pitch > 1):
                return False
            spanned = size * pitch
    return True
