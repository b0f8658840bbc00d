"""DataArrays keep their labels, which are pooled as xarray pools them."""

import random
import subprocess
import sys
from datetime import date

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sash


def field(seed=0):
    rng = np.random.default_rng(seed)
    coordinates = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(7) * np.timedelta64(6, "h"),
        "y": ("y", np.linspace(50, 40, 9, dtype=np.float32), {"units": "degrees"}),
        "x": np.arange(12),
        "height": (("x", "y"), rng.random((12, 9))),
        "lead": ("time", np.arange(7) * np.timedelta64(10, "s")),
        "member": "first",
    }
    return xr.DataArray(rng.random((7, 9, 12)), coordinates, ("time", "y", "x"), "rain", {"units": "mm"})


def assert_same(result, expected):
    xr.testing.assert_allclose(result, expected)
    assert (result.name, result.attrs, result.y.attrs) == ("rain", {"units": "mm"}, {"units": "degrees"})
    assert {name: own.dtype for name, own in result.coords.items()} == {
        name: own.dtype for name, own in expected.coords.items()
    }
    assert set(result.xindexes) == set(expected.xindexes)


@pytest.mark.parametrize("seed", range(12))
def test_as_coarsen(seed):
    rng, x = random.Random(seed), field(seed)
    windows = {name: rng.randint(2, 4) for name in rng.sample(x.dims, rng.randint(1, 3))}
    name, pads = rng.choice(["mean", "max"]), seed % 2 == 0
    function = sash.avg_pool if name == "mean" else sash.max_pool
    result = function(x.chunk(5) if seed % 3 == 0 else x, [*windows.values()], axes=[*windows], ceil_mode=pads)
    assert isinstance(result.data, da.Array) == (seed % 3 == 0)
    assert_same(result.compute(), getattr(x.coarsen(windows, boundary="pad" if pads else "trim"), name)())


@pytest.mark.parametrize("window", [3, 4])
def test_a_filter_keeps_its_coordinates_as_rolling_does(window):
    x = field()
    expected = x.rolling(x=window, center=True, min_periods=1).mean()
    assert_same(sash.avg_pool(x, window, axes="x", stride=1, padding="same_lower"), expected)
    expected = x.rolling(x=window, center=True, min_periods=1).sum()
    assert_same(sash.correlate(x, np.ones(window), axes="x", padding="same_lower"), expected)


def test_the_other_functions():
    x = field()
    values, indices = sash.max_pool(x, 3, axes=("y", "x"), return_indices=True)
    assert indices.dims == x.dims and not indices.attrs and indices.x.values.tolist() == [1, 4, 7, 10]
    assert set(sash.max_unpool(values, indices, 3, axes=("y", "x")).coords) == {"time", "lead", "member"}
    assert sash.adaptive_avg_pool(x, 5, axes="x").x.values.tolist() == [1, 3, 5.5, 8, 10]
    convolved = sash.conv(x, np.ones((2, 7, 3, 3)), stride=3)
    assert "time" not in convolved.coords and convolved.x.equals(values.x)
    assert set(sash.conv_transpose(convolved, np.ones((2, 7, 3, 3)), stride=3).coords) == {"member"}


def test_times_keep_their_zone_and_every_nanosecond():
    def pooled(times):
        return sash.avg_pool(xr.DataArray(np.ones(4), {"t": times}), 3, ceil_mode=True).indexes["t"]

    local = pd.date_range("2020", periods=4, tz="Europe/Paris")
    assert pooled(local).equals(local[[1, 3]])
    far = np.array(["1700-01-01", "NaT", "2200-01-01", "2200-01-03T00:00:00.123456789"], "M8[ns]")
    assert (pooled(far) == [np.datetime64("1950-01-01T12"), far[3]]).all()
    assert pooled(np.array([date(2020, 1, day) for day in (1, 2, 3, 9)])).tolist() == [
        date(2020, 1, 2),
        date(2020, 1, 9),
    ]


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_other_calendars(calendar):
    x = xr.DataArray(np.arange(9.0), {"t": xr.date_range("2020-02-25", periods=9, calendar=calendar, use_cftime=True)})
    xr.testing.assert_identical(sash.avg_pool(x, 4), x.coarsen(t=4, boundary="trim").mean())


def test_a_second_array_is_aligned_by_name():
    x, kernel = field(), xr.DataArray([[1.0, 2], [3, 4]], dims=("x", "time"))
    expected = sash.correlate(x, kernel.values, axes=("x", "time"))
    for result in (sash.correlate(x, kernel.T), sash.correlate(x, kernel, axes=("time", "x"))):
        xr.testing.assert_allclose(result, expected)
    values, indices = sash.max_pool(x, 2, return_indices=True)
    assert sash.max_unpool(values, indices.T, 2, size=(9, 12)).equals(sash.max_unpool(values, indices, 2, size=(9, 12)))


def test_refusals():
    with pytest.raises(sash.SashError, match="names 'lat', but the array's dimensions are"):
        sash.max_pool(field(), 2, axes="lat")
    with pytest.raises(sash.SashError, match="Name the axes with axes="):
        sash.max_pool(field(), {"x": 2})
    with pytest.raises(sash.SashError, match=r"drop_vars\('label'\)"):
        sash.max_pool(field().assign_coords(label=("x", [*"abcdefghijkl"])), 2, axes="x")


def test_xarray_is_not_imported():
    code = "import sys, sash; sash.max_pool([1, 2], 2); print('xarray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
