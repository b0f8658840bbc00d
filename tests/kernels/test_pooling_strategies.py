"""Each pooling strategy against the reference, over random geometry, on each schedule, between guard pages."""

from contextlib import suppress
from dataclasses import replace
from math import prod
from random import Random

import numpy as np
import pytest

import sash
from sash.plans import rows
from sash.plans.layout import Dense
from sash.plans.pooling import forward, fused
from sash.plans.pooling import separable as separable_schedule
from sash.plans.pooling.schedules import direct, streamed, whole
from sash.plans.pooling.unpool import UnpoolingGradientPlan, UnpoolingPlan
from sash.problems import Unpooling, is_float
from sash.reference.pooling import unpool
from tests.guards import SEEDS, TARGETS, run_guarded
from tests.problems import FLOATS, INTEGERS, assert_matches_reference, random_input, random_problem, resized


def check(cases, random, draw, strategy):
    """`draw` gives problems, until the strategy takes one."""
    target, accumulates = random.choice(TARGETS), random.random() < 0.3

    def make_plan(problem):
        return forward.PoolingPlan(problem, tuple(range(len(problem.shape))), target, [strategy])

    def if_taken(problem):
        with suppress(StopIteration):  # the strategy declines
            return problem and make_plan(problem).schedule() and problem

    def check_one(problem):
        x = random_input(random, problem.shape, problem.dtype)
        results = run_guarded(random, lambda: make_plan(problem), [x], accumulates)
        assert_matches_reference(problem, x, results)

    while not (first := if_taken(draw())):
        pass
    cases(first, lambda problem: if_taken(resized(random, problem)), check_one)


@pytest.mark.parametrize("seed", SEEDS)
def test_direct(seed, cases):
    random = Random(f"direct {seed}")
    check(cases, random, lambda: random_problem(random), direct)


@pytest.mark.parametrize("seed", SEEDS[::12])
def test_direct_with_streaming_stores(seed, cases, monkeypatch):
    random = Random(f"streaming {seed}")
    monkeypatch.setattr(forward, "_CACHE_BYTES", 0)
    problem = random_problem(random, inner=16 * random.randint(1, 9), dtypes=["float32", "float64"])
    check(cases, random, lambda: replace(problem, numbering=None), direct)


@pytest.mark.parametrize("seed", SEEDS)
def test_whole(seed, cases):
    random = Random(f"whole {seed}")
    check(cases, random, lambda: random_problem(random, inner=1, whole=True), whole)


@pytest.mark.parametrize("seed", SEEDS)
def test_fused(seed, cases, monkeypatch):
    random = Random(f"fused {seed}")
    monkeypatch.setattr(fused, "_zeros", fused._zeros.__wrapped__)  # so that they are guarded too
    monkeypatch.setattr(fused, "TASK_BYTES", random.choice([128, fused.TASK_BYTES]))
    monkeypatch.setattr(rows, "_SEGMENT", random.choice([32, rows._SEGMENT]))
    monkeypatch.setattr(forward, "_CACHE_BYTES", random.choice([0, forward._CACHE_BYTES]))
    check(cases, random, lambda: random_problem(random), fused.fused)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_streamed(seed, cases):
    random = Random(f"streamed {seed}")
    check(cases, random, lambda: random_problem(random, inner=random.randint(16, 300)), streamed)


@pytest.mark.parametrize("seed", SEEDS)
def test_separable(seed, cases):
    random = Random(f"separable {seed}")
    check(cases, random, lambda: random_problem(random), separable_schedule.separable)


@pytest.mark.parametrize("seed", SEEDS)
def test_separable_in_many_tiles_and_bands(seed, cases, monkeypatch):
    random = Random(f"tiles {seed}")
    monkeypatch.setattr(separable_schedule, "_STRIP_BYTES", random.choice([64, 256]))
    monkeypatch.setattr(separable_schedule, "_BAND_BYTES", 1024)
    check(cases, random, lambda: random_problem(random), separable_schedule.separable)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_unpooling_and_its_gradient(seed, cases):
    random = Random(f"unpooling {seed}")
    target, accumulates, wide = random.choice(TARGETS), random.random() < 0.3, random.random() < 0.5
    dtype, index = np.dtype(random.choice(FLOATS + INTEGERS)), np.dtype(random.choice(INTEGERS[:-1]))

    def draw(_=None):
        axes, outer, inner = (1, 2)[: random.randint(1, 2)], random.randint(1, 5), random.randint(2, 150) if wide else 1
        shape, output_shape = ((outer, *(random.randint(1, most) for _ in axes), inner) for most in (6, 20))
        return Unpooling(shape, axes, output_shape, dtype)

    def check_one(problem):
        x, places = random_input(random, problem.shape, dtype), prod(problem.output_shape[1:-1])
        limits, numbers = np.iinfo(index), np.random.default_rng(random.getrandbits(32))
        indices = numbers.integers(max(limits.min, -1), min(places, limits.max), x.shape, index)
        arguments = problem, Dense.ordered(x.shape, dtype, range(x.ndim)).strides, index, target
        (y,) = run_guarded(random, lambda: UnpoolingPlan(*arguments), [x, indices], accumulates)
        assert y.tobytes() == unpool(problem, x, indices).tobytes()
        if is_float(dtype):
            grad = random_input(random, y.shape, dtype)
            (got,) = run_guarded(random, lambda: UnpoolingGradientPlan(*arguments), [grad, indices], accumulates)
            planes, named = (array.reshape(len(x), -1, x.shape[-1]) for array in (grad.astype(float), indices))
            expected = np.where(named < 0, 0, np.take_along_axis(planes, named.astype(int), 1))
            np.testing.assert_array_equal(got.astype(float), expected.reshape(x.shape))

    cases(draw(), draw, check_one)


@pytest.mark.parametrize("inner", [1, 32])
def test_an_odd_last_row_leaves_the_row_before_it_alone(inner):
    """The last pair of rows overlaps the pair before, and sums their common row in another order."""
    x = np.random.default_rng(0).standard_normal((7, 90, inner), np.float32)
    odd, even = (sash.sum_pool(rows, 3, stride=1, axes=(0, 1)) for rows in (x, x[:-1]))
    np.testing.assert_array_equal(odd[:-1], even)
