"""Threads, and the caches of plans and code."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sash
from sash.jit import cache
from sash.plans import plan

SCRIPT = """
import numpy as np, sash
from sash.jit import compiler
optimised, compiles = compiler._optimised, []
compiler._optimised = lambda *args: compiles.append(1) or optimised(*args)
assert sash.max_pool(np.arange(6.0), 2).tolist() == [1, 3, 5]
print(len(compiles))
"""


def run(script, **environment):
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_second_process_compiles_nothing_and_a_damaged_cache_costs_a_compile(tmp_path):
    assert [run(SCRIPT, SASH_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["2", "0"]
    first, second = tmp_path.iterdir()
    first.write_bytes(first.read_bytes()[:-9])
    second.chmod(0o666)
    assert [run(SCRIPT, SASH_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["2", "0"]
    assert run(SCRIPT, SASH_CACHE_DIR=str(first / "not a folder")) == "2"


def test_pruning_keeps_the_newest_entries_and_other_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SASH_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    for age, key in enumerate("abc"):
        cache.write(key, bytes(68))
        os.utime(tmp_path / f"{key}.kernel", (0, 100 - age))
    cache.prune(250)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.kernel", "b.kernel", "notes.txt"]


def test_a_new_size_is_not_a_new_kernel():
    plan._loaded.clear()
    for size in range(70, 200, 7):
        sash.max_pool(np.zeros((2, 5, size + 3, size), np.float32), 3, stride=2, padding=1, ceil_mode=True)
    assert len(plan._loaded) == 1


def test_loaded_kernels_are_bounded(monkeypatch):
    plan._loaded.clear()
    monkeypatch.setattr(plan, "MOST_LOADED", 2)
    x = np.arange(97, dtype=np.int16)
    for window in [*range(2, 7)] * 2:
        assert sash.max_pool(x, window)[0] == window - 1
    assert len(plan._loaded) == 2


def test_python_threads_may_call_at_once(threads):
    threads(3)
    x = np.random.default_rng(0).standard_normal((8, 16, 60, 60), np.float32)
    expected = [x.reshape(8, 16, 60 // k, k, 60 // k, k).max((3, 5)) for k in (2, 3, 4, 5)] * 50
    with ThreadPoolExecutor(8) as executor:
        for got, wanted in zip(executor.map(lambda k: sash.max_pool(x, k), [2, 3, 4, 5] * 50), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_a_forked_child_has_a_pool_of_its_own():
    script = """
import os, threading, numpy as np, sash
x = np.ones((8, 16, 60, 60), np.float32)
sash.sum_pool(x, 2)
if os.fork() == 0:
    os._exit(int((sash.sum_pool(x, 3) != 9).any() or threading.active_count() != 2))
print(os.wait()[1])
"""
    assert run(script, SASH_NUM_THREADS="2") == "0"


@pytest.mark.parametrize(("own", "shared", "expected"), [("3", "5", "3"), ("", "5,2", "5")])
def test_the_number_of_threads_follows_the_environment(own, shared, expected):
    assert run("import sash; print(sash.get_num_threads())", SASH_NUM_THREADS=own, OMP_NUM_THREADS=shared) == expected


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 10**6])
def test_a_bad_number_of_threads_is_refused(count):
    with pytest.raises(sash.SashError, match="from 1 to 1024"):
        sash.set_num_threads(count)
