"""Arrays that end, or begin, at a page that cannot be touched: a stray access is a crash, not a silent pass."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)


def guarded_bytes(size, at_end):
    usable = -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + usable):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (usable - size) * at_end
    memory[start : start + size] = 0xFF  # NaN in every float type
    return memory[start : start + size]


def guarded(dense, at_end, values=None):
    array = np.ndarray(dense.shape, dense.dtype, guarded_bytes(dense.size, at_end), 0, dense.strides)
    if values is not None:
        array[...] = values
    return array
