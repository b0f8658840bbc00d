"""Running a model: its parts in turn, with a program for each size of input that the engine's parts meet."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, cast, get_args

from sash.errors import SashError
from sash.graph.lowering import Lowered, WeightStore, lower
from sash.graph.nodes import FLOAT, Input, Node, Unsupported, set_origin
from sash.graph.partition import ModelNode, Part, Runner, partition
from sash.graph.profile import Profile, ProfiledStep
from sash.jit.target import current_target
from sash.runtime.layout import Layout, Order
from sash.runtime.memory import Memory, Workspace
from sash.runtime.program import Program

MOST_SIZES = 64  # Each part keeps its programs for so many sizes of input.

PartFunction = Callable[..., Sequence[Any]]

Precision = Literal["float32", "bfloat16"]
_NO_BFLOAT16 = "It runs in float32, not in bfloat16, because this CPU has no dot product of bfloat16."


def checked_precision(precision: Any) -> Precision:
    if not isinstance(precision, str) or precision not in get_args(Precision):
        raise SashError(
            f"precision={precision!r}: pass 'float32' or 'bfloat16'. A quantised model runs in int8 by itself."
        )
    return cast(Precision, precision)


class FrontEnd(ABC):
    """What a network needs to know of a framework.

    While a part is built, each of the model's values is either a node or something known, such as a constant or a size.
    """

    nodes: Sequence[ModelNode]
    outputs: Sequence[str]
    constants: Mapping[str, Any]
    host: str

    @abstractmethod
    def function_of(self, part: Part) -> PartFunction:
        """A function from the inputs to the outputs of a part that is not the engine's."""

    @abstractmethod
    def describe(self, name: str, value: Any) -> Hashable:
        """All that a program depends on: the `Layout` of an array that it reads when it runs, or else the value."""

    @abstractmethod
    def translate(self, node: ModelNode, values: Mapping[str, Any]) -> Sequence[Any]:
        """Give a value for each of the node's outputs, or raise `Unsupported`."""

    @abstractmethod
    def order_of(self, name: str, rank: int) -> Order:
        """The order of axes in which the host expects an array."""

    @abstractmethod
    def allocator(self, layout: Layout) -> Callable[[], Any]:
        """A function that makes a new array."""

    @abstractmethod
    def memory_of(self, value: Any) -> Memory: ...

    @abstractmethod
    def copy_of(self, value: Any) -> Any:
        """A known value as a result, which the caller may change."""

    def fallback_for(self, node: ModelNode) -> Runner:
        return Runner.HOST


class _Built(NamedTuple):
    """An engine's part for one size of input."""

    program: Program
    lowered: Lowered
    arrays: list[int]  # These are the numbers of the part's inputs that the program reads.
    allocators: dict[str, Callable[[], Any]]
    known: dict[str, Any]


class _Turn:
    """A part's place in the order of running, with all that has been made to run it."""

    def __init__(self, part: Part, last_read: Sequence[str]) -> None:
        self.part, self.last_read = part, last_read
        self.function: PartFunction | None = None
        self.built: dict[Hashable, _Built | list[_Turn]] = {}  # Each size of input has a program, or a detour.
        self.detours: dict[tuple[str, ...], list[_Turn]] = {}  # They go by the outputs of the node that was refused.


class Network:
    """Many threads may run one network at once."""

    def __init__(self, front_end: FrontEnd, precision: Precision = "float32") -> None:
        self._precision = precision
        self._front_end, self._store, self._workspace = front_end, WeightStore(), Workspace()
        self._turns = self._cut(front_end.nodes, front_end.outputs)

    @property
    def parts(self) -> list[Part]:
        return [turn.part for turn in self._turns]

    def _cut(self, nodes: Sequence[ModelNode], outputs: Sequence[str], read_later: Iterable[str] = ()) -> list[_Turn]:
        turns, later = list[_Turn](), {*outputs, *read_later}
        for part in reversed(partition(nodes, outputs, self._front_end.constants)):
            turns.append(_Turn(part, [name for name in part.inputs if name not in later]))
            later.update(part.inputs)
        return turns[::-1]

    def run(
        self, inputs: Mapping[str, Any], allows_winograd: bool, steps: list[ProfiledStep] | None = None
    ) -> list[Any]:
        """Give the outputs. If there is a list of steps, each step is timed and added to it."""
        front_end, values, pending = self._front_end, dict(inputs), self._turns[::-1]
        while pending:
            turn = pending.pop()
            part = turn.part
            arguments = [values[name] for name in part.inputs]
            if part.runner != Runner.ENGINE:
                turn.function = turn.function or front_end.function_of(part)
                start = time.perf_counter()
                values.update(zip(part.outputs, turn.function(*arguments), strict=True))
                if steps is not None:
                    steps.append(self._outside_step(part, time.perf_counter() - start))
            elif isinstance(built := self._built(turn, arguments, allows_winograd), _Built):
                values |= self._run_program(built, arguments, steps)
            else:
                pending += built[::-1]
                continue
            for name in turn.last_read:
                del values[name]
        constants, copy_of = front_end.constants, front_end.copy_of
        return [values[name] if name in values else copy_of(constants[name]) for name in front_end.outputs]

    def profile(self, inputs: Mapping[str, Any], allows_winograd: bool, repeats: int = 5) -> Profile:
        """Each step has its least time among several runs."""
        self.run(inputs, allows_winograd)
        runs = [list[ProfiledStep]() for _ in range(repeats)]
        for steps in runs:
            self.run(inputs, allows_winograd, steps)
        least = tuple(min(same, key=lambda step: step.seconds) for same in zip(*runs, strict=False))
        return Profile(least, _NO_BFLOAT16 if self._precision == "bfloat16" and not self._in_bfloat16 else None)

    @property
    def _in_bfloat16(self) -> bool:
        return self._precision == "bfloat16" and current_target().multiplies_bfloat16

    def _run_program(self, built: _Built, inputs: Sequence[Any], steps: list[ProfiledStep] | None) -> dict[str, Any]:
        outputs = {name: allocate() for name, allocate in built.allocators.items()}
        operands = [*map(self._front_end.memory_of, [*map(inputs.__getitem__, built.arrays), *outputs.values()]), 0]
        if steps is None:
            built.program(*operands)
        else:
            seconds = built.program.timed(*operands)
            steps += [
                ProfiledStep("sash", operation, origins, shape, sum(seconds[own.start : own.stop]))
                for operation, origins, shape, own in built.lowered.stages
            ]
        return outputs | {name: self._front_end.copy_of(value) for name, value in built.known.items()}

    def _outside_step(self, part: Part, seconds: float) -> ProfiledStep:
        runner = self._front_end.host if part.runner == Runner.HOST else "sash"
        kinds = ", ".join(dict.fromkeys(node.kind for node in part.nodes))
        reasons = "; ".join(dict.fromkeys(f"{node.kind}: {node.reason}" for node in part.nodes if node.reason))
        return ProfiledStep(runner, kinds, tuple(node.name for node in part.nodes), None, seconds, reasons)

    def _built(self, turn: _Turn, inputs: Sequence[Any], allows_winograd: bool) -> _Built | list[_Turn]:
        described = tuple(map(self._front_end.describe, turn.part.inputs, inputs))
        key = described, allows_winograd
        if (built := turn.built.get(key)) is None:
            built = self._build(turn, inputs, described, allows_winograd)
            # Other threads may be reading the dictionary, so it is replaced and never changed.
            turn.built = dict([*turn.built.items(), (key, built)][-MOST_SIZES:])
        return built

    def _detour(self, turn: _Turn, refused: ModelNode, reason: str) -> list[_Turn]:
        """Cut one part around a node that the engine does not take at some size. Other sizes keep the whole part."""
        if refused.outputs not in turn.detours:
            part, outside = turn.part, refused._replace(runner=self._front_end.fallback_for(refused), reason=reason)
            nodes = [outside if node is refused else node for node in part.nodes]
            turn.detours[refused.outputs] = self._cut(nodes, part.outputs, set(part.inputs) - set(turn.last_read))
        return turn.detours[refused.outputs]

    def _build(
        self, turn: _Turn, inputs: Sequence[Any], described: Sequence[Hashable], allows_winograd: bool
    ) -> _Built | list[_Turn]:
        front_end, part = self._front_end, turn.part
        values, arrays = dict(front_end.constants), dict[int, Layout]()
        for number, (name, value, layout) in enumerate(zip(part.inputs, inputs, described, strict=True)):
            if isinstance(layout, Layout):
                values[name], arrays[number] = (
                    Node(Input(len(arrays), layout), (), layout.shape, dtype=layout.dtype),
                    layout,
                )
            else:
                values[name] = front_end.copy_of(value)  # The program may keep it, and the caller may change it.
        for node in part.nodes:
            try:
                results = front_end.translate(node, values)
            except Unsupported as error:
                return self._detour(turn, node, str(error))
            set_origin([own for own in results if isinstance(own, Node)], node.name)
            values.update(zip(node.outputs, results, strict=True))

        computed = {name: values[name] for name in part.outputs if isinstance(values[name], Node)}
        layouts = [
            Layout.dense(node.shape, node.dtype, front_end.order_of(name, len(node.shape)))
            for name, node in computed.items()
        ]
        target = current_target()
        lowered = lower(
            [*computed.values()],
            layouts,
            len(arrays),
            self._store,
            target,
            allows_winograd=allows_winograd,
            in_bfloat16=self._in_bfloat16,
        )
        zero = Layout((0,), FLOAT, (1,))
        program = Program([*arrays.values()], [*layouts, zero], lowered.steps, self._workspace)
        allocators = dict(zip(computed, map(front_end.allocator, layouts), strict=True))
        known = {name: front_end.copy_of(values[name]) for name in part.outputs if name not in computed}
        return _Built(program, lowered, [*arrays], allocators, known)
