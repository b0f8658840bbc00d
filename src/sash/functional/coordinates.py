"""The coordinates of pooled windows. Each is the mean over the window's real cells, as in xarray's `coarsen`."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Axis, Windows
from sash.geometry.policies import Total
from sash.ops.pooling import Pool

_HALF = 32  # bits


def pooled_coordinate(name: object, variable: Any, by_dimension: Mapping[Any, Windows]) -> Any:
    """The values for an xarray Variable, some of whose dimensions have windows."""
    windows = {
        number: replace(axis, border=None) if isinstance(axis, Axis) else axis
        for number, dimension in enumerate(variable.dims)
        if (axis := by_dimension.get(dimension))
    }
    if zone := getattr(variable.dtype, "tz", None):
        means = _mean_time(variable.to_index().tz_convert(None).values, windows)
        return sys.modules["pandas"].to_datetime(means, utc=True).tz_convert(zone)
    if variable.dtype.kind in "Mm":
        return _mean_time(variable.data, windows)
    if variable.dtype.kind in "fiub":
        means = _pool(variable.data, windows, Total("real", skip_nan=True), np.float64)
        return means.astype(variable.dtype) if variable.dtype.kind == "f" else means
    with suppress(TypeError, ValueError):
        if hasattr((times := variable.values).flat[0], "timetuple"):  # Those of other calendars are objects.
            return times.min() + _mean_time((times - times.min()).astype("m8[us]"), windows).astype(object)
    raise SashError(f"the coordinate {name!r:.40} has no mean. Drop it first, with x.drop_vars({name!r:.40}).")


def _mean_time(times: Any, windows: Mapping[int, Windows]) -> Any:
    """A float would round the nanoseconds, and their sum would overflow. So the halves of each are summed apart."""
    is_known = times == times
    ticks = times.astype(np.int64) * is_known
    high, low, count = (_pool(own, windows, Total(), np.int64) for own in (ticks >> _HALF, ticks % 2**_HALF, is_known))
    divisor = np.maximum(count, 1)
    means = ((high // divisor) << _HALF) + (((high % divisor) << _HALF) + low) // divisor
    return np.where(count > 0, means, np.iinfo(np.int64).min).astype(times.dtype)  # The least is NaT.


def _pool(values: Any, windows: Mapping[int, Windows], total: Total, dtype: type) -> Any:
    return Pool(lambda shape: windows, total, result_type=lambda *_: np.dtype(dtype))(values)
