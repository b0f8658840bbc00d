"""The Python half of the thread pool: how many threads there are, and when they sleep."""

import ctypes
import functools
import operator
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from sash.errors import SashError
from sash.jit.builder import Builder
from sash.jit.compiler import Library
from sash.jit.target import current_target
from sash.machine import usable_cpus
from sash.runtime import dispatch, entry, interpreter
from sash.runtime.memory import address, allocate_bytes

# Longer than Python takes between two calls in a row, and short enough not to starve another library's threads.
_SPIN_SECONDS = 150e-6

_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Use at most so many threads, the caller's included. Results do not depend on it."""
    global _chosen
    with suppress(TypeError):
        if 1 <= operator.index(n) <= dispatch.MOST_THREADS:
            _chosen = operator.index(n)
            return
    raise SashError(f"set_num_threads({n!r}): give a whole number from 1 to {dispatch.MOST_THREADS}.")


def get_num_threads() -> int:
    """The number last set, else SASH_NUM_THREADS, else OMP_NUM_THREADS, else the CPUs this process may use."""
    return _chosen or _default_threads()


@functools.cache
def _default_threads() -> int:
    if own := os.environ.get("SASH_NUM_THREADS", "").strip():
        if not (own.isdecimal() and 1 <= int(own) <= dispatch.MOST_THREADS):
            raise SashError(f"SASH_NUM_THREADS={own!r}: give a whole number from 1 to {dispatch.MOST_THREADS}.")
        return int(own)
    shared = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # one entry for each level of nesting
    return min(int(shared) if shared.isdecimal() and int(shared) else usable_cpus(), dispatch.MOST_THREADS)


def _runtime_source() -> str:
    code = Builder(current_target())
    for part in dispatch, interpreter, entry:
        part.emit(code)
    return code.source()


class ThreadPool:
    """Daemon threads that spin briefly in generated code, then come back to Python to sleep."""

    def __init__(self) -> None:
        self._library = Library("runtime", _runtime_source, current_target(), "work", "enter")
        word, (work, enter) = ctypes.c_void_p, self._library.addresses
        self._work = ctypes.CFUNCTYPE(ctypes.c_int64, word, word, word)(work)
        self._words = allocate_bytes(8 * dispatch.POOL_WORDS).view(np.int64)
        self._words[:] = 0
        self.run = entry.built_in(enter, self._words)
        self._address = address(self._words)
        self._spins = self._calibrate()
        self._alarms: dict[int, threading.Lock] = {}
        self._awake: set[int] = {0}
        # A worker may be spinning in this code while the interpreter shuts down, so it is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _calibrate(self) -> int:
        """A turn of the spin loop takes from 1 to 140 cycles, depending on the CPU."""
        turns, fastest = 2000, 1.0
        for _ in range(3):
            start = time.perf_counter()
            self._work(self._address, 0, turns)
            fastest = min(fastest, time.perf_counter() - start)
        return int(turns * _SPIN_SECONDS / fastest) + 1

    def wake(self, threads: int, available: int) -> None:
        """Have the first `threads` threads look for work; the caller is thread 0."""
        for thread in range(1, threads):
            if thread not in self._awake:  # only workers keep these books, so Ctrl-C cannot leave them wrong
                with suppress(RuntimeError):  # already rung, or no more threads can start
                    if alarm := self._alarms.get(thread):
                        alarm.release()
                    else:
                        threading.Thread(target=self._serve, args=(thread,), name="sash", daemon=True).start()

    def _serve(self, thread: int) -> None:
        alarm, share = threading.Lock(), dispatch.SHARES + thread * dispatch.SPACING
        alarm.acquire()
        if self._alarms.setdefault(thread, alarm) is not alarm:  # two callers each started one
            return
        while True:
            self._awake.add(thread)
            self._work(self._address, thread, self._spins)
            self._awake.discard(thread)
            if not self._words[share] & dispatch.CHUNKS_LEFT:  # else a step came while this thread waited for the GIL
                alarm.acquire()


class Borrowed(ThreadPool):
    """The threads of an OpenMP runtime that is already loaded, given its GOMP_parallel and omp_get_thread_num."""

    def __init__(self, parallel: int, thread_number: int) -> None:
        super().__init__()
        self._words[dispatch.PARALLEL], self._words[dispatch.THREAD_NUMBER] = parallel, thread_number

    def wake(self, threads: int, available: int) -> None:
        self._words[dispatch.TEAM] = available  # the whole team, or libgomp would end the threads left out


Team = tuple[ThreadPool, int]  # and how many threads it may use


class _Lent(threading.local):
    team: Callable[[], Team] | None = None


lent = _Lent()  # while `team` is set, this thread's programs run on that


@contextmanager
def at_most_threads(most: int | None) -> Iterator[None]:
    """Limit the calling thread's programs. None leaves them as they are."""
    before = lent.team
    if most:
        lent.team = lambda: (pool(), min(most, get_num_threads()))
    try:
        yield
    finally:
        lent.team = before


@functools.cache
def pool() -> ThreadPool:
    return ThreadPool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # the child has the pool's state but none of its threads
