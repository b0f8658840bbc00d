"""Clocks, and the fresh processes that they run in."""

import gc
import mmap
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

MINIMUM_CALLS = 5
MINIMUM_SECONDS = 0.1
STATM = Path("/proc/self/statm")


@cache
def threads() -> int:
    """Every contender gets as many threads as sash would take."""
    if multiprocessing.parent_process():
        return int(os.environ["SASH_NUM_THREADS"])  # so that a peer's process need not load sash
    import sash

    return sash.get_num_threads()


@contextmanager
def fresh_process(environment: dict[str, str] | None = None):
    """Give a function that makes calls in another process, which starts with an empty code cache.

    Each library needs one, because its idle threads spin and would slow the next.
    """
    with (
        tempfile.TemporaryDirectory() as code_cache,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        settings = {
            "SASH_CACHE_DIR": code_cache,
            "SASH_NUM_THREADS": str(threads()),
            "OMP_NUM_THREADS": str(threads()),
            "OPENBLAS_NUM_THREADS": "1",  # NumPy's own pool spins too
        }

        def call(function, *arguments):
            with mock.patch.dict(os.environ, settings | (environment or {})):  # The first call starts the process.
                return pool.submit(function, *arguments).result()

        yield call


def in_fresh_process(function, *arguments, environment: dict[str, str] | None = None):
    with fresh_process(environment) as call:
        return call(function, *arguments)


def resident_bytes() -> int:
    gc.collect()
    return int(STATM.read_text().split()[1]) * mmap.PAGESIZE


def timed(call):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_seconds(call, seconds: float = MINIMUM_SECONDS) -> float:
    """A slow call needs fewer samples."""
    slow = min(timed(call)[0] for _ in range(2)) > MINIMUM_SECONDS
    samples, deadline = [], time.perf_counter() + seconds
    while len(samples) < (2 if slow else MINIMUM_CALLS) or time.perf_counter() < deadline:
        samples.append(timed(call)[0])
    return statistics.median(samples)


def side_by_side(*calls) -> list[float]:
    """The calls take short turns, so that a noisy moment falls on all of them."""
    rounds = [[median_seconds(call, MINIMUM_SECONDS / 5) for call in calls] for _ in range(3)]
    return [min(times) for times in zip(*rounds, strict=True)]


def median_ratio(first, second, seconds: float = 2.0) -> float:
    """The first call's time over the second's. Comparing each turn with its neighbour resolves about one percent."""
    first(), second()
    ratios, deadline = [], time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        one, other = (statistics.median([timed(call)[0] for _ in range(5)][2:]) for call in (first, second))
        ratios.append(one / other)
    return statistics.median(ratios)
