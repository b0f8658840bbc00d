"""A step whose tasks are *sequences*: each runs several small steps, one after another, on one thread.

What passes between the steps of a sequence lies in that thread's scratch, and so stays in its cache.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.codegen.parameters import RunTime
from sash.codegen.records import Records, table
from sash.codegen.schedule import Arguments, Kernel, link
from sash.codegen.sizes import power_of_two_below
from sash.jit.builder import Builder
from sash.jit.target import Target
from sash.jit.types import I64
from sash.jit.values import Index, as_value
from sash.runtime.arena import place_buffers
from sash.runtime.dispatch import Launch
from sash.runtime.steps import Buffer, Operand, Step

_FEWEST_OPERANDS = 8  # Their number is compiled in, so it is rounded up.


class _InnerStep(NamedTuple):
    function: Index
    arguments: Index
    tasks: Index


def sequence_step(sequences: Sequence[Sequence[Step]], private: Collection[Buffer], target: Target) -> Step:
    """Each private buffer belongs to one sequence. No step may have a fallback, and no sequence may read another's."""
    steps = [step for sequence in sequences for step in sequence]
    assert not any(step.fallback for step in steps)
    shared = {
        own.memory: own._replace(offset=0) for step in steps for own in step.operands if own.memory not in private
    }
    slots, count = {memory: slot for slot, memory in enumerate(shared, 1)}, 2 * power_of_two_below(len(shared))
    count = max(count, _FEWEST_OPERANDS)
    # The scratch starts with a table of operands like a program's, whose first entry is the scratch itself.
    records, starts, buffers_end = list[_InnerStep](), [0], 0
    for sequence in sequences:
        offsets, end = place_buffers(_lifetimes(sequence, private), 8 * (1 + count))
        for step in sequence:
            places = [
                (0, offsets[memory] + offset)
                if isinstance(memory, Buffer) and memory in private
                else (slots[memory], offset)
                for memory, _, offset in step.operands
            ]
            arguments = table([*(word for place in places for word in place), *step.sizes])
            records.append(_InnerStep(step.function, arguments, step.tasks))
        starts.append(len(records))
        buffers_end = max(buffers_end, end)
    operands: list[Operand] = [*shared.values()]
    operands += operands[:1] * (count - len(operands))
    kernel = _RunSequences(table(records), table(starts), RunTime(buffers_end))
    return Step(
        link(kernel, target, tuple([f"operand{number}" for number in range(count)])),
        operands,
        tasks=len(sequences),
        scratch_bytes=buffers_end + max(step.scratch_bytes for step in steps),
        cycles=sum(step.cycles for step in steps),
    )


def _lifetimes(steps: Sequence[Step], private: Collection[Buffer]) -> dict[Buffer, tuple[int, int]]:
    found: dict[Buffer, tuple[int, int]] = {}
    for number, step in enumerate(steps):
        for memory, _, _ in step.operands:
            if isinstance(memory, Buffer) and memory in private:
                found[memory] = found.get(memory, (number,))[0], number
    return found


@dataclass(frozen=True)
class _RunSequences(Kernel):
    steps: Index
    starts: Index  # For each task, this table has the number of its first step.
    buffers_end: Index  # The steps' own scratch starts so many bytes in.

    def emit(self, code: Builder, arguments: Arguments) -> None:
        operands, starts = arguments.scratch.of(I64), code.pointer(self.starts, I64)
        for slot, place in enumerate([arguments.scratch, *arguments.operands.values()]):
            (operands + slot).store(place.as_integer())
        scratch, zero = (arguments.scratch + self.buffers_end).as_integer(), as_value(code, 0)
        with code.loop((starts + arguments.begin).load(), (starts + arguments.end).load()) as number:
            function, words, tasks = (as_value(code, own) for own in Records(code, _InnerStep, self.steps)[number])
            Launch(function, words, operands.as_integer(), scratch, zero, zero, tasks, zero).call(code, 0, 0, tasks)
