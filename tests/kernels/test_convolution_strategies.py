"""Each convolution strategy against the reference, over random geometry, on each schedule, between guard pages."""

import os
from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

from sash.geometry.axes import Axis
from sash.plans.convolution import (
    blocking,
    depthwise,
    direct,
    forward,
    groups,
    pointwise,
    rows,
    weight_gradient,
    winograd,
)
from sash.plans.convolution.contraction import Contraction
from sash.plans.layout import Dense, order_of
from sash.problems import Convolution
from sash.reference import convolution as reference
from tests.guards import SEEDS, TARGETS, guarded, guarded_input, on_every_side
from tests.problems import FLOATS, assert_within, nearby

MOST_PRODUCTS = float(os.environ.get("SASH_TEST_PRODUCTS", 6e7))  # in one case
CHOICES = {"depthwise": depthwise, "groups": groups, "pointwise": pointwise, "rows": rows, "winograd": winograd}


def random_axis(random, longest, three_taps, strides=(1, 1, 2, 2, 3, 5)):
    while True:
        kernel, stride = (3, 1) if three_taps else (random.choice([1, 1, 2, 3, 4, 7]), random.choice(strides))
        dilation = random.choice([1, 1, 1, 2, 3] + [11] * (not three_taps))
        left, right = (random.choice([0, 0, 1, kernel // 2 * dilation, random.randint(0, 9)]) for _ in range(2))
        axis = Axis(random.randint(1, longest), kernel, stride, dilation, left, right - (random.random() < 0.1))
        if axis.outputs > 0:
            return axis


def random_problem(random, name):
    rank = random.choice([1, 2, 2, 2, 3])
    three_taps = [name == "winograd" and random.random() < 0.8 for _ in range(rank)]
    three_taps[random.randrange(rank)] = name == "winograd"
    windows = tuple(random_axis(random, {1: 300, 2: 30, 3: 9}[rank], three) for three in three_taps)
    if name == "pointwise":
        windows = tuple(Axis(axis.size, 1) for axis in windows)
    if name == "depthwise":
        count, sides = random.choice([1, 2, 3, 8, 19, 70, 150]), [1, 1]
    elif name == "groups":
        count, sides = random.choice([2, 3, 8, 19, 70, 150]), [random.choice([1, 1, 1, 2, 3, 4]) for _ in range(2)]
    elif name == "rows":
        count, sides = random.choice([1, 3]), [1, random.choice([1, 1, 5])]
        windows = (*windows[:-1], random_axis(random, 90, three_taps=False, strides=[1]))
    elif name == "in place":
        count, sides = random.choice([1, 1, 2]), [random.choice([16, 64, 192]), random.choice([3, 16, 256])]
    else:
        choices = [8, 16, 24, 37, 150] + [1, 3, 4] * (name != "winograd")
        count, sides = random.choice([1, 1, 1, 2, 3]), [random.choice(choices) for _ in range(2)]
    dtype = np.dtype(random.choice(FLOATS[: 6 if name == "in place" else None]))
    transposed = random.random() < 0.4
    sides = sides if transposed else sides[::-1]  # the first is what is written
    problem = Convolution(random.choice([1, 1, 2, 5]), count, *sides, windows, transposed, True, dtype)
    return problem if is_quick(problem) else random_problem(random, name)


def is_quick(problem):
    return np.prod(problem.features_shape) * np.prod(problem.weight_shape[2:]) < MOST_PRODUCTS


def resized(random, problem):
    windows = tuple(replace(axis, size=nearby(random, axis.size)) for axis in problem.windows)
    other = replace(problem, batch=random.randint(1, random.choice([2, 5, 20])), windows=windows)
    return other if all(axis.outputs > 0 for axis in windows) and is_quick(other) else None


def arrays(random, problem, *shapes):
    numbers = np.random.default_rng(random.getrandbits(32))
    return [numbers.standard_normal(shape).astype(problem.dtype) for shape in shapes]


def assert_close(got, expected):
    """The documented bound: 1e-5 of the largest output in float32, beyond the rounding to the result's type."""
    rounding = abs(expected) * float(ml_dtypes.finfo(got.dtype).eps) + float(
        ml_dtypes.finfo(got.dtype).smallest_subnormal
    )
    assert_within(got, expected, (1e-13 if got.itemsize == 8 else 1e-5) * abs(expected).max() + rounding)


def shrink_tiles(random, monkeypatch):
    if random.random() < 0.5:
        monkeypatch.setattr(direct, "SCRATCH_BYTES", 8192)
        monkeypatch.setattr(weight_gradient, "SCRATCH_BYTES", 8192)
        monkeypatch.setattr(winograd, "_TRANSFORM_BYTES", 32768)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("name", ["dense", "in place", *CHOICES])
def test_contraction(name, seed, cases, monkeypatch):
    random = Random(f"{name} {seed}")
    shrink_tiles(random, monkeypatch)

    def choose(contraction, target):
        if name not in CHOICES:
            return direct.DirectChoice(contraction, blocking.dense(contraction, target), target)
        return Random(seed).choice(CHOICES[name].choices(contraction, target))

    def if_taken(problem):
        if not problem or name not in CHOICES:
            return problem
        if name == "winograd" and problem.transposed and any(axis.stride > 1 for axis in problem.windows):
            return None
        contraction = Contraction.of(problem, transposed=problem.transposed, planar=planar)
        return problem if CHOICES[name].choices(contraction, target) else None

    target, accumulates, problem = random.choice(TARGETS), random.random() < 0.3, None
    while not problem:
        planar = name != "in place" and random.random() < 0.5
        problem = if_taken(random_problem(random, name))
    options = {"transposed": problem.transposed, "planar": planar, "allows_winograd": False}
    order = random.sample(range(len(problem.weight_shape)), len(problem.weight_shape))

    def run(problem, x, weight, bias):
        plan = forward.ConvolutionPlan(problem, target, **options, choose=choose)
        weights = plan.weights(guarded_input(weight, Dense.ordered(weight.shape, weight.dtype, order)))
        inputs, y = (guarded_input(x, plan.input), weights, guarded_input(plan.bias(bias))), guarded(plan.output)
        assert not plan._run(plan.choice, *inputs, y, accumulate=False), "finite data needed the direct path"
        if accumulates:
            total = guarded(plan.output, 1)
            plan._run(plan.choice, *inputs, total, accumulate=True)
            np.testing.assert_array_equal(total.astype(float), (y + np.ones_like(y)).astype(float))
        return [y]

    def check(problem):
        x, weight, bias = arrays(random, problem, problem.input_shape, problem.weight_shape, problem.output_shape[1])
        (y,) = on_every_side(random, lambda: run(problem, x, weight, bias))
        expected = (reference.transposed if problem.transposed else reference.forward)(problem, x, weight)
        assert_close(y, expected + bias.astype(float).reshape(-1, *[1] * len(problem.windows)))

    cases(problem, lambda problem: if_taken(resized(random, problem)), check)


@pytest.mark.parametrize("seed", SEEDS[::3])
@pytest.mark.parametrize("name", ["dense", "groups"])
def test_weight_gradient(name, seed, cases, monkeypatch):
    random = Random(f"weights {name} {seed}")
    shrink_tiles(random, monkeypatch)
    monkeypatch.setattr(weight_gradient, "has_thin_groups", lambda *_: name == "groups")
    problem, planar, target = random_problem(random, name), random.random() < 0.5, random.choice(TARGETS)
    order = order_of(len(problem.image_shape), planar=planar)
    weight_order = random.sample(range(len(problem.weight_shape)), len(problem.weight_shape))

    def run(problem, values):
        inputs = [guarded_input(array, Dense.ordered(array.shape, array.dtype, order)) for array in values]
        gradient = guarded(Dense.ordered(problem.weight_shape, problem.dtype, weight_order))
        weight_gradient.WeightGradientPlan(problem, target, planar=planar).fill(*inputs, gradient)
        return [gradient]

    def check(problem):
        values = arrays(random, problem, problem.image_shape, problem.features_shape)
        (gradient,) = on_every_side(random, lambda: run(problem, values))
        assert_close(gradient, reference.weight_gradient(problem, *values))

    cases(problem, lambda problem: resized(random, problem), check)
