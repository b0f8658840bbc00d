"""A compiled kernel with its sizes, ready to run on arrays."""

import time
from collections.abc import Sequence

import numpy as np

from sash.jit.compiler import Library
from sash.runtime import dispatch
from sash.runtime.memory import Memory, scratch
from sash.runtime.threads import Pool, get_num_threads, lent, pool

# Work is counted in bytes moved. Below this much for each thread, handing over costs more than it saves.
BYTES_A_CYCLE = 16
WORK_FOR_A_THREAD = 96 * 1024
_WORK_FOR_A_CHUNK = 128 * 1024
_PAGE = 4096

# Python sees Ctrl-C only between native calls, so a long job is cut into rounds. A wide window can make a job
# thousands of times as slow as its work says, so the first round is small, and the clock sizes the others.
_ROUND_SECONDS = 0.1
_WORK_FOR_A_FIRST_ROUND = 16 * 2**20
_MOST_GROWTH = 16  # the first tasks lie at an edge, and may be cheaper than the rest


def _scratch_pitch(size: int) -> int:
    """Whole pages, so that one thread's prefetcher stays out of the next one's scratch."""
    return -(-size // _PAGE) * _PAGE + _PAGE


class Job:
    def __init__(self, library: Library, sizes: Sequence[int], tasks: int, scratch_bytes: int, work: int) -> None:
        self._kept = library, sizes  # the code, and any tables that the sizes point to
        self._useful_threads = max(1, min(tasks, work // WORK_FOR_A_THREAD))
        self._tasks, self._tasks_of_a_round = tasks, tasks * _WORK_FOR_A_FIRST_ROUND / max(work, 1)
        self._scratch_bytes = scratch_bytes and _scratch_pitch(scratch_bytes)
        chunks_each = min(max(work // _WORK_FOR_A_CHUNK // 2, 2), 16)
        self._words = np.array([library.addresses[0], 0, tasks, chunks_each, self._scratch_bytes, *sizes], np.int64)

    def __call__(self, *arrays: Memory) -> int:
        """Run every task, and return the kernel's status."""
        if self._useful_threads == 1:
            workers, threads = pool(), 1
        else:
            workers, available = lent.team() if lent.team else (pool(), get_num_threads())
            threads = min(self._useful_threads, available, dispatch.MOST_THREADS)
            if self._tasks_of_a_round < self._tasks:
                return self._run_in_rounds(workers, threads, available, arrays)
            workers.wake(threads, available)
        memory = self._scratch_bytes and scratch(self._scratch_bytes * threads)
        return workers.run(self._words, threads, memory, *arrays)

    def _run_in_rounds(self, workers: Pool, threads: int, available: int, arrays: Sequence[Memory]) -> int:
        """Between two rounds no thread is in the kernel, so an exception may come there and free the arrays."""
        words, memory = self._words.copy(), scratch(self._scratch_bytes * threads)
        done, wanted, start = 0, self._tasks_of_a_round, time.perf_counter()
        while done < self._tasks:
            tasks = min((int(wanted) // threads + 1) * threads, self._tasks - done)
            words[dispatch.FIRST_TASK], words[dispatch.TASKS] = done, tasks
            workers.wake(threads, available)
            before = time.perf_counter()
            if status := workers.run(words, threads, memory, *arrays):
                return status
            done += tasks
            wanted = tasks * _ROUND_SECONDS / max(time.perf_counter() - before, _ROUND_SECONDS / _MOST_GROWTH)
        self._tasks_of_a_round = done * _ROUND_SECONDS / (time.perf_counter() - start)  # a short job is one from now on
        return 0
