"""Each strategy for pooling's gradient against a window-by-window sum, on each schedule, between guard pages."""

from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

from sash.epilogue import Epilogue
from sash.geometry.policies import Extremum, Numbering, Total
from sash.pooling import planning as forward_planning
from sash.pooling.backward import fill, gather, mirrored, phases, planning, rows_first, scatter, spans
from sash.pooling.backward.slope import Power, elementwise_steps
from sash.pooling.view import WINNERS_MARGIN
from sash.programs.factory import numbered
from sash.reference import borders
from sash.reference.pooling import by_axis, denominator, extrema, windows
from sash.runtime.layout import Layout
from tests.guards import SEEDS, TARGETS, run_guarded
from tests.problems import FLOATS, SUM_BOUND, assert_within, random_input, random_problem, resized, with_borders


def expected_gradient(problem, x, grad):
    x = borders.with_borders(x, by_axis(problem))
    if isinstance(problem.reduction, Extremum):
        result, winners = np.zeros(problem.shape), extrema(problem, problem.reduction, x, Numbering("tensor"))[1]
        np.add.at(result.reshape(-1), winners[winners >= 0], grad[winners >= 0])
        return result
    result = np.zeros(x.shape)
    for position, output, cells in windows(problem):
        if result[cells].size:
            share = grad[output] / denominator(problem, problem.reduction, position)
            result[cells] += np.expand_dims(share, problem.axes)
    return borders.folded(result, by_axis(problem))


def linear_problem(random, **options):
    problem = random_problem(random, dtypes=FLOATS, **options)
    problem = with_borders(random, problem) if random.random() < 0.3 else problem
    if isinstance(problem.reduction, Total):
        return replace(problem, reduction=replace(problem.reduction, power=1.0, absolute=False, skip_nan=False))
    return replace(problem, numbering=None)


def layouts(problem):
    """Those of the gradient's inputs, and of its output."""
    inputs = {"source": Layout.dense(problem.output_shape, problem.dtype), **planning.saved_layouts(problem, None)}
    return inputs, {"destination": Layout.dense(problem.shape, problem.dtype)}


def check(random, problem, target, choose, accumulates):
    x, grad = (random_input(random, shape, problem.dtype) for shape in (problem.shape, problem.output_shape))
    order, (given, outputs) = tuple(range(x.ndim)), layouts(problem)
    inputs = {"source": (given["source"], grad)}
    if "winners" in given:
        options = forward_planning.Options(order, saves_winners=True)
        _, winners = run_guarded(
            random,
            lambda operands, _: forward_planning.plan(problem, operands, target, options),
            {"source": (outputs["destination"], x)},
            {"destination": given["source"], "indices": given["winners"]},
        )
        inputs["winners"] = given["winners"], winners

    def steps(operands, accumulate):
        return planning.sharing_steps(
            replace(problem, epilogue=Epilogue(accumulate=accumulate)), order, operands, target, choose
        )

    (result,) = run_guarded(random, steps, inputs, outputs, accumulates, {"winners": WINNERS_MARGIN})
    with np.errstate(invalid="ignore"):
        expected, sizes = (expected_gradient(problem, x, g) for g in (grad.astype(float), abs(grad.astype(float))))
    limits = ml_dtypes.finfo(problem.dtype)
    bound = SUM_BOUND[max(problem.dtype.itemsize, 4)] + float(limits.eps)
    assert_within(result, expected, bound * abs(sizes) + float(limits.smallest_subnormal))


def check_suitable(cases, random, target, suits, choose, **options):
    while not suits(problem := linear_problem(random, **options)):
        pass
    accumulates = random.random() < 0.3
    cases(
        problem,
        lambda problem: other if (other := resized(random, problem)) and suits(other) else None,
        lambda problem: check(random, problem, target, choose, accumulates),
    )


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize(
    "strategy", [gather, fill, phases, spans, scatter], ids=lambda own: own.__name__.split(".")[-1]
)
def test_strategy(strategy, seed, cases):
    random = Random(f"{strategy.__name__} {seed}")
    target = random.choice(TARGETS)
    if random.random() < 0.5:  # many small tasks
        target = replace(target, l1_bytes=128, l2_bytes=2048)

    def choose(view, target):  # A strip of a border may not suit the strategy.
        return strategy.schedule(view, target) or gather.schedule(view, target)

    def suits(problem):
        view = planning.view_of(problem, tuple(range(len(problem.shape))), numbered(*layouts(problem)))
        return strategy.schedule(view, target)

    check_suitable(cases, random, target, suits, choose, whole=strategy is fill)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_an_average_over_stretches_of_cells(seed, cases):
    random = Random(f"runs {seed}")
    target = random.choice(TARGETS)

    def suits(problem):
        view = planning.view_of(problem, tuple(range(len(problem.shape))), numbered(*layouts(problem)))
        return isinstance(gather.schedule(view, target), gather.Stretches)

    check_suitable(cases, random, target, suits, gather.schedule)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_mirrored(seed, cases):
    random = Random(f"mirrored {seed}")
    check_suitable(cases, random, random.choice(TARGETS), mirrored.pays, None)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_an_adaptive_average_along_its_rows_first(seed, cases):
    random = Random(f"rows first {seed}")

    def suits(problem):
        return rows_first.pays(problem, tuple(range(len(problem.shape))))

    check_suitable(cases, random, random.choice(TARGETS), suits, None)


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_slope(seed, cases):
    random = Random(f"slope {seed}")
    target, accumulates = random.choice(TARGETS), random.random() < 0.3
    dtypes = [np.dtype(random.choice(FLOATS)) for _ in range(3)]  # of the gradient, the result and the points
    power = Power(random.choice([1.0, 2.0, 0.5, -1.0, -2.0]), *(random.random() < 0.5 for _ in range(3)))

    def draw(_=None):
        return random.randint(1, random.choice([20, 300, 30_000]))

    def check_one(size):
        gradient, result, point = (Layout.dense((size,), dtype) for dtype in dtypes)
        inputs = [random_input(random, (size,), dtype) for dtype in dtypes[::2]]
        given = {"gradient": (gradient, inputs[0]), "point": (point, inputs[1])}

        def steps(operands, accumulate):
            own = {name: operands[name] for name in given}
            return elementwise_steps(power, own, operands["destination"], target, Epilogue(accumulate=accumulate))

        with np.errstate(all="ignore"):
            (got,) = run_guarded(random, steps, given, {"destination": result}, accumulates)
            grad, x = (array.astype(float) for array in inputs)
            slope = np.copysign(abs(x) ** power.exponent, x) if power.absolute else x**power.exponent
            flat = (x == 0) & power.flat_at_zero | np.isnan(x) & power.flat_at_nan
            expected, limits = np.where(flat, 0, grad * slope).astype(got.dtype), ml_dtypes.finfo(got.dtype)
        bound = (1e-6 + float(limits.eps)) * abs(expected.astype(float)) + float(limits.smallest_subnormal)
        assert_within(got, expected, bound)

    cases(draw(), draw, check_one)
