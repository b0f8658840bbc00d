"""Cutting a model into parts that sash and its host run in turn."""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

TOO_LIGHT = "too little work lies beside it"


class Runner(IntEnum):
    ENGINE = 0  # The nodes become one program.
    HOST = 1
    OPERATION = 2  # This is a window that the engine does not take, but that sash must still run, on its own.


class ModelNode(NamedTuple):
    """A node of the user's model, as far as it is the same in every framework."""

    name: str
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    native: Any  # This is the framework's own node.
    runner: Runner = Runner.ENGINE
    reason: str = ""  # This says why the engine does not run it.
    is_heavy: bool = False  # A part pays for the way in and out of it only if it has such a node.
    is_repeated: bool = False  # Each part that reads it runs it again, so that a layer sees the bytes before it.


class Part(NamedTuple):
    runner: Runner
    nodes: list[ModelNode]
    inputs: list[str]  # Constants are not listed.
    outputs: list[str]


def partition(nodes: Sequence[ModelNode], outputs: Collection[str], constants: Collection[str]) -> list[Part]:
    """The nodes come after those that they read. Each goes into the earliest part that can take it."""
    nodes, repeated = _without_repeated(_needed(nodes, outputs), outputs)
    turns = _turns(nodes)
    while any(node.runner == Runner.HOST for node in nodes) and (light := _too_light(nodes, turns)):
        for number in light:
            nodes[number] = nodes[number]._replace(runner=Runner.HOST, reason=TOO_LIGHT)
        turns = _turns(nodes)

    groups: dict[int, list[ModelNode]] = {}
    for node, turn in zip(nodes, turns, strict=True):
        groups.setdefault(turn, []).append(node)
    parts, wanted = list[Part](), set(outputs)
    for _, own in sorted(groups.items(), reverse=True):
        runner, group = own[0].runner, _with_repeated(own, repeated)
        made = dict.fromkeys(name for node in group for name in node.outputs)
        read = dict.fromkeys(name for node in group for name in node.inputs)
        inputs = [name for name in read if name not in made and name not in constants]
        parts.append(Part(runner, group, inputs, [name for name in made if name in wanted]))
        wanted.update(inputs)
    return parts[::-1]


def _needed(nodes: Sequence[ModelNode], outputs: Collection[str]) -> list[ModelNode]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.inputs)
    return kept[::-1]


def _without_repeated(
    nodes: Sequence[ModelNode], outputs: Collection[str]
) -> tuple[list[ModelNode], dict[str, ModelNode]]:
    """Take the repeated nodes out, by their results. Their readers also read their inputs, and so come after those."""
    others, repeated = [], dict[str, ModelNode]()
    for node in nodes:
        if behind := [name for own in node.inputs if own in repeated for name in repeated[own].inputs]:
            node = node._replace(inputs=tuple(dict.fromkeys([*node.inputs, *behind])))
        if node.is_repeated and node.runner == Runner.ENGINE and node.outputs[0] not in outputs:
            repeated[node.outputs[0]] = node
        else:
            others.append(node)
    return others, repeated


def _with_repeated(nodes: Sequence[ModelNode], repeated: Mapping[str, ModelNode]) -> list[ModelNode]:
    found, waiting, places = list[ModelNode](), dict(repeated), {name: n for n, name in enumerate(repeated)}
    for node in nodes:
        found += *map(waiting.pop, sorted(waiting.keys() & set(node.inputs), key=places.__getitem__)), node
    return found


def _turns(nodes: Sequence[ModelNode]) -> list[int]:
    """The runners take turns in their order. A node runs in the first of its runner's turns when its inputs exist."""
    turns, made = [], dict[str, int]()
    for node in nodes:
        earliest = max([made.get(name, 0) for name in node.inputs], default=0)
        turns.append(earliest + (node.runner - earliest) % len(Runner))
        made.update(dict.fromkeys(node.outputs, turns[-1]))
    return turns


def _too_light(nodes: Sequence[ModelNode], turns: Sequence[int]) -> list[int]:
    """The engine's nodes that no path within their own turn joins to a heavy one."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.outputs}
    neighbours: dict[int, list[int]] = {own: [] for own, node in enumerate(nodes) if node.runner == Runner.ENGINE}
    for number in neighbours:
        for maker in map(makers.get, nodes[number].inputs):
            if maker is not None and turns[maker] == turns[number]:
                neighbours[number].append(maker)
                neighbours[maker].append(number)
    pending = [number for number in neighbours if nodes[number].is_heavy]
    while pending:
        pending += neighbours.pop(pending.pop(), [])
    return [*neighbours]
