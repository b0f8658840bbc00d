"""Addresses, aligned arrays and scratch."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.machine import memory_left
from sash.problems import Array, DType

CACHE_LINE = 64
_TOO_SMALL_TO_ALIGN = 2048
_SURELY_FITS = 128 * 2**20  # asking reads a dozen files, which is too slow for smaller arrays

# In NumPy's ABI the data pointer follows the object's header. Reading it there is ten times as fast as `.ctypes`.
DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address
_BYTE = np.dtype(np.uint8)


Memory = Array | int  # an array, or the address of memory that the caller keeps alive


def address(memory: Memory) -> int:
    return memory if type(memory) is int else _word_at(id(memory) + DATA_OFFSET).value


def allocate(shape: Shape, dtype: DType, strides: Shape | None, size: int, margin: int = 0) -> Array:
    """An uninitialised array of `size` bytes. Unless it is tiny, it starts a cache line."""
    if 0 < size < _TOO_SMALL_TO_ALIGN and not margin:
        return np.ndarray(shape, dtype, None, 0, strides)
    try:
        if size > _SURELY_FITS and size > memory_left():  # Linux might grant it, and then kill the process
            raise MemoryError
        raw = np.empty(size + 2 * margin + CACHE_LINE, _BYTE)
    except (MemoryError, ValueError):
        raise SashError(
            f"an array of {shape} {dtype} takes {size / 2**30:,.1f} GiB, more memory than this process can get. "
            "Work on a part at a time or on a Dask array, or pass a memory-mapped array as out=."
        ) from None
    return np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE + margin, strides)


def allocate_bytes(size: int) -> Array:
    return allocate((size,), _BYTE, None, size)


class Workspace(threading.local):
    """The arena and the scratch that each thread keeps between its calls, unless they pass a limit in bytes."""

    _arena = _scratch = np.empty(0, _BYTE)

    def __init__(self, most_kept: float = inf) -> None:
        self._most_kept = most_kept

    def memories(self, arena_bytes: int, scratch_bytes: int) -> tuple[Array, Array]:
        """An arena and scratch for the calling thread's next native call, as the last one left them."""
        arena, scratch = self._arena, self._scratch
        if len(arena) < arena_bytes:
            arena = allocate_bytes(arena_bytes)
            if arena_bytes <= self._most_kept:
                self._arena = arena
        if len(scratch) < scratch_bytes:
            scratch = allocate_bytes(scratch_bytes)
            if scratch_bytes <= self._most_kept:
                self._scratch = scratch
        return arena, scratch

    @contextmanager
    def reserved(self, arena_bytes: int, scratch_bytes: int) -> Iterator[tuple[Array, Array]]:
        """The same for several native calls. A signal handler that calls sash between them gets another arena."""
        memories = self.memories(arena_bytes, scratch_bytes)
        kept, self._arena = self._arena, Workspace._arena
        try:
            yield memories
        finally:
            self._arena = kept


# Single operations share this one, which lives as long as the process. A network has its own.
SHARED_WORKSPACE = Workspace(most_kept=32 * 2**20)
