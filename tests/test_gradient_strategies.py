"""Each strategy for pooling's gradient against a window-by-window sum, on each schedule, between guard pages."""

from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

from sash.geometry.policies import Extremum, Numbering, Total
from sash.plans.pooling import gradient_schedules
from sash.plans.pooling.backward import SharingPlan
from sash.plans.pooling.forward import PoolingPlan
from sash.plans.pooling.mirrored import MirroredPlan
from sash.reference.pooling import denominator, extrema, windows
from tests.guards import SEEDS, TARGETS, run_guarded
from tests.problems import FLOATS, SUM_BOUND, assert_within, random_input, random_problem

pytestmark = pytest.mark.usefixtures("exact_scratch")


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


def check(random, problem, plan):
    x, grad = (random_input(random, shape, problem.dtype) for shape in (problem.shape, problem.output_shape))
    inputs = [grad]
    if isinstance(problem.reduction, Extremum):
        forward = PoolingPlan(problem, plan.order, plan.target, saves_winners=True)
        inputs.append(forward.run(x)[1])
        plan.inputs[1] = forward.outputs[1]  # with its margin
    (result,) = run_guarded(random, plan, inputs)
    with np.errstate(invalid="ignore"):
        expected, sizes = (expected_gradient(problem, x, g) for g in (grad.astype(float), abs(grad.astype(float))))
    limits = ml_dtypes.finfo(problem.dtype)
    bound = SUM_BOUND[max(problem.dtype.itemsize, 4)] + float(limits.eps)
    assert_within(result, expected, bound * abs(sizes) + float(limits.smallest_subnormal))


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("name", ["gather", "fill", "phases", "spans", "scatter"])
def test_strategy(name, seed, monkeypatch):
    random = Random(f"{name} {seed}")
    if seed % 4:  # many small tasks
        monkeypatch.setattr(gradient_schedules, "TASK_BYTES", 128)
        monkeypatch.setattr(gradient_schedules, "_SCATTER_BYTES", 512)
    while True:
        problem = linear_problem(random, whole=name == "fill")
        order = tuple(range(len(problem.shape)))
        plan = SharingPlan(problem, order, random.choice(TARGETS), [getattr(gradient_schedules, name)])
        try:
            plan.schedule()
        except StopIteration:  # the strategy declines
            continue
        return check(random, problem, plan)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_mirrored(seed):
    random = Random(f"mirrored {seed}")
    while not MirroredPlan.suits(problem := linear_problem(random)):
        pass
    check(random, problem, MirroredPlan(problem, tuple(range(len(problem.shape))), random.choice(TARGETS)))
