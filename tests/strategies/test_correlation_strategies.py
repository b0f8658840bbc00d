"""The kernel of a correlation against the reference, over random geometry, on each schedule, between guard pages."""

import functools
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from sash.correlation import planning, tiles
from sash.correlation.weights import prepared
from sash.dialects import plain
from sash.reference.correlation import correlate
from sash.runtime.layout import Layout
from tests.guards import SEEDS, TARGETS, run_guarded


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_correlating(seed, cases, monkeypatch):
    random, numbers = Random(f"correlating {seed}"), np.random.default_rng(seed)
    monkeypatch.setattr(tiles, "_SMALL_TILE", random.choice([64, 2**13]))
    target = replace(random.choice(TARGETS), l2_bytes=random.choice([2**12, 2**19]))
    rank, dtype = random.randint(1, 3), random.choice(["uint8", "int64", "float16", "float32", "float64"])
    axes = tuple(sorted(random.sample(range(rank), random.randint(1, rank))))
    sizes = [random.randint(1, 4) for _ in axes]
    kernel = functools.reduce(np.multiply.outer, [numbers.integers(-1, 3, size) for size in sizes])
    kernel = kernel if random.random() < 0.5 else numbers.integers(-2, 3, sizes)
    stride, dilation = ([random.choice([1, 1, 2, 3, 7]) for _ in axes] for _ in range(2))
    if seed % 3 == 0:  # Then neighbouring rows share their loads.
        kernel, dilation = numbers.choice([-2, -1, 1, 2], [random.randint(3, 5) for _ in axes]), stride
    border = random.choice([None, 2, "reflect", "symmetric", "edge", "wrap"])
    op = plain.correlate(axes=axes, stride=stride, dilation=dilation, padding="same", border=border)

    def drawn(_=None):
        shape = [random.randint(1, random.choice([4, 20, 300 // rank])) for _ in range(rank)]
        return op.resolve(np.zeros(shape, dtype), kernel)

    def check(problem):
        x = numbers.integers(0, 4, problem.shape).astype(dtype)  # Such sums are exact in every type.
        weights, form = prepared(kernel, problem.dtype, problem.result_dtype)
        (result,) = run_guarded(
            random,
            lambda operands, _: planning.plan(problem, operands, target, form),
            {"source": (Layout.of(x), x), "weights": (Layout.of(weights), weights)},
            {"destination": Layout.dense(problem.output_shape, problem.result_dtype)},
        )
        np.testing.assert_array_equal(result, correlate(problem, x, kernel), strict=True)

    cases(drawn(), drawn, check)
