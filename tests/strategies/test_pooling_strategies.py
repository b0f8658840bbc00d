"""Each pooling strategy against the reference, over random geometry, on each schedule, between guard pages."""

from dataclasses import replace
from math import prod
from random import Random

import numpy as np
import pytest

import sash
from sash.codegen import rows
from sash.dialects import plain
from sash.epilogue import Epilogue
from sash.geometry.axes import Axis
from sash.geometry.policies import Extremum
from sash.pooling import planning, slabs
from sash.pooling.strategies import direct, rolling, streamed, whole
from sash.pooling.strategies import unpool as unpool_strategy
from sash.pooling.strategies.fused import schedule as fused
from sash.pooling.strategies.separable import schedule as separable
from sash.problems import Unpooling, is_float
from sash.programs import pooling
from sash.programs.arrays import ArrayProgram
from sash.programs.factory import numbered
from sash.reference.pooling import unpool
from sash.runtime.layout import Layout
from tests.guards import SEEDS, TARGETS, run_guarded
from tests.problems import (
    FLOATS,
    INTEGERS,
    Gaps,
    assert_matches_reference,
    epilogue_inputs,
    random_epilogue,
    random_input,
    random_problem,
    resized,
    with_borders,
)


def with_extras(random, problem):
    """Perhaps with borders and crops, another type for the result, and an epilogue."""
    problem = with_borders(random, problem) if random.random() < 0.25 else problem
    if not is_float(problem.dtype) or (isinstance(problem.reduction, Extremum) and problem.reduction.floor):
        return problem
    result_dtype = np.dtype(random.choice(FLOATS[4:])) if random.random() < 0.1 else problem.result_dtype
    epilogue, channel_axis = (
        random_epilogue(random, problem.dtype, result_dtype),
        random.choice([0, len(problem.shape) - 1]),
    )
    return replace(problem, result_dtype=result_dtype, epilogue=epilogue, channel_axis=channel_axis)


def check(cases, random, draw, strategy, wanted=bool, **machine):
    """`draw` gives problems, until the strategy has a wanted schedule for one. The keywords change the caches."""
    target, accumulates = replace(random.choice(TARGETS), **machine), random.random() < 0.3

    def choose(view, target):  # A section at a border may be too small for the strategy.
        return strategy.schedule(view, target) or direct.schedule(view, target)

    def layouts(problem):
        order = tuple(range(len(problem.shape)))
        output_order = order[::-1] if changes_order else order
        outputs = {"destination": gaps[1].layout(problem.output_shape, problem.result_dtype, output_order)}
        if problem.numbering:
            outputs["indices"] = outputs["destination"]._replace(dtype=np.dtype(problem.numbering.dtype))
        residual = gaps[2].layout(problem.output_shape, problem.dtype)
        others = epilogue_inputs(random, problem.epilogue, residual, problem.channel_axis, problem.dtype)
        return gaps[0].layout(problem.shape, problem.dtype), others, outputs, planning.Options(order, chooser=choose)

    def if_taken(problem):
        if not problem:
            return None
        source, others, outputs, options = layouts(problem)
        operands = numbered({"source": source} | {name: layout for name, (layout, _) in others.items()}, outputs)
        schedule = strategy.schedule(planning.view_of(problem, operands, target, options), target)
        return schedule and wanted(schedule) and problem

    def check_one(problem):
        source, others, outputs, options = layouts(problem)
        x = random_input(random, problem.shape, problem.dtype)

        def steps(operands, accumulate):
            own = replace(problem, epilogue=problem.epilogue._replace(accumulate=accumulate))
            return planning.plan(own, operands, target, options)

        results = run_guarded(random, steps, {"source": (source, x), **others}, outputs, accumulates)
        assert_matches_reference(problem, x, results, **{name: values for name, (_, values) in others.items()})

    first = None
    while not first:
        problem, changes_order = with_extras(random, draw()), random.random() < 0.08
        gaps = [Gaps(random, len(problem.shape)) for _ in range(3)]
        first = if_taken(problem)
    cases(first, lambda problem: if_taken(resized(random, problem)), check_one)


@pytest.mark.parametrize("seed", SEEDS)
def test_direct(seed, cases):
    random = Random(f"direct {seed}")
    check(cases, random, lambda: random_problem(random), direct)


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_direct_with_streaming_stores(seed, cases):
    random = Random(f"streaming {seed}")
    problem = random_problem(random, inner=16 * random.randint(1, 9), dtypes=["float32", "float64"])
    check(cases, random, lambda: replace(problem, numbering=None), direct, l3_bytes=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_whole(seed, cases):
    random = Random(f"whole {seed}")
    check(cases, random, lambda: random_problem(random, inner=1, whole=True), whole)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_whole_with_windows_end_to_end(seed, cases):
    random = Random(f"end to end {seed}")

    def draw():
        problem, kernel = random_problem(random, inner=1), random.randint(256, 2100)
        axis = Axis(random.randint(kernel, 5 * kernel), kernel, kernel, right=random.choice([0, kernel - 1]))
        return replace(problem, shape=(random.randint(1, 3), axis.size, 1), axes=(1,), windows=(axis,))

    check(cases, random, draw, whole)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_rolling(seed, cases):
    random = Random(f"rolling {seed}")

    def draw():
        problem, kernel = random_problem(random, inner=1), random.randint(3, 70)
        left, right = (random.choice([0, random.randint(0, 2 * kernel)]) for _ in range(2))
        axis = Axis(random.randint(max(kernel - left - right, 1), 160), kernel, left=left, right=right)
        if getattr(problem.reduction, "truncate", False):  # Its dialect has no windows without a cell.
            return draw()
        return replace(problem, shape=(random.randint(1, 3), axis.size, 1), axes=(1,), windows=(axis,))

    check(cases, random, draw, rolling)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_global_pool_in_slabs(seed, cases, monkeypatch):
    random = Random(f"slabs {seed}")
    monkeypatch.setattr(slabs, "_FEWEST_ROWS", random.choice([2, 32]))
    monkeypatch.setattr(slabs, "_VECTORS_A_SUM", random.choice([2, 32]))

    def draw():
        problem = random_problem(random, whole=True)
        return replace(problem, numbering=None) if prod(problem.shape[1:-1]) >= 128 else draw()

    check(cases, random, draw, direct, l1_bytes=random.choice([16, 2048]))


@pytest.mark.parametrize("shape", [(1, 1, 1021, 1031), (1, 1021, 131, 24)], ids=str)
@pytest.mark.parametrize("pool", [plain.avg_pool, plain.max_pool])
def test_a_global_pool_of_one_plane_has_tasks_for_many_threads(pool, shape):
    axes = (2, 3) if shape[1] == 1 else (1, 2)
    op, x = pool([shape[axis] for axis in axes], axes=axes), np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_allclose(op(x), sash.reference.evaluate(op, x.astype(float)), rtol=1e-6)
    y, pullback = op.vjp(x)
    np.testing.assert_allclose((pullback(np.ones_like(y))[0] * x).sum(axes, float, keepdims=True), y, rtol=1e-6)
    problem = op.resolve(x)
    operands = numbered({"source": Layout.of(x)}, {"destination": Layout.dense(problem.output_shape, x.dtype)})
    assert planning.plan(problem, operands, TARGETS[0], planning.Options((0, 1, 2, 3)))[0].tasks >= 64


@pytest.mark.parametrize("seed", SEEDS)
def test_fused(seed, cases, monkeypatch):
    random = Random(f"fused {seed}")
    monkeypatch.setattr(rows, "_SEGMENT", random.choice([32, rows._SEGMENT]))
    for name in "split_along_lanes", "split_across_lanes":
        monkeypatch.setattr(fused, name, getattr(rows, name).__wrapped__)
    machine = {"l1_bytes": random.choice([128, 2**15]), "l3_bytes": random.choice([0, 2**24])}
    check(cases, random, lambda: random_problem(random), fused, **machine)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_streamed(seed, cases):
    random = Random(f"streamed {seed}")
    check(cases, random, lambda: random_problem(random, inner=random.randint(16, 300)), streamed)


@pytest.mark.parametrize("seed", SEEDS)
def test_separable(seed, cases):
    random = Random(f"separable {seed}")
    check(cases, random, lambda: random_problem(random), separable)


@pytest.mark.parametrize("seed", SEEDS)
def test_separable_in_many_tiles_and_bands(seed, cases):
    random = Random(f"tiles {seed}")
    check(cases, random, lambda: random_problem(random), separable, l1_bytes=random.choice([128, 512, 4096]))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_crop_that_leaves_less_than_a_vector_of_a_row(target):
    lanes = target.vector_bytes // 4
    x, axis = -np.random.default_rng(0).random((9, lanes + 1), np.float32), Axis(lanes + 1, 2, left=-3, right=2)
    problem = replace(plain.max_pool(2, axes=1).resolve(x), windows=(axis,))
    options = planning.Options((0, 1), chooser=separable.schedule)
    inputs, outputs = {"source": (Layout.of(x), x)}, {"destination": Layout.dense(problem.output_shape, x.dtype)}
    results = run_guarded(
        Random(0), lambda operands, _: planning.plan(problem, operands, target, options), inputs, outputs
    )
    assert_matches_reference(problem, x, results)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("strategy", [fused, separable], ids=["fused", "separable"])
def test_a_border_that_the_kernel_reads_at_the_ends_of_its_rows(strategy, seed, cases):
    random = Random(f"row border {seed}")

    def draw():
        problem = with_borders(random, random_problem(random))
        row = problem.windows[-1]
        return problem if row.border and (row.left > 0 or row.end > row.size) else draw()

    check(cases, random, draw, strategy, lambda own: own.frame.border, l1_bytes=random.choice([128, 512, 2**15]))


@pytest.mark.parametrize("border", ["reflect", "wrap", 2])
@pytest.mark.parametrize(("window", "stride", "streams"), [(3, 2, True), (15, 1, False)])
def test_an_image_has_strips_only_at_its_top_and_bottom(window, stride, streams, border):
    """The interior of several planes has gaps, which must not cost it its streaming stores."""
    x, random, schedules = np.random.default_rng(0).random((3, 21, 128), np.float32), Random(0), []
    problem = plain.avg_pool(window, stride=stride, padding=window // 2, border=border, axes=(1, 2)).resolve(x)

    def choose(view, target):
        schedules.append(planning.choose(view, target))
        return schedules[-1]

    def steps(operands, _):
        found = planning.plan(
            problem, operands, replace(TARGETS[0], l3_bytes=0), planning.Options((0, 1, 2), False, choose)
        )
        assert len(found) == 5  # These pool the interior, and gather and pool each strip.
        return found

    outputs = {"destination": Layout.dense(problem.output_shape, x.dtype)}
    assert_matches_reference(problem, x, run_guarded(random, steps, {"source": (Layout.of(x), x)}, outputs))
    assert any(own.frame.streams for own in schedules if own.frame.pitches.destination) == streams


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
        values, output = Layout.dense(x.shape, dtype), Layout.dense(problem.output_shape, dtype)

        def run(source, array, destination, is_gradient):
            def steps(operands, accumulate):
                own = replace(problem, epilogue=Epilogue(accumulate=accumulate))
                return unpool_strategy.plan(own, tuple(range(x.ndim)), operands, target, is_gradient=is_gradient)

            inputs = {"source": (source, array), "indices": (values._replace(dtype=index), indices)}
            return run_guarded(random, steps, inputs, {"destination": destination}, accumulates)[0]

        y = run(values, x, output, is_gradient=False)
        assert y.tobytes() == unpool(problem, x, indices).tobytes()
        if is_float(dtype):
            grad = random_input(random, y.shape, dtype)
            got = run(output, grad, values, is_gradient=True)
            planes, named = (array.reshape(len(x), -1, x.shape[-1]) for array in (grad.astype(float), indices))
            expected = np.where(named < 0, 0, np.take_along_axis(planes, named.astype(int), 1))
            np.testing.assert_array_equal(got.astype(float), expected.reshape(x.shape))

    cases(draw(), draw, check_one)


@pytest.mark.parametrize("inner", [1, 32])
def test_the_dilation_of_one_tap_does_not_move_an_index(inner):
    x = np.array([0, 1, 5, 2], np.float32).reshape(4, 1, 1).repeat(inner, 2)
    values, indices = sash.max_pool(x, (4, 1), dilation=(1, 2), axes=(0, 1), return_indices=True)
    assert (values == 5).all() and (indices == 2).all()


@pytest.mark.parametrize("inner", [1, 32])
def test_an_odd_last_row_leaves_the_row_before_it_alone(inner):
    """The last pair of rows overlaps the pair before, and sums their common row in another order."""
    x = np.random.default_rng(0).standard_normal((7, 90, inner), np.float32)
    odd, even = (sash.sum_pool(rows, 3, stride=1, axes=(0, 1)) for rows in (x, x[:-1]))
    np.testing.assert_array_equal(odd[:-1], even)


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (0, 2, 3, 4, 1)], ids=["channels first", "channels last"])
@pytest.mark.parametrize("kernel", [(1, 2, 2), (1, 1, 2), (3, 1, 1), (1, 2, 1), (1, 1, 1)], ids=str)
def test_an_epilogue_finds_its_channel_beside_pooled_axes_of_one_tap(kernel, order):
    random, epilogue = Random(0), Epilogue(bias=True, scale=True, residual=True)
    x = random_input(random, (2, 5, 3, 4, 6), np.dtype(np.float32))
    problem = replace(plain.max_pool(kernel).resolve(x), epilogue=epilogue)
    program = ArrayProgram(pooling.forward, problem, planning.Options(order), order)
    inputs = epilogue_inputs(random, epilogue, program.program.outputs[0], 1, x.dtype)
    operands = {name: values for name, (_, values) in inputs.items()}
    assert_matches_reference(problem, x, program.run(x, *operands.values()), **operands)
