"""A quick maximum looks for NaN in some of its reads only, so a single NaN is tried in every cell."""

import numpy as np
import pytest

import sash


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((7, 9, 1), (3, 3), {"stride": 1, "padding": 1}),
        ((8, 70, 1), (3, 3), {"stride": 2}),
        ((7, 67, 1), (5, 2), {"stride": (2, 1), "padding": ((3, 0), (0, 1))}),
        ((9, 12, 1), (3, 3), {"stride": 1, "padding": 2, "dilation": 2}),
        ((6, 23, 3), (3, 3), {"stride": 1}),
        ((5, 9, 11), (3, 3), {"stride": 1, "padding": 1}),
        ((4, 5, 10, 1), (2, 3, 3), {"stride": (1, 2, 2), "padding": 1}),
    ],
)
def test_a_lone_nan_reaches_exactly_its_windows(shape, window, options):
    x, options = np.zeros(shape, np.float32), options | {"axes": tuple(range(len(window)))}
    for cell in np.ndindex(shape):
        x[cell] = np.nan
        expected = np.isnan(sash.sum_pool(x, window, **options))
        assert (np.isnan(sash.max_pool(x, window, **options)) == expected).all(), cell
        x[cell] = 0
