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

from sash.codegen import records, schedule
from sash.convolution import packers, planning
from sash.jit.target import SCHEDULES, host_target
from sash.pooling.strategies.fused import schedule as fused
from sash.programs.factory import numbered
from sash.runtime import program, threads
from sash.runtime.layout import Layout

_FIRST_SEED = int(os.environ.get("SASH_TEST_FIRST_SEED", 0))
SEEDS = range(_FIRST_SEED, _FIRST_SEED + int(os.environ.get("SASH_TEST_SEEDS", 90)))
SIZES = int(os.environ.get("SASH_TEST_SIZES", 2))  # the cases of each seed, which share their kernels
TARGETS = [host_target(name) for name in os.environ.get("SASH_TEST_TARGETS", " ".join(SCHEDULES)).split()]
FILES = sorted(map(str, Path(__file__).parent.glob("strategies/test_*strategies.py")))

_GUARD = 2**22  # a stray row or plane lands far outside
_MOST_MISSES = 12
_libc = ctypes.CDLL(None, use_errno=True)
_place = SimpleNamespace(at_end=True, gap=0)  # the gap is in elements

# These hold tables, which must be made anew in each placement.
_CACHES = (packers._step, planning._candidates_without_winograd, planning._weight_gradient_strategy, fused._zeros)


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


def guarded(layout, values=None, *, margin=0, writable=True):
    """The array and all the bytes that it spans, which include any gaps."""
    shape, dtype, pitches = layout
    elements = all(shape) and 1 + sum((size - 1) * pitch for size, pitch in zip(shape, pitches, strict=True))
    memory = _guarded_bytes(elements * dtype.itemsize + 2 * margin, _place.gap * dtype.itemsize)
    array = np.ndarray(shape, dtype, memory, margin, [pitch * dtype.itemsize for pitch in pitches])
    if values is not None:
        array[...] = values
    if not writable and memory.size:
        offset = memory.ctypes.data % mmap.PAGESIZE
        _protect(memory.ctypes.data - offset, offset + memory.size, mmap.PROT_READ)
    return array, memory


def _guarded_table(rows, dtype):
    words = np.ascontiguousarray(rows, dtype)
    return guarded(Layout.dense(words.shape, words.dtype), words, writable=False)[0]


def on_every_side(random, run):
    """The arrays that `run` returns, which must have the same bits in three runs.

    All memory ends at a guard; begins at one; and lies at odd addresses, with the steps cut into threads and rounds.
    That includes scratch, tables, and each buffer of a program, so `run` makes its program anew.
    """
    results = []
    for at_end, gap, team in (True, 0, 1), (False, 0, 1), (random.random() < 0.5, random.randint(1, 15), 3):
        arena, buffers = np.empty(64, np.int64), {}

        def place(lifetimes, start, arena=arena, buffers=buffers):
            memories = {own: buffers.setdefault(own, _guarded_bytes(own.size)) for own in lifetimes}
            return {own: memory.ctypes.data - arena.ctypes.data for own, memory in memories.items()}, start

        def memories(workspace, arena_bytes, scratch_bytes, arena=arena):
            return arena, _guarded_bytes(scratch_bytes)

        with ExitStack() as patches:
            for owner, name, value in [
                (_place, "at_end", at_end),
                (_place, "gap", gap),
                (threads, "_chosen", team),
                (records, "np", SimpleNamespace(ascontiguousarray=_guarded_table)),
                (program, "place_buffers", place),
                (program.Workspace, "memories", memories),
                (program, "_scratch_pitch", lambda size: -(-size // 8) * 8),
                (program, "_CYCLES_FOR_A_THREAD", 1),
                (program, "_CYCLES_OF_A_FIRST_ROUND", 1 if team > 1 else 2**62),
            ]:
                patches.enter_context(mock.patch.object(owner, name, value))
            for cache in _CACHES:
                cache.cache_clear()
                patches.callback(cache.cache_clear)
            results.append(run())
    assert len({b"".join(array.tobytes() for array in arrays) for arrays in results}) == 1, "the bits differ"
    return results[0]


def run_steps(make_steps, inputs, outputs, initial=None, margins=None):
    """Run the steps that `make_steps(operands)` gives on guarded arrays, and return the outputs.

    An input is its layout and its values, and an output its layout. The first output starts as `initial`.
    """
    layouts, margins = {name: layout for name, (layout, _) in inputs.items()}, margins or {}
    arrays = [guarded(*pair, margin=margins.get(name, 0), writable=False)[0] for name, pair in inputs.items()]
    results = [guarded(layout, None if number else initial) for number, layout in enumerate(outputs.values())]
    steps = make_steps(numbered(layouts, outputs))
    program.Program([*layouts.values()], [*outputs.values()], steps)(*arrays, *(array for array, _ in results))
    copies = [array.copy() for array, _ in results]
    for array, memory in results:
        array.view(f"i{array.itemsize}")[...] = -1
        assert (memory == 0xFF).all(), "a gap between an output's cells was written"
    return copies


def run_guarded(random, make_steps, inputs, outputs, accumulates=False, margins=None):
    """The outputs of `make_steps(operands, accumulate)`. Perhaps also check that accumulating adds exactly those."""

    def run():
        results = run_steps(lambda operands: make_steps(operands, False), inputs, outputs, None, margins)
        if accumulates and results[0].dtype != bool:
            total = run_steps(lambda operands: make_steps(operands, True), inputs, outputs, 1, margins)[0]
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(total.astype(float), (results[0] + np.ones_like(total)).astype(float))
        return results

    return on_every_side(random, run)


class NewKernel(Exception):
    pass


def check_sizes(problem, resized, check):
    """Check the problem and others like it. Count them, and those that needed no new kernel, which are preferred."""
    check(problem)
    checked, reused, misses = {problem}, 0, 0
    while len(checked) < SIZES:
        other, misses = resized(problem), misses + 1
        assert misses < 100 * _MOST_MISSES, f"{problem} has too few other sizes"
        library = mock.Mock(side_effect=NewKernel if misses <= _MOST_MISSES else schedule.Library)
        if other and other not in checked:
            with mock.patch.object(schedule, "Library", library), suppress(NewKernel):
                check(other)
                checked.add(other)
                problem, reused, misses = other, reused + (not library.called), 0
    return len(checked), reused


def _run_at_length(cases, *options):
    sizes, sample = int(os.environ.get("SASH_TEST_SIZES", 16)), 12  # Every test's step through the seeds divides 12.
    pytest = [sys.executable, "-m", "pytest", "-q", *FILES]

    def count_tests(seeds):
        settings = {"SASH_TEST_SEEDS": str(seeds)}
        return subprocess.check_output([*pytest, "--collect-only"], env=os.environ | settings).count(b"::")

    seeded = count_tests(2 * sample) - count_tests(sample)  # The tests that take no seed draw no cases.
    seeds = -(-int(cases) * sample // (sizes * seeded))
    settings = {"SASH_TEST_SEEDS": str(seeds), "SASH_TEST_SIZES": str(sizes)}
    return subprocess.call([*pytest, "-n", "auto", *options], env=os.environ | settings)


if __name__ == "__main__":
    sys.exit(_run_at_length(*sys.argv[1:] or [20_000]))
