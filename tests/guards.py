"""Arrays that end, or begin, at a page that cannot be touched: a stray access is a crash, not a silent pass."""

import ctypes
import mmap
import os

import numpy as np

from sash.jit.target import SCHEDULES, host_target

SEEDS = range(int(os.environ.get("SASH_TEST_SEEDS", 90)))
TARGETS = [host_target(name) for name in SCHEDULES]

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
    memory = guarded_bytes(dense.size + 2 * dense.margin, at_end)
    array = np.ndarray(dense.shape, dense.dtype, memory, dense.margin, dense.strides)
    if values is not None:
        array[...] = values
    return array


def run_guarded(random, plan, inputs):
    """The plan's results. Now and then, also check that accumulating adds exactly those."""
    at_end = random.random() < 0.7
    inputs = [guarded(dense, at_end, array) for dense, array in zip(plan.inputs, inputs, strict=True)]
    results = plan.run_into(inputs, [guarded(dense, at_end) for dense in plan.outputs], accumulate=False)
    if random.random() < 0.3 and results[0].dtype != bool:
        ones = guarded(plan.outputs[0], at_end, 1)
        with np.errstate(all="ignore"):
            expected = results[0] + ones
        plan.run_into(inputs, [ones] + [None] * (len(results) - 1), accumulate=True)
        np.testing.assert_array_equal(ones.astype(float), expected.astype(float))
    return results
