"""Each pooling strategy against the reference, over random geometry, on each schedule, between guard pages."""

import os
from random import Random

import numpy as np
import pytest

from sash.jit.target import SCHEDULES, host_target
from sash.plans.pooling import separable as separable_schedule
from sash.plans.pooling.forward import PoolingPlan
from sash.plans.pooling.schedules import direct, whole
from sash.runtime import job
from tests.guards import guarded, guarded_bytes
from tests.problems import assert_matches_reference, random_input, random_problem

SEEDS = range(int(os.environ.get("SASH_TEST_SEEDS", 150)))
TARGETS = [host_target(name) for name in SCHEDULES]


@pytest.fixture(autouse=True)
def exact_scratch(monkeypatch):
    monkeypatch.setattr(job, "_PAGE", 16)
    monkeypatch.setattr(job, "scratch", lambda size: guarded_bytes(size, at_end=True))
    monkeypatch.setattr(job, "_WORK_FOR_A_THREAD", 1)


def check(random, problem, strategy):
    x = random_input(random, problem.shape, problem.dtype)
    plan = PoolingPlan(problem, x.strides, random.choice(TARGETS), [strategy])
    at_end = random.random() < 0.7
    inputs = [guarded(plan.inputs[0], at_end, x)]
    results = plan.run_into(inputs, [guarded(dense, at_end) for dense in plan.outputs], accumulate=False)
    assert_matches_reference(problem, x, results)
    if random.random() < 0.25 and problem.dtype != bool:
        ones = guarded(plan.outputs[0], at_end, 1)
        with np.errstate(all="ignore"):
            expected = results[0] + ones
        plan.run_into(inputs, [ones, None][: len(results)], accumulate=True)
        np.testing.assert_array_equal(ones.astype(float), expected.astype(float))


@pytest.mark.parametrize("seed", SEEDS)
def test_direct(seed):
    random = Random(f"direct {seed}")
    check(random, random_problem(random), direct)


@pytest.mark.parametrize("seed", SEEDS)
def test_whole(seed):
    random = Random(f"whole {seed}")
    check(random, random_problem(random, inner=1, whole=True), whole)


@pytest.mark.parametrize("seed", SEEDS)
def test_separable(seed):
    random = Random(f"separable {seed}")
    check(random, random_problem(random), separable_schedule.separable)


@pytest.mark.parametrize("seed", SEEDS)
def test_separable_in_many_tiles_and_bands(seed, monkeypatch):
    random = Random(f"tiles {seed}")
    monkeypatch.setattr(separable_schedule, "_STRIP_BYTES", random.choice([64, 256]))
    monkeypatch.setattr(separable_schedule, "_BAND_BYTES", 1024)
    check(random, random_problem(random), separable_schedule.separable)
