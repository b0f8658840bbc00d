"""Each convolution strategy against the reference, over random geometry, on each schedule, between guard pages."""

import os
from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

from sash.convolution import planning
from sash.convolution.blocking import filters_in_lanes, groups_in_lanes, has_thin_groups
from sash.convolution.contraction import AxisTaps, describe
from sash.convolution.strategies import (
    clipped,
    depthwise,
    direct,
    dots,
    groups,
    pointwise,
    rows,
    weight_gradient,
    winograd,
)
from sash.convolution.strategies.unfolded import planning as unfolded
from sash.convolution.tiling import Footprint, Tiler
from sash.epilogue import Epilogue
from sash.geometry.axes import Axis
from sash.problems import Convolution, ConvolutionTypes, arithmetic_dtype
from sash.programs.factory import numbered
from sash.reference import convolution as reference
from sash.reference.epilogue import apply_epilogue
from sash.runtime.layout import Layout, order_of
from tests.guards import SEEDS, TARGETS, run_guarded
from tests.problems import (
    FLOATS,
    Gaps,
    assert_within,
    bound_after,
    epilogue_inputs,
    nearby,
    random_border,
    random_epilogue,
)

MOST_PRODUCTS = float(os.environ.get("SASH_TEST_PRODUCTS", 6e7))  # in one case
STRATEGIES = {
    "dense": direct,
    "in place": direct,
    "depthwise": depthwise,
    "groups": groups,
    "clipped": clipped,
    "dots": dots,
    "pointwise": pointwise,
    "rows": rows,
    "winograd": winograd,
}


def random_axis(random, longest, overlaps, strides=(1, 1, 2, 2, 3, 5)):
    while True:
        kernel, stride = random.choice([1, 1, 2, 3, 4, 7]), random.choice(strides)
        dilation = random.choice([1, 1, 1, 2, 3, 11])
        if overlaps:
            stride = random.choice([1, 1, 1, 2, 2, 3, 4])
            kernel = stride + random.choice([1, 2, 2, 2, 3, 4, 6, 10])
            dilation = random.choice([1, 1, 1, 2, 3]) if stride == 1 else 1
        left, right = (random.choice([0, 0, 1, kernel // 2 * dilation, random.randint(0, 9)]) for _ in range(2))
        axis = Axis(random.randint(1, longest), kernel, stride, dilation, left, right - (random.random() < 0.1))
        if axis.outputs > 0:
            return axis


def random_problem(random, name):
    rank = random.choice([1, 2, 2, 2, 3])
    overlapping = [name == "winograd" and random.random() < 0.8 for _ in range(rank)]
    overlapping[random.randrange(rank)] = name == "winograd"
    windows = tuple(random_axis(random, {1: 300, 2: 30, 3: 9}[rank], own) for own in overlapping)
    if name == "pointwise":
        windows = tuple(Axis(axis.size, 1) for axis in windows)
    if name in ("clipped", "groups") and random.random() < 0.25:  # A long row of taps slides through the registers.
        count, sides = random.choice([8, 19, 40]), [1, random.choice([1, 1, 2])]
        kernel, stride = random.choice([9, 13, 17, 31]), random.choice([1, 1, 2])
        windows = (*windows[:-1], Axis(random.randint(1, 30), kernel, stride, 1, kernel // 2, kernel // 2))
    elif name == "clipped" and random.random() < 0.3:
        count, sides = random.choice([8, 19]), [random.choice([1, 2, 4]), 4]
    elif name == "depthwise":
        count, sides = random.choice([1, 2, 3, 8, 19, 70, 150]), [1, 1]
        if random.random() < 0.3:  # A wide filter has long blocks where they divide the row.
            size, kernel = random.choice([14, 16, 28, 42, 48]), random.choice([4, 5, 7, 9, 11])
            windows = (*windows[:-1], Axis(size, kernel, 1, 1, kernel // 2, (kernel - 1) // 2))
    elif name == "groups":
        count, sides = random.choice([2, 3, 8, 19, 70, 150]), [random.choice([1, 1, 1, 2, 3, 4]) for _ in range(2)]
    elif name == "rows":
        count, sides = random.choice([1, 3]), [1, random.choice([1, 1, 5])]
        windows = (*windows[:-1], random_axis(random, 90, overlaps=False, strides=[1]))
    elif name == "dots":
        count, sides = random.choice([1, 1, 3]), [random.choice([1, 1, 2, 3, 4]), random.choice([8, 13, 37, 64, 530])]
        if random.random() < 0.4:
            kernel, stride, left = (random.choice([2, 3, 4]) * np.array([random.randint(1, 4), 2, 1])).tolist()
            windows = (*windows[:-1], Axis(random.randint(16, 60), kernel, stride, 1, left * random.randint(0, 2)))
    elif name == "in place":
        count, sides = random.choice([1, 1, 2]), [random.choice([16, 64, 80, 192]), random.choice([3, 16, 256])]
    else:
        choices = [1, 3, 4, 8, 16, 24, 37, 130, 150]
        count, sides = random.choice([1, 1, 1, 2, 3]), [random.choice(choices) for _ in range(2)]
    dtype = np.dtype(random.choice(FLOATS[: 6 if name == "in place" else None]))
    types = ConvolutionTypes.uniform(dtype)
    if name != "in place" and random.random() < 0.15:
        source, weights, destination = (np.dtype(random.choice(FLOATS[4:])) for _ in range(3))
        types = ConvolutionTypes(source, weights, arithmetic_dtype(source, weights, destination), destination)
    if name != "pointwise" and random.random() < 0.3:
        windows = tuple(random_border(random, axis, dtype) for axis in windows)
    transposed, epilogue = random.random() < 0.4, random_epilogue(random, types.accumulator)
    sides = sides if transposed else sides[::-1]  # the first is what is written
    problem = Convolution(random.choice([1, 1, 2, 5]), count, *sides, windows, transposed, types, epilogue)
    return problem if is_quick(problem) else random_problem(random, name)


def is_quick(problem):
    return np.prod(problem.features_shape) * np.prod(problem.weight_shape[2:]) < MOST_PRODUCTS


def resized(random, problem):
    windows = tuple(replace(axis, size=nearby(random, axis.size)) for axis in problem.windows)
    other = replace(problem, batch=random.randint(1, random.choice([2, 5, 20])), windows=windows)
    return other if all(axis.outputs > 0 for axis in windows) and is_quick(other) else None


def normal(random, layout):
    return layout, np.random.default_rng(random.getrandbits(32)).standard_normal(layout.shape).astype(layout.dtype)


def sum_bound(sums, accumulator):
    """The documented bound: 1e-5 of the largest sum in float32."""
    return (1e-13 if accumulator.itemsize == 8 else 1e-5) * abs(sums).max()


def assert_close(got, expected, bound):
    """Within the bound, beyond the rounding to the result's type."""
    limits = ml_dtypes.finfo(got.dtype)
    assert_within(got, expected, bound + abs(expected) * float(limits.eps) + float(limits.smallest_subnormal))


def random_target(random):
    """Half have tiny caches, and so many tiles and prefetches."""
    target, l2_bytes = random.choice(TARGETS), random.choice([2**14, 2**19])
    return replace(target, l2_bytes=l2_bytes, l3_bytes=l2_bytes**2 // 2**14, cores=random.choice([1, 2, 16]))


class Arrays:
    """Draws the layouts of one problem's arrays, in the same way for every size."""

    def __init__(self, random, rank, channels_last):
        self._orders = [order_of(rank, channels_last=own) for own in channels_last]
        self._gaps, self._weight_order = (
            [Gaps(random, rank) for _ in channels_last],
            random.sample(range(rank + 1), rank + 1),
        )

    def layout(self, number, shape, dtype):
        return self._gaps[number].layout(shape, dtype, self._orders[number])

    def weights(self, problem):
        return Layout.dense(problem.weight_shape, problem.types.weights, self._weight_order)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("name", STRATEGIES)
def test_contraction(name, seed, cases):
    random = Random(f"{name} {seed}")
    target, accumulates, kept_bytes = random_target(random), random.random() < 0.3, random.choice([None, 2**40])

    def takers(contraction, sizes):
        if name == "clipped":
            blocking = (groups_in_lanes if has_thin_groups(contraction, target) else filters_in_lanes)(
                contraction, target
            )
            found = clipped.candidates(contraction, blocking, target)
        else:
            found = STRATEGIES[name].candidates(contraction, target, *[kept_bytes] * (name == "winograd"))
        return [strategy for strategy in found if strategy.cycles(sizes) < np.inf]

    def choose(problem, contraction, sizes, target, options):  # A copy into another layout may not suit the strategy.
        return Random(seed).choice(takers(contraction, sizes) or direct.candidates(contraction, target))

    def operands_of(problem):
        types, shape = problem.types, problem.output_shape
        inputs = {"source": arrays.layout(0, problem.input_shape, types.source), "weights": arrays.weights(problem)}
        others = epilogue_inputs(random, problem.epilogue, arrays.layout(2, shape, types.source), 1, types.weights)
        return inputs, others, {"destination": arrays.layout(1, shape, types.destination)}

    def if_taken(problem):
        if not problem:
            return None
        inputs, others, outputs = operands_of(problem)
        operands = numbered(inputs | {name: layout for name, (layout, _) in others.items()}, outputs)
        return problem if takers(*describe(problem, operands)) else None

    def check(problem):
        layouts, others, outputs = operands_of(problem)
        inputs = {name: normal(random, layout) for name, layout in layouts.items()}

        def steps(operands, accumulate):
            own = replace(problem, epilogue=problem.epilogue._replace(accumulate=accumulate))
            found = planning.plan(own, operands, target, planning.Options(), choose).steps
            return [step._replace(fallback=lambda: pytest.fail("finite data needed a fallback")) for step in found]

        (y,) = run_guarded(random, steps, inputs | others, outputs, accumulates)
        sums = (reference.transposed if problem.transposed else reference.forward)(
            problem, *(a for _, a in inputs.values())
        )
        values, accumulator = {name: array for name, (_, array) in others.items()}, problem.types.accumulator
        bound = bound_after(problem.epilogue, sums, sum_bound(sums, accumulator), values, 1, accumulator.itemsize)
        assert_close(y, apply_epilogue(problem.epilogue, sums, values), bound)

    problem = None
    while not problem:
        problem, usual = random_problem(random, name), name == "in place" or random.random() < 0.5
        arrays = Arrays(random, len(problem.image_shape), [usual ^ (random.random() < 0.15) for _ in range(3)])
        problem = if_taken(problem)
    cases(problem, lambda problem: if_taken(resized(random, problem)), check)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_unfolded(seed, cases, monkeypatch):
    random = Random(f"unfolded {seed}")
    monkeypatch.setattr(unfolded, "_FEWEST_WEIGHTS", 0)
    target, dtype, rank = random_target(random), np.dtype(random.choice("ffd")), random.choice([1, 2, 2, 3])
    order = random.choice([(0, 1, *random.sample(range(2, 3 + rank), 1 + rank)), tuple(range(3 + rank))])

    def if_taken(problem):
        weights = problem and Layout.dense(problem.weight_shape, dtype, order)
        return problem if problem and unfolded.cycles(problem, weights, target) < np.inf else None

    def check(problem):
        weights, shape = Layout.dense(problem.weight_shape, dtype, order), problem.output_shape
        inputs = {
            "source": normal(random, arrays.layout(0, problem.input_shape, dtype)),
            "weights": normal(random, weights),
        }
        others = epilogue_inputs(random, problem.epilogue, arrays.layout(2, shape, dtype), 1, dtype)

        def steps(operands, accumulate):
            own = replace(problem, epilogue=problem.epilogue._replace(accumulate=accumulate))
            return unfolded.steps(own, operands, target)

        (y,) = run_guarded(
            random, steps, inputs | others, {"destination": arrays.layout(1, shape, dtype)}, seed % 3 == 0
        )
        sums = (reference.transposed if problem.transposed else reference.forward)(
            problem, *(a for _, a in inputs.values())
        )
        values = {name: array for name, (_, array) in others.items()}
        bound = bound_after(problem.epilogue, sums, sum_bound(sums, dtype), values, 1, dtype.itemsize)
        assert_close(y, apply_epilogue(problem.epilogue, sums, values), bound)

        shapes = {"image": problem.image_shape, "features": problem.features_shape}
        inputs = {name: normal(random, arrays.layout(n, shapes[name], dtype)) for n, name in enumerate(shapes)}

        def gradient_steps(operands, _):
            return unfolded.weight_gradient_steps(problem, *operands.values(), target)

        (gradient,) = run_guarded(random, gradient_steps, inputs, {"gradient": weights})
        expected = reference.weight_gradient(problem, *(array for _, array in inputs.values()))
        assert_close(gradient, expected, sum_bound(expected, dtype))

    problem, arrays = None, Arrays(random, 2 + rank, [random.random() < 0.5 for _ in range(3)])
    while not problem:
        windows = tuple(
            random_axis(random, 6, False) if seed % 8 else Axis(random.randint(1, 4), 1) for _ in range(rank)
        )
        sizes = random.choice([1, 1, 3]), random.choice([1, 1, 3]), random.choice([1, 5, 16, 37, 150])
        rest = random.random() < 0.5, ConvolutionTypes.uniform(dtype), random_epilogue(random, dtype)
        problem = if_taken(Convolution(*sizes, random.choice([3, 30, 131, 700]), windows, *rest))
    cases(problem, lambda problem: if_taken(resized(random, problem)), check)


@pytest.mark.parametrize("spaced", ["source", "destination", "residual"])
def test_rows_of_one_cell_with_gaps_between_them(spaced):
    """Such an array lies with its channels first, yet its rows cannot be read as one long row."""
    random, dtype = Random(0), np.dtype("f4")
    windows, epilogue = (Axis(200, 1), Axis(1, 1)), Epilogue(residual=True)
    problem = Convolution(1, 1, 8, 8, windows, False, ConvolutionTypes.uniform(dtype), epilogue)
    layouts = dict.fromkeys(["source", "residual", "destination"], Layout.dense(problem.input_shape, dtype))
    layouts |= {spaced: Layout(problem.input_shape, dtype, (3200, 400, 2, 2))}
    layouts["weights"], outputs = Layout.dense(problem.weight_shape, dtype), {"destination": layouts.pop("destination")}
    inputs = {name: normal(random, layout) for name, layout in layouts.items()}

    def choose(problem, contraction, sizes, target, options):
        takers = [own for own in pointwise.candidates(contraction, target) if own.cycles(sizes) < np.inf]
        return (takers or direct.candidates(contraction, target))[0]

    def steps(operands, _):
        return planning.plan(problem, operands, TARGETS[0], planning.Options(), choose).steps

    (y,) = run_guarded(random, steps, inputs, outputs)
    sums = reference.forward(problem, inputs["source"][1], inputs["weights"][1])
    assert_close(y, sums + inputs["residual"][1], sum_bound(sums, dtype))


@pytest.mark.parametrize("seed", SEEDS[::3])
@pytest.mark.parametrize("name", ["dense", "groups"])
def test_weight_gradient(name, seed, cases, monkeypatch):
    random = Random(f"weights {name} {seed}")
    monkeypatch.setattr(weight_gradient, "has_thin_groups", lambda *_: name == "groups")
    monkeypatch.setattr(unfolded, "_MOST_POSITIONS", 0)
    monkeypatch.setattr(weight_gradient, "_POSITIONS_OF_A_SLAB", random.choice([8, 400]))
    problem, target = random_problem(random, name), random_target(random)
    arrays = Arrays(random, len(problem.image_shape), [random.random() < 0.5 for _ in range(2)])

    def check(problem):
        layouts = (
            arrays.layout(0, problem.image_shape, problem.types.source),
            arrays.layout(1, problem.features_shape, problem.types.destination),
        )
        inputs = {"image": normal(random, layouts[0]), "features": normal(random, layouts[1])}

        def steps(operands, _):
            return planning.weight_gradient_steps(problem, *operands.values(), target)

        (gradient,) = run_guarded(random, steps, inputs, {"gradient": arrays.weights(problem)})
        expected = reference.weight_gradient(problem, *(array for _, array in inputs.values()))
        assert_close(gradient, expected, sum_bound(expected, problem.types.accumulator))

    cases(problem, lambda problem: resized(random, problem), check)


@pytest.mark.parametrize("dilation", [3, 6, 8])
def test_the_tiles_of_a_dilated_volume_are_not_nearly_all_halo(dilation):
    axis = AxisTaps(kernel=3, dilation=dilation, left=dilation)
    footprints = [Footprint.of(AxisTaps(), may_skip=True), Footprint.of(axis, may_skip=True, is_depth=True)]
    footprints += [Footprint.of(axis, may_skip=True)] * 2
    tiles = Tiler(footprints, most_patch_cells=256).tiles([1, 32, 32, 32], 256)
    assert tiles.most_patch_cells < 2 * 27 * tiles.most_positions
