"""Sums of long windows that move one cell at a time."""

import random

import numpy as np
import pytest

import sash
from sash.dialects import plain


@pytest.mark.parametrize("seed", range(24))
def test_against_the_reference(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    window, size = rng.choice([100, 129, 257, 700]), rng.choice([150, 801, 1500])
    padding = "same" if size < window + 110 else rng.choice([0, "same_lower", ((window + 9, 3),)])
    x = values.uniform(0, 99, (2, size)).astype(["float64", "float32", "uint8"][seed % 3])
    if x.dtype.kind == "f":
        x[0, values.integers(size, size=2)] = np.nan
    make = rng.choice([plain.avg_pool, plain.avg_pool, plain.sum_pool, plain.lp_pool])
    op = make(window, stride=1, padding=padding, axes=-1, skip_nan=seed % 2 == 0)
    assert op.explain(x.shape).strategy == "rolling"
    tolerance = 2e-6 if x.dtype == np.float32 else 1e-13
    np.testing.assert_allclose(op(x), sash.reference.evaluate(op, x), rtol=tolerance, strict=True)


@pytest.mark.parametrize("outlier", [1e300, np.inf, np.nan])
@pytest.mark.parametrize("window", [100, 20_000])
def test_an_outlier_stays_in_its_windows(window, outlier):
    x = np.ones(100_000)
    x[54_321] = outlier
    (changed,) = np.nonzero(sash.avg_pool(x, window, stride=1) != 1)
    np.testing.assert_array_equal(changed, np.arange(54_321 - window + 1, 54_322))
