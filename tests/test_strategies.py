"""Each pooling strategy against the reference, over random geometry, on each schedule, between guard pages."""

from random import Random

import pytest

from sash.plans.pooling import separable as separable_schedule
from sash.plans.pooling.forward import PoolingPlan
from sash.plans.pooling.schedules import direct, whole
from tests.guards import SEEDS, TARGETS, run_guarded
from tests.problems import assert_matches_reference, random_input, random_problem

pytestmark = pytest.mark.usefixtures("exact_scratch")


def check(random, problem, strategy):
    x = random_input(random, problem.shape, problem.dtype)
    plan = PoolingPlan(problem, tuple(range(x.ndim)), random.choice(TARGETS), [strategy])
    assert_matches_reference(problem, x, run_guarded(random, plan, [x]))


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
