"""`sash run` leaves Zarr stores as their readers expect them, and refuses absurd files."""

import json
import os
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from click.testing import CliRunner

import sash
from sash.cli import main
from tests.cli.test_commands import fail, folder, succeed  # noqa: F401
from tests.processes import run

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
X = np.arange(24 * 20, dtype=np.int16).reshape(24, 20)


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": zarr.codecs.GzipCodec(level=3), "shards": (8, 10), "dimension_names": ["y", "x"]},
        {"compressors": None, "chunk_key_encoding": {"name": "default", "separator": "."}},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}, "order": "F"},
        {"zarr_format": 2, "compressors": numcodecs.Blosc("lz4", 2), "filters": [numcodecs.Delta("i2")]},
    ],
)
def test_an_output_is_stored_as_the_input_is(options):
    before = zarr.create_array("a.zarr", data=X, chunks=(4, 5), fill_value=7, **options).metadata.to_dict()
    succeed("run", "max_pool(2)", "a.zarr", "-o", "b.zarr")
    after = zarr.open_array("b.zarr")
    assert after.metadata.to_dict() == before | {"shape": (12, 10)}
    np.testing.assert_array_equal(after, sash.max_pool(X, 2))


def test_a_filter_that_rounds_is_not_kept():
    rounding = [numcodecs.FixedScaleOffset(0, 1, "f4", "i2")]
    zarr.create_array("a.zarr", data=X.astype("f4"), zarr_format=2, filters=rounding)
    succeed("run", "avg_pool(2)", "a.zarr", "-o", "b.zarr")
    np.testing.assert_array_equal(zarr.open_array("b.zarr"), sash.avg_pool(X, 2))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("source", ["d.zarr/t", "t.npy"])
@pytest.mark.parametrize("output", ["half", "t"])
def test_an_xarray_store_still_opens(version, source, output):
    cells = np.stack([X, 0 * X])
    np.save("t.npy", cells)
    xarray.Dataset({"t": (("time", "y", "x"), cells)}, {"y": range(24)}).to_zarr("d.zarr", zarr_format=version)
    succeed("run", "max_pool(2)", source, "-o", f"d.zarr/{output}")
    result = xarray.open_zarr("d.zarr")[output]
    np.testing.assert_array_equal(result, sash.max_pool(cells, 2), strict=True)
    assert source == "t.npy" or (result.dims[0], result.dims[1]) == ("time", f"y_{output}")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "_FillValue": -9999},
        {"dtype": "i2", "_FillValue": -9999, "scale_factor": -0.5, "add_offset": 3.0},
        {"dtype": "f4", "_FillValue": 1e20},
        {"dtype": "f4", "_FillValue": None, "missing_value": -99.9},
    ],
)
def test_missing_and_scaled_cells_mean_what_they_do_to_xarray(version, encoding):
    values = np.where(X % 7 < 4, np.nan, X)
    xarray.Dataset({"t": (("y", "x"), values)}).to_zarr("d.zarr", zarr_format=version, encoding={"t": encoding})
    for skips in False, True:
        succeed("run", f"avg_pool(2, skip_nan={skips})", "d.zarr/t", "-o", "d.zarr/half")
        np.testing.assert_allclose(xarray.open_zarr("d.zarr").half, sash.avg_pool(values, 2, skip_nan=skips), 1e-6)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("valid_max", 9),
        ("scale_factor", 10**400),
        ("scale_factor", [1, 2]),
        ("_FillValue", {}),
        ("units", "days since 2000"),
    ],
    ids=range(5),
)
def test_a_convention_that_is_not_applied_is_refused(name, value):
    zarr.create_array("a.zarr", data=X, attributes={name: value})
    assert name.replace("units", "dates") in fail("run", "avg_pool(2)", "a.zarr", "-o", "out.npy")


@pytest.mark.parametrize("levels", ["0", "01"])
def test_a_level_that_the_pyramid_does_not_list_is_mentioned(levels):
    pyramid = {"ome": {"multiscales": [{"datasets": [{"path": level} for level in levels]}]}}
    zarr.create_group("image.zarr", attributes=pyramid).create_array("0", data=X, dimension_names=["y", "x"])
    result = CliRunner().invoke(main, ["run", "max_pool(2)", "image.zarr/0", "-o", "image.zarr/1"])
    assert (result.exit_code, "multiscales" in result.stderr) == (0, levels == "0")
    assert zarr.open_array("image.zarr/1").metadata.dimension_names == ("y", "x")


@pytest.mark.parametrize(
    ("shape", "chunks", "cause"),
    [
        ((2**24, 2**24), (2**10, 2**10), "2**26"),
        ((2**21, 2**21), (2**10, 2**10), "2**17"),
        ((2**20, 2**20), (2**20, 2**20), "2**31"),
        ((0, 2**62), (1, 1), "too big"),
        ((4, 4), (-1, 4), "cannot load"),
    ],
)
def test_an_absurd_store_is_refused(shape, chunks, cause):
    zarr.create_array("a.zarr", shape=(1, 1), dtype="f4", zarr_format=2)
    metadata = Path("a.zarr/.zarray")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"shape": shape, "chunks": chunks}))
    assert cause in fail("run", "adaptive_avg_pool(1)", "a.zarr", "-o", "out.npy")


@pytest.mark.filterwarnings("ignore:.*stored chunk shape")
def test_chunks_of_no_cells_are_refused_unless_zarr_repairs_them():
    zarr.create_array("a.zarr", shape=(4, 4), dtype="f4", fill_value=3, zarr_format=2)
    metadata = Path("a.zarr/.zarray")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"chunks": (0, 4)}))
    command = "run", "max_pool(2)", "a.zarr", "-o", "out.npy"
    try:
        cells = zarr.open_array("a.zarr")[:]
    except (ValueError, ZeroDivisionError):
        assert "cannot load" in fail(*command)
    else:
        succeed(*command)
        np.testing.assert_array_equal(np.load("out.npy"), sash.max_pool(cells, 2))


@pytest.mark.parametrize("shape", [(0, 2**62), (1,) * 70])
def test_a_shape_that_numpy_cannot_hold_is_refused(shape):
    with open("a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.write(bytes(64))
    assert "cannot load" in fail("run", "max_pool(2)", "a.npy", "-o", "out.npy")


def test_dask_may_plan_its_queries():
    zarr.create_array("a.zarr", data=X, chunks=(4, 5))
    script = """
import dask.array as da, zarr
from sash.cli import main
cells, weight = np.random.default_rng(0).random((1, 2, 20, 18)), np.ones((3, 2, 3, 3))
x = da.from_array(cells, (1, 1, 7, 8)) + 0
values, indices = sash.max_pool(x, 2, return_indices=True)
assert isinstance(values, da.Array) and np.array_equal((indices + 1).compute(), sash.max_pool(cells, 2, return_indices=True)[1] + 1)
assert np.allclose(sash.max_unpool(values, indices, 2).sum().compute(), sash.max_pool(cells, 2).sum())
assert np.allclose(sash.conv(x, weight).compute(), sash.conv(cells, weight))
"""  # noqa: E501
    script += f"main(['run', 'max_pool(2)', {os.path.abspath('a.zarr')!r}, '-o', {os.path.abspath('b.zarr')!r}])"
    run(script, DASK_ARRAY__QUERY_PLANNING="True")
    np.testing.assert_array_equal(zarr.open_array("b.zarr"), sash.max_pool(X, 2))


def test_rectilinear_chunks():
    if not hasattr(zarr.Array, "read_chunk_sizes"):
        pytest.skip("this Zarr has only regular chunks")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array("a.zarr", data=X, chunks=[[3, 11, 10], [15, 5]])
    succeed("run", "max_pool(3, stride=2)", "a.zarr", "-o", "b.zarr")
    np.testing.assert_array_equal(zarr.open_array("b.zarr"), sash.max_pool(X, 3, stride=2))
