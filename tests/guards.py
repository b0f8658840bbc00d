"""Arrays that end, or begin, at pages that cannot be touched: a stray access is a crash, not a silent pass.

`python -m tests.guards CASES [arguments for pytest]` runs the strategies' tests on at least so many cases.
"""

import ctypes
import mmap
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from sash.jit.target import SCHEDULES, host_target
from sash.kernels.schedule import Table
from sash.plans import layout, plan
from sash.plans.convolution import weights
from sash.runtime import job, memory, threads

_FIRST_SEED = int(os.environ.get("SASH_TEST_FIRST_SEED", 0))
SEEDS = range(_FIRST_SEED, _FIRST_SEED + int(os.environ.get("SASH_TEST_SEEDS", 90)))
SIZES = int(os.environ.get("SASH_TEST_SIZES", 1))  # the cases of each seed, which share their kernels
TARGETS = [host_target(name) for name in os.environ.get("SASH_TEST_TARGETS", " ".join(SCHEDULES)).split()]
FILES = sorted(map(str, Path(__file__).parent.glob("kernels/test_*strategies.py")))

_GUARD = 2**22  # a stray row or plane lands far outside
_MOST_MISSES = 12
_libc = ctypes.CDLL(None, use_errno=True)
_place = SimpleNamespace(at_end=True, gap=0)  # the gap is in elements


def _protect(start, size, access):
    assert _libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(size), access) == 0


def _guarded_bytes(size, gap=0):
    usable = -(-max(size + gap, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
    for offset in 0, _GUARD + usable:
        _protect(pages.ctypes.data + offset, _GUARD, 0)
    start = _GUARD + (usable - size - gap if _place.at_end else gap)
    pages[start : start + size] = 0xFF  # NaN in every float type
    return pages[start : start + size]


def _allocate(shape, dtype, strides, size, margin=0):
    gap = _place.gap * dtype.itemsize * (strides is not None)  # our own bytes have no type to keep them aligned
    return np.ndarray(shape, dtype, _guarded_bytes(size + 2 * margin, gap), margin, strides)


def guarded(dense, values=None):
    array = _allocate(dense.shape, dense.dtype, dense.strides, dense.size, dense.margin)
    if values is not None:
        array[...] = values
    return array


def guarded_input(values, dense=None):
    """Writing to it is a crash too."""
    array = guarded(dense or layout.Dense.ordered(values.shape, values.dtype, range(values.ndim)), values)
    offset = array.ctypes.data % mmap.PAGESIZE
    if array.nbytes:
        _protect(array.ctypes.data - offset, offset + array.nbytes, mmap.PROT_READ)
    return array


def _table(cls, entries, new=Table.__new__):
    return new(cls, guarded_input(np.ascontiguousarray(entries, np.int64)))


def on_every_side(random, run):
    """The arrays that `run` returns, which must have the same bits in three runs.

    All memory ends at a guard; begins at one; and lies at odd addresses, with the job cut up among threads and rounds.
    That is scratch, tables, packed weights and temporaries, so `run` makes its plan anew.
    """
    results = []
    for at_end, gap, team in (True, 0, 1), (False, 0, 1), (random.random() < 0.5, random.randint(1, 15), 3):
        with ExitStack() as patches:
            for owner, name, value in [
                (_place, "at_end", at_end),
                (_place, "gap", gap),
                (threads, "_chosen", team),
                (memory, "allocate", _allocate),
                (layout, "allocate", _allocate),
                (Table, "__new__", _table),
                (job, "scratch", _guarded_bytes),
                (job, "_scratch_pitch", lambda size: -(-size // 8) * 8),
                (job, "WORK_FOR_A_THREAD", 1),
                (job, "_WORK_FOR_A_FIRST_ROUND", 1 if team > 1 else 2**62),
            ]:
                patches.enter_context(mock.patch.object(owner, name, value))
            weights._packing_job.cache_clear()
            patches.callback(weights._packing_job.cache_clear)
            results.append(run())
    assert len({b"".join(array.tobytes() for array in arrays) for arrays in results}) == 1, "the bits differ"
    return results[0]


def run_guarded(random, make_plan, inputs, accumulates):
    """The plan's results. Perhaps also check that accumulating adds exactly those."""

    def run():
        plan = make_plan()
        arrays = [guarded_input(*pair) for pair in zip(inputs, plan.inputs, strict=True)]
        results = plan.run(*arrays)
        if accumulates and results[0].dtype != bool:
            ones = guarded(plan.outputs[0], 1)
            with np.errstate(all="ignore"):
                expected = results[0] + ones
            plan.run_into(arrays, [ones] + [None] * (len(results) - 1), accumulate=True)
            np.testing.assert_array_equal(ones.astype(float), expected.astype(float))
        return results

    return on_every_side(random, run)


class NewKernel(Exception):
    pass


def check_sizes(problem, resized, check):
    """Check the problem and others like it, and count them. Compiling is slow, so prefer those that need none."""
    check(problem)
    checked, misses = {problem}, 0
    while len(checked) < SIZES:
        other, misses = resized(problem), misses + 1
        assert misses < 100 * _MOST_MISSES, f"{problem} has too few other sizes"
        generate = mock.Mock(side_effect=NewKernel) if misses <= _MOST_MISSES else plan.generate
        if other and other not in checked:
            with mock.patch.object(plan, "generate", generate), suppress(NewKernel):
                check(other)
                checked.add(other)
                problem, misses = other, 0
    return len(checked)


def _run_at_length(cases, *options):
    sizes, sample = int(os.environ.get("SASH_TEST_SIZES", 16)), 12
    pytest = [sys.executable, "-m", "pytest", "-q", *FILES]
    listed = subprocess.check_output([*pytest, "--collect-only"], env=os.environ | {"SASH_TEST_SEEDS": str(sample)})
    seeds = int(cases) * sample // (sizes * listed.count(b"::")) + sample // 2  # a few tests take no seed
    settings = {"SASH_TEST_SEEDS": str(seeds), "SASH_TEST_SIZES": str(sizes)}
    return subprocess.call([*pytest, "-n", "auto", *options], env=os.environ | settings)


if __name__ == "__main__":
    sys.exit(_run_at_length(*sys.argv[1:] or [20_000]))
