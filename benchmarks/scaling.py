"""Plan each network for many cores, time its tasks one by one, and work out the speed-up that they imply."""

import heapq
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from . import report

CORES = 16, 64
REPEATS = 15
HANDING_OVER = 2e-6  # Sharing a step out and waiting for its end takes about so many seconds.
MOST_TIMINGS = 1024  # A step with more tasks is timed in runs of them.


class TimedStep(NamedTuple):
    task_seconds: np.ndarray
    useful_threads: int
    chunks_each: int

    def seconds(self, cores: int) -> float:
        """As in the pool, each thread drains its own share of the chunks, and then takes from the others."""
        threads = min(cores, self.useful_threads)
        if threads == 1:
            return self.task_seconds.sum()
        count = threads * self.chunks_each
        edges = np.arange(count + 1) * len(self.task_seconds) // count
        chunks = np.diff(np.cumsum([0, *self.task_seconds])[edges])
        shares = [[*share[::-1]] for share in np.split(chunks, threads)]
        clocks = [(0.0, thread) for thread in range(threads)]
        for _ in range(count):
            clock, thread = clocks[0]
            share = next(filter(None, shares[thread:] + shares[:thread]))
            heapq.heapreplace(clocks, (clock + share.pop(), thread))
        return max(clocks)[0] + HANDING_OVER


def timed_steps(stem: Path, cores: int) -> Iterator[list[TimedStep]]:
    """One thread runs the program that so many cores would, in its order, and returns to Python after each task.

    Each item comes from one more run, and has the median times so far.
    """
    from sash.jit.target import current_target
    from sash.onnx import InferenceSession
    from sash.runtime.interpreter import TASK_BITS
    from sash.runtime.memory import Workspace
    from sash.runtime.threads import pool

    saved = np.load(f"{stem}.npz")
    session, x = InferenceSession(f"{stem}.onnx"), saved["x"]
    with mock.patch("sash.graph.network.current_target", return_value=replace(current_target(), cores=cores)):
        (y,) = session.run(None, {"x": x})
    (network,) = session._networks.values()
    (turn,) = network._turns
    (encoding,) = [built.program._encoding for built in turn.built.values()]
    arena, scratch = Workspace().memories(encoding.arena_bytes, encoding.scratch_pitch)
    records, run, clock = [record for _, record in encoding.records], pool().run, time.perf_counter
    edges = [[*range(0, own.tasks, -(-own.tasks // MOST_TIMINGS)), own.tasks] for own in records]
    calls = [
        (number << TASK_BITS | begin, (end - begin - 1) * record.cycles_a_task + 1)
        for number, record in enumerate(records)
        for begin, end in pairwise(edges[number])
    ]

    def seconds(position: int, budget: int) -> float:
        start = clock()
        run(encoding.words, 1, position, budget, scratch, arena, x, y, 0)
        return clock() - start

    runs = []
    for _ in range(REPEATS):
        y[...] = np.nan
        for _ in range(2):  # The first pass brings back what another program has pushed out of the caches.
            latest = [seconds(*call) for call in calls]
        np.testing.assert_allclose(y, saved["y"], atol=1e-3 * abs(saved["y"]).max())
        runs.append(latest)
        times = iter(np.median(runs, axis=0))
        yield [
            TimedStep(
                np.repeat([next(times) for _ in own[1:]] / np.diff(own), np.diff(own)),
                record.useful_threads,
                record.chunks_each,
            )
            for record, own in zip(records, edges, strict=True)
        ]


def row(stem: Path) -> list[str]:
    # The programs take turns, so that a change in the host's speed hits them all alike.
    *_, (for_one, *for_many) = zip(*(timed_steps(stem, cores) for cores in (1, *CORES)), strict=True)
    alone = sum(step.seconds(1) for step in for_one)
    cells = [f"{alone * 1e3:.1f}"]
    for cores, steps in zip(CORES, for_many, strict=True):
        work = np.array([step.seconds(1) for step in steps])
        is_split = np.array([min(len(step.task_seconds), step.useful_threads) >= 3 * cores / 4 for step in steps])
        cells += f"{work[is_split].sum() / work.sum():.0%}", f"{alone / sum(step.seconds(cores) for step in steps):.1f}"
    return cells


def run() -> None:
    from . import networks

    rows = []
    for name in networks.NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            networks.save(name, stem := Path(folder, "network"))
            rows.append([name, *row(stem)])
    report.print_setup()
    caption = (
        'Milliseconds on one thread, and the speed-up that the tasks\' times imply. "Split" is the share of the work '
        "in steps that have tasks for at least three quarters of the threads."
    )
    columns = [f"{what}, {cores} threads" for cores in CORES for what in ("Split", "Speed-up")]
    report.print_table(caption, ["Network", "One thread", *columns], rows)
