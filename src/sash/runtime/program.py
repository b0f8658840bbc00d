"""A program: steps laid out as words that one native call runs."""

import time
from collections.abc import Mapping, Sequence
from mmap import PAGESIZE

import numpy as np

from sash.errors import SashError
from sash.runtime.arena import place_buffers
from sash.runtime.dispatch import MOST_THREADS
from sash.runtime.interpreter import END, TASK_BITS, UNLIMITED, UNLOADED, StepRecord
from sash.runtime.layout import Layout
from sash.runtime.memory import SHARED_WORKSPACE, Memory, Workspace
from sash.runtime.steps import Buffer, Step
from sash.runtime.threads import ThreadPool, get_num_threads, lent, pool

# With less than this for each thread, handing over costs more than it saves.
_CYCLES_FOR_A_THREAD = 6 * 1024
_CYCLES_FOR_A_CHUNK = 8 * 1024
_LARGEST_SCRATCH = 2**36  # This is for each thread. Ordinary calls take 2**18.

# Python sees Ctrl-C only between native calls, so a long program is cut into rounds. A wide window can make a step
# thousands of times as slow as its estimate, so the first round is small, and the clock sizes the others.
_ROUND_SECONDS = 0.1
_CYCLES_OF_A_FIRST_ROUND = 2**20
_MOST_GROWTH = 16  # The first tasks lie at an edge, and may be cheaper than the rest.


class Program:
    """Call it with the memory of each input and then of each output, which must have the stated layouts.

    A step's operand with the number n is the call's argument n. Many threads may run one program at once.
    """

    __slots__ = ("_cycles_of_a_round", "_encoding", "_workspace", "inputs", "outputs", "steps")

    def __init__(
        self,
        inputs: Sequence[Layout],
        outputs: Sequence[Layout],
        steps: Sequence[Step],
        workspace: Workspace = SHARED_WORKSPACE,
    ) -> None:
        self.inputs, self.outputs, self.steps, self._workspace = inputs, outputs, steps, workspace
        self._encoding = _Encoding(steps, {}, len(inputs) + len(outputs))
        self._cycles_of_a_round: float = _CYCLES_OF_A_FIRST_ROUND

    @property
    def wants_threads(self) -> bool:
        return self._encoding.useful_threads > 1

    @property
    def arena_bytes(self) -> int:
        return self._encoding.arena_bytes

    def __call__(self, *operands: Memory) -> None:
        # A small call spends most of its time in Python, so this is kept to few steps.
        while self.steps:
            encoding, threads = self._encoding, 1
            if encoding.useful_threads > 1:
                workers, available = lent.team() if lent.team else (pool(), get_num_threads())
                threads = min(encoding.useful_threads, available)
                workers.wake(threads, available)
            else:
                workers, available = pool(), 1
            if encoding.cycles > self._cycles_of_a_round:
                outcome = self._run_in_rounds(encoding, workers, threads, available, operands)
            else:
                arena, scratch = self._workspace.memories(encoding.arena_bytes, encoding.scratch_pitch * threads)
                outcome = workers.run(encoding.words, threads, 0, 0, scratch, arena, *operands)
            if not outcome:
                return
            # The run starts again, which is why no step may accumulate before one that has a fallback.
            self._load_fallback(encoding, -1 - outcome)

    def timed(self, *operands: Memory) -> list[float]:
        """Run the program one step at a time, and give each step's seconds. A fallback counts with its step."""
        self(*operands)  # This loads the fallbacks that the data needs.
        encoding, seconds = self._encoding, [0.0] * len(self.steps)
        workers, available = lent.team() if lent.team else (pool(), get_num_threads())
        threads, position = min(encoding.useful_threads, available), 0
        with self._workspace.reserved(encoding.arena_bytes, encoding.scratch_pitch * threads) as (arena, scratch):
            while self.steps:
                number, record = encoding.records[position >> TASK_BITS]
                workers.wake(threads, available)
                budget, start = record.tasks * record.cycles_a_task, time.perf_counter()
                position = workers.run(encoding.words, threads, position, budget, scratch, arena, *operands)
                seconds[number] += time.perf_counter() - start
                if position <= 0:
                    break
        return seconds

    def _load_fallback(self, encoding: "_Encoding", number: int) -> None:
        fallback = self.steps[number].fallback
        assert fallback is not None
        fallbacks = {**encoding.fallbacks, number: fallback()}
        self._encoding = _Encoding(self.steps, fallbacks, len(self.inputs) + len(self.outputs))

    def _run_in_rounds(
        self, encoding: "_Encoding", workers: ThreadPool, threads: int, available: int, operands: Sequence[Memory]
    ) -> int:
        """Between two rounds no thread is in a kernel, so an exception may come there and free the arrays."""
        position, budget, start = 0, self._cycles_of_a_round, time.perf_counter()
        with self._workspace.reserved(encoding.arena_bytes, encoding.scratch_pitch * threads) as (arena, scratch):
            while True:
                before = time.perf_counter()
                position = workers.run(encoding.words, threads, position, int(budget) + 1, scratch, arena, *operands)
                if position <= 0:
                    break
                budget *= _ROUND_SECONDS / max(time.perf_counter() - before, _ROUND_SECONDS / _MOST_GROWTH)
                budget = min(budget, UNLIMITED)
                workers.wake(threads, available)
        if not position:  # A program that proved short is one round from now on.
            self._cycles_of_a_round = encoding.cycles * _ROUND_SECONDS / (time.perf_counter() - start)
        return position


class _Encoding:
    """The words of a program's steps, and of those of their fallbacks that have been needed."""

    __slots__ = ("arena_bytes", "cycles", "fallbacks", "records", "scratch_pitch", "useful_threads", "words")

    def __init__(self, steps: Sequence[Step], fallbacks: Mapping[int, Sequence[Step]], operands: int) -> None:
        self.fallbacks = fallbacks
        listed, successors, detours = [*enumerate(steps)], [*range(1, len(steps)), END], {}
        for number, others in fallbacks.items():
            detours[number] = len(listed)
            successors += [*range(len(listed) + 1, len(listed) + len(others)), successors[number]]
            listed += [(number, other) for other in others]

        lifetimes: dict[Buffer, tuple[int, int]] = {}
        for number, step in listed:
            for memory, _, _ in step.operands:
                if type(memory) is Buffer:
                    first, last = lifetimes.get(memory, (number, number))
                    lifetimes[memory] = min(first, number), max(last, number)
        # The operand table lies at the arena's start. Its first entry is the arena, and the arguments follow.
        table_bytes = 8 * (1 + operands)
        offsets, self.arena_bytes = place_buffers(lifetimes, table_bytes) if lifetimes else ({}, table_bytes)

        self.cycles, self.scratch_pitch, self.useful_threads = 0, 0, 1
        self.records: list[tuple[int, StepRecord[int]]] = []  # Each comes with the number of the step that it serves.
        words: list[int] = []
        arguments: list[int] = []
        for place, (number, step) in enumerate(listed):
            start = len(listed) * len(StepRecord._fields) + len(arguments)
            record = self._record(step, start, successors[place], detours.get(place, UNLOADED))
            self.records.append((number, record))
            words += record
            for memory, _, offset in step.operands:
                arguments += (1 + memory, offset) if isinstance(memory, int) else (0, offsets[memory] + offset)
            arguments += step.sizes
        self.words = np.array(words + arguments, np.int64)

    def _record(self, step: Step, arguments: int, successor: int, fallback: int) -> StepRecord[int]:
        if step.scratch_bytes > _LARGEST_SCRATCH:
            raise SashError(
                f"these windows need {step.scratch_bytes} bytes of scratch, past the limit of 2**36. Shrink their span."
            )
        cycles = int(min(step.cycles, UNLIMITED // 16))
        threads = max(1, min(step.tasks, cycles // _CYCLES_FOR_A_THREAD, MOST_THREADS))
        chunks_each = min(max(cycles // _CYCLES_FOR_A_CHUNK // 2, 2), 16)
        scratch_pitch = step.scratch_bytes and _scratch_pitch(step.scratch_bytes)
        self.cycles += cycles
        self.scratch_pitch = max(self.scratch_pitch, scratch_pitch)
        self.useful_threads = max(self.useful_threads, threads)
        cycles_a_task = cycles // step.tasks + 1
        return StepRecord(
            step.function,
            arguments,
            step.tasks,
            cycles_a_task,
            threads,
            chunks_each,
            scratch_pitch,
            successor,
            fallback,
        )


def _scratch_pitch(size: int) -> int:
    """Whole pages, so that one thread's prefetcher stays out of the next one's scratch."""
    return -(-size // PAGESIZE) * PAGESIZE + PAGESIZE
