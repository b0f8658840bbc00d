"""A compiled kernel with its sizes, ready to run on arrays."""

from collections.abc import Sequence

import numpy as np

from sash.jit.compiler import Library
from sash.runtime import dispatch
from sash.runtime.memory import Memory, address, scratch
from sash.runtime.threads import get_num_threads, lent, pool

# Work is counted in bytes moved. Below this much for each thread, handing over costs more than it saves.
BYTES_A_CYCLE = 16
WORK_FOR_A_THREAD = 96 * 1024
_WORK_FOR_A_CHUNK = 128 * 1024
_PAGE = 4096


class Job:
    def __init__(self, library: Library, sizes: Sequence[int], tasks: int, scratch_bytes: int, work: int) -> None:
        self._kept = library, sizes  # the code, and any tables that the sizes point to
        self._useful_threads = max(1, min(tasks, work // WORK_FOR_A_THREAD))
        # Whole pages, so that one thread's prefetcher stays out of the next one's scratch.
        self._scratch_bytes = -(-scratch_bytes // _PAGE) * _PAGE + _PAGE
        chunks_each = min(max(work // _WORK_FOR_A_CHUNK // 2, 2), 16)
        self._words = np.array([library.addresses[0], tasks, chunks_each, self._scratch_bytes, *sizes], np.int64)
        self._address = address(self._words)

    def __call__(self, *arrays: Memory) -> int:
        """Run every task, and return the kernel's status."""
        if self._useful_threads == 1:
            workers, threads = pool(), 1
        else:
            workers, available = lent.team() if lent.team else (pool(), get_num_threads())
            threads = min(self._useful_threads, available, dispatch.MOST_THREADS)
            workers.wake(threads, available)
        memory = scratch(self._scratch_bytes * threads)
        status: int = workers.run(
            workers.address, self._address, threads, memory[1], *map(address, arrays), *_UNUSED[len(arrays) :]
        )
        return status


_UNUSED = (0,) * dispatch.ARRAYS
