"""Sums of long windows that move one cell at a time."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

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


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("padding", [(0, 0), (99, 0), (130, 250)])
def test_runs_of_nan_are_counted_out(dtype, padding):
    x = np.random.default_rng(0).integers(0, 9, 1500).astype(dtype)
    x[:30] = x[400:750] = x[900::3] = x[-1] = np.nan
    windows = sliding_window_view(np.pad(x.astype(float), padding, constant_values=np.nan), 100)
    counts = (windows == windows).sum(axis=1)
    expected = np.nansum(windows, axis=1) / np.where(counts, counts, np.nan)
    op = plain.avg_pool(100, stride=1, padding=(padding,), skip_nan=True)
    assert op.explain(x.shape).strategy == "rolling"
    np.testing.assert_allclose(op(x), expected, rtol=2 * np.finfo(dtype).eps)


def test_a_border_of_nan_asks_for_whole_windows():
    x = np.arange(300.0)
    got = sash.avg_pool(x, 100, stride=1, padding=((99, 0),), border=np.nan)
    np.testing.assert_array_equal(got, np.where(x < 99, np.nan, x - 49.5))


def test_padding_for_one_axis_of_a_table_asks_for_the_axis():
    with pytest.raises(sash.SashError, match="choose one axis, as in axes=-1"):
        sash.avg_pool(np.ones((9, 9)), 7, stride=1, padding=((6, 0),))


@pytest.mark.parametrize("outlier", [1e300, np.inf, np.nan])
@pytest.mark.parametrize("window", [100, 20_000])
def test_an_outlier_stays_in_its_windows(window, outlier):
    x = np.ones(100_000)
    x[54_321] = outlier
    (changed,) = np.nonzero(sash.avg_pool(x, window, stride=1) != 1)
    np.testing.assert_array_equal(changed, np.arange(54_321 - window + 1, 54_322))
