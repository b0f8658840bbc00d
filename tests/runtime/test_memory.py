"""What a process holds does not grow with its calls. `python -m benchmarks memory` measures that in bytes."""

import functools
import gc
import sys
import weakref

import numpy as np
import pytest

from sash.dialects import torch
from sash.jit import compiler
from sash.jit.target import current_target
from sash.programs.factory import MOST_PROGRAMS
from tests.processes import run


def test_calls_keep_nothing():
    x, weight = np.ones((1, 2, 4, 4), np.float32), np.ones((2, 2, 3, 3), np.float32)
    pool, conv = torch.max_pool2d(2), torch.conv2d()
    y = pool(x)
    calls = [functools.partial(pool, x)] * 48 + [lambda: pool.backward(y, x), lambda: conv(x, weight)]

    def blocks_after(rounds):
        for call in calls * rounds:
            call()
        gc.collect()
        return sys.getallocatedblocks()

    assert -blocks_after(20) + blocks_after(2000) < 200  # 100,000 calls


def test_thousands_of_operations_keep_no_more_than_the_cache_holds():
    script = f"""
import gc
x = np.ones(200, np.float32)
def blocks_after(numbers):
    for number in numbers:
        assert sash.avg_pool(x, 2, padding=((0, 1000 + number),))[0] == 1
    gc.collect()
    return sys.getallocatedblocks()

print(-blocks_after(range({MOST_PROGRAMS} + 100)) + blocks_after(range({MOST_PROGRAMS} + 100, {MOST_PROGRAMS} + 2100)))
"""
    assert int(run(script)) < 1000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_unused_code_is_unmapped_and_its_linker_freed():
    def executable_bytes():
        with open("/proc/self/maps") as maps:
            ranges = [line.split()[0].split("-") for line in maps if " r-xp " in line and "/" not in line]
        return sum(int(end, 16) - int(start, 16) for start, end in ranges)

    linkers = weakref.WeakSet()

    def load(times):
        for _ in range(times):
            compiler.Library("nothing", lambda: "define void @f() nounwind { ret void }", current_target(), "f")
            linkers.add(compiler._unused[-1].linker)

    gc.collect()
    load(1)
    before = executable_bytes()
    load(10 * compiler._LIBRARIES_OF_A_LINKER)
    assert executable_bytes() <= before
    assert len(linkers) <= 2  # the present one, and one that earlier tests' code may still use
