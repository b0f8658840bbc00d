"""Each strategy for pooling's gradient against a window-by-window sum, on each schedule, between guard pages."""

from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

from sash.geometry.policies import Extremum, Numbering, Total
from sash.kernels.pooling.backward.slope import Power
from sash.plans.layout import Dense
from sash.plans.pooling import gradient_schedules
from sash.plans.pooling.backward import SharingPlan, SlopePlan
from sash.plans.pooling.forward import PoolingPlan
from sash.plans.pooling.mirrored import MirroredPlan
from sash.reference.pooling import denominator, extrema, windows
from tests.guards import SEEDS, TARGETS, run_guarded
from tests.problems import FLOATS, SUM_BOUND, assert_within, random_input, random_problem, resized


def expected_gradient(problem, x, grad):
    result = np.zeros(problem.shape)
    if isinstance(problem.reduction, Extremum):
        winners = extrema(problem, problem.reduction, x, Numbering("tensor"))[1]
        np.add.at(result.reshape(-1), winners[winners >= 0], grad[winners >= 0])
        return result
    for position, output, cells in windows(problem):
        if result[cells].size:
            share = grad[output] / denominator(problem, problem.reduction, position)
            result[cells] += np.expand_dims(share, problem.axes)
    return result


def linear_problem(random, **options):
    problem = random_problem(random, dtypes=FLOATS, **options)
    if isinstance(problem.reduction, Total):
        return replace(problem, reduction=replace(problem.reduction, power=1.0, absolute=False, skip_nan=False))
    return replace(problem, numbering=None)


def check(random, problem, make_plan, accumulates):
    x, grad = (random_input(random, shape, problem.dtype) for shape in (problem.shape, problem.output_shape))
    inputs, plan = [grad], make_plan(problem)
    if isinstance(problem.reduction, Extremum):
        forward = PoolingPlan(problem, plan.order, plan.target, saves_winners=True)
        inputs.append(run_guarded(random, lambda: forward, [x], accumulates=False)[1])

    def with_margin():
        plan = make_plan(problem)
        if len(inputs) > 1:
            plan.inputs[1] = forward.outputs[1]
        return plan

    (result,) = run_guarded(random, with_margin, inputs, accumulates)
    with np.errstate(invalid="ignore"):
        expected, sizes = (expected_gradient(problem, x, g) for g in (grad.astype(float), abs(grad.astype(float))))
    limits = ml_dtypes.finfo(problem.dtype)
    bound = SUM_BOUND[max(problem.dtype.itemsize, 4)] + float(limits.eps)
    assert_within(result, expected, bound * abs(sizes) + float(limits.smallest_subnormal))


def check_suitable(cases, random, suits, make_plan, **options):
    while not suits(problem := linear_problem(random, **options)):
        pass
    accumulates = random.random() < 0.3
    cases(
        problem,
        lambda problem: other if (other := resized(random, problem)) and suits(other) else None,
        lambda problem: check(random, problem, make_plan, accumulates),
    )


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("name", ["gather", "fill", "phases", "spans", "scatter"])
def test_strategy(name, seed, cases, monkeypatch):
    random = Random(f"{name} {seed}")
    target = random.choice(TARGETS)
    if random.random() < 0.5:  # many small tasks
        monkeypatch.setattr(gradient_schedules, "TASK_BYTES", 128)
        monkeypatch.setattr(gradient_schedules, "_SCATTER_BYTES", 512)

    def make_plan(problem):
        return SharingPlan(problem, tuple(range(len(problem.shape))), target, [getattr(gradient_schedules, name)])

    def suits(problem):
        try:
            return make_plan(problem).schedule()
        except StopIteration:  # the strategy declines
            return False

    check_suitable(cases, random, suits, make_plan, whole=name == "fill")


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_mirrored(seed, cases):
    random = Random(f"mirrored {seed}")
    target = random.choice(TARGETS)
    check_suitable(cases, random, MirroredPlan.suits, lambda p: MirroredPlan(p, tuple(range(len(p.shape))), target))


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_slope(seed, cases):
    random = Random(f"slope {seed}")
    target, accumulates = random.choice(TARGETS), random.random() < 0.3
    dtypes = [np.dtype(random.choice(FLOATS)) for _ in range(3)]  # of the gradient, the result and the points
    power = Power(random.choice([1.0, 2.0, 0.5, -1.0, -2.0]), *(random.random() < 0.5 for _ in range(3)))

    def draw(_=None):
        return random.randint(1, random.choice([20, 300, 30_000]))

    def check_one(size):
        arrays = [Dense.ordered((size,), dtype, (0,)) for dtype in dtypes]
        inputs = [random_input(random, (size,), dtype) for dtype in dtypes[::2]]
        with np.errstate(all="ignore"):
            (got,) = run_guarded(random, lambda: SlopePlan(*arrays, target, power), inputs, accumulates)
            grad, x = (array.astype(float) for array in inputs)
            slope = np.copysign(abs(x) ** power.exponent, x) if power.absolute else x**power.exponent
            flat = (x == 0) & power.flat_at_zero | np.isnan(x) & power.flat_at_nan
            expected, limits = np.where(flat, 0, grad * slope).astype(got.dtype), ml_dtypes.finfo(got.dtype)
        bound = (1e-6 + float(limits.eps)) * abs(expected.astype(float)) + float(limits.smallest_subnormal)
        assert_within(got, expected, bound)

    cases(draw(), draw, check_one)
