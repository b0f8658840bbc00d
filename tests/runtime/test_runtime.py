"""Threads, and the caches of programs and code."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import sash
from sash.codegen import schedule
from sash.convolution import packers, planning
from sash.jit.compiler import Library
from sash.jit.target import current_target
from sash.ops import convolution, pooling
from sash.programs import factory
from sash.runtime import program
from sash.runtime.threads import pool


def forget_programs():
    for cache in (
        convolution._forward,
        pooling._forward,
        factory._cached,
        packers._step,
        planning._candidates_without_winograd,
    ):
        cache.cache_clear()


def test_a_new_size_is_not_a_new_kernel():
    schedule._loaded.clear()
    for size in range(70, 200, 7):
        sash.max_pool(np.zeros((2, 5, size + 3, size), np.float32), 3, stride=2, padding=1, ceil_mode=True)
    assert len(schedule._loaded) == 2  # one for each shape of the right edge, which a stride of 2 has two of


def test_loaded_kernels_are_bounded(monkeypatch):
    schedule._loaded.clear()
    monkeypatch.setattr(schedule, "MOST_LOADED", 2)
    x = np.arange(97, dtype=np.int16)
    for window in [*range(2, 7)] * 2:
        assert sash.max_pool(x, window)[0] == window - 1
    assert len(schedule._loaded) == 2


def test_python_threads_may_call_at_once(threads):
    threads(3)
    x = np.random.default_rng(0).standard_normal((8, 16, 60, 60), np.float32)
    expected = [x.reshape(8, 16, 60 // k, k, 60 // k, k).max((3, 5)) for k in (2, 3, 4, 5)] * 50
    with ThreadPoolExecutor(8) as executor:
        for got, wanted in zip(executor.map(lambda k: sash.max_pool(x, k), [2, 3, 4, 5] * 50), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_eight_threads_compile_at_once_and_each_kernel_once(threads, monkeypatch):
    threads(3)
    schedule._loaded.clear()
    generate, generated, gate = schedule.generate, [], threading.Barrier(8)
    monkeypatch.setattr(schedule, "generate", lambda *args: generated.append(args) or generate(*args))
    x = np.random.default_rng(0).integers(0, 999, (8, 16, 60, 60), np.uint32)

    def check(k):
        gate.wait()
        return (sash.min_pool(x, k) == x.reshape(8, 16, 60 // k, k, 60 // k, k).min((3, 5))).all()

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(check, [2, 3, 4, 5] * 2))
    assert len(generated) == 4


def test_a_program_may_be_evicted_while_it_runs(threads, monkeypatch):
    threads(3)
    monkeypatch.setattr(schedule, "MOST_LOADED", 0)
    schedule._loaded.clear()
    x, weight = np.ones((2, 16, 90, 90), np.float32), np.ones((16, 16, 5, 5), np.float32)
    with ThreadPoolExecutor(2) as executor:
        calls = [
            lambda: (sash.conv(x, weight, stride=5) == 400).all(),
            lambda: (sash.sum_pool(x, 20, stride=1) == 400).all(),
        ]
        results, evictions = [executor.submit(call) for call in calls * 6], 0
        while not all(result.done() for result in results):
            forget_programs()
            gc.collect(1)
            Library(
                "empty", lambda: "define void @f() { ret void }", current_target(), "f"
            )  # which unmaps what is unused
            evictions += 1
    assert evictions and all(result.result() for result in results)


def test_a_program_is_cut_into_rounds_only_until_it_is_known_to_be_short(monkeypatch):
    workers, rounds, ticks = pool(), [], itertools.count()
    monkeypatch.setattr(workers, "run", lambda *args, run=workers.run: rounds.append(1) or run(*args))
    monkeypatch.setattr(program, "time", SimpleNamespace(perf_counter=lambda: next(ticks) * 1e-3))
    x, counts = np.ones((67, 61, 32, 32), np.float32), []
    for _ in range(2):
        rounds.clear()
        assert (sash.sum_pool(x, 2) == 4).all()
        counts.append(len(rounds))
    assert counts == [2, 1]


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 10**6])
def test_a_bad_number_of_threads_is_refused(count):
    with pytest.raises(sash.SashError, match="from 1 to 1024"):
        sash.set_num_threads(count)
