"""Calling an operation on an xarray DataArray, and labelling its result. xarray itself is never imported."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Axis, Windows
from sash.geometry.policies import Total
from sash.ops.convolution import Convolve
from sash.ops.correlation import Correlate
from sash.ops.operation import blaming
from sash.ops.pooling import Pool
from sash.problems import Array

Axes = int | str | Sequence[int | str] | None


def _is_labelled(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("xarray"), "DataArray", ()))


def numbered(x: Any, axes: Any) -> Any:
    """`axes`, with numbers for the names of a DataArray's dimensions."""
    if type(x) is np.ndarray or not _is_labelled(x) or not isinstance(axes, str | tuple | list):
        return axes
    names = [axes] if isinstance(axes, str) else axes
    if unknown := [name for name in names if isinstance(name, str) and name not in x.dims]:
        raise SashError(f"axes={axes!r:.80} names {unknown[0]!r:.40}, but the array's dimensions are {x.dims}.")
    return tuple(x.dims.index(name) if isinstance(name, str) else name for name in names)


def apply(op: Any, x: Any, *others: Any, out: Array | None, accumulate: bool) -> Any:
    if type(x) is np.ndarray or not _is_labelled(x):
        return op(x, *others, out=out, accumulate=accumulate)
    arrays = [own.data if _is_labelled(own) else own for own in (x, *others)]
    windows, replaced = _fate_of_axes(op, arrays)
    with blaming(op):
        coordinates = {
            name: _pooled(name, own.variable, {x.dims[axis]: windows[axis] for axis in windows})
            for name, own in x.coords.items()
            if not any(x.dims[axis] in own.dims for axis in replaced)
        }
    # A coordinate that has not changed keeps its index, which may be of any kind.
    changed = {name: own for name, own in coordinates.items() if own}
    kept = x.drop_vars([name for name in x.coords if name in changed or name not in coordinates]).coords

    def labelled(data: Any, attributes: Mapping[Any, Any]) -> Any:
        return sys.modules["xarray"].DataArray(data, kept, x.dims, x.name, dict(attributes)).assign_coords(changed)

    results = op(*arrays, out=out, accumulate=accumulate)
    if isinstance(results, tuple):  # Units and the like do not describe indices.
        return labelled(results[0], x.attrs), labelled(results[1], {})
    return labelled(results, x.attrs)


def _fate_of_axes(op: Any, arrays: list[Any]) -> tuple[dict[int, Windows], list[int]]:
    """The windows of each axis that gets other coordinates, and the axes whose coordinates mean nothing afterwards."""
    problem, rank = op.resolve(*arrays), arrays[0].ndim
    if isinstance(op, Pool | Correlate):
        axes, replaced = problem.axes, []
    elif isinstance(op, Convolve):
        axes, replaced = range(rank - len(problem.windows), rank), [rank - len(problem.windows) - 1]
    else:
        return {}, [*problem.axes]
    # A filter leaves each cell in its place, as `rolling` does.
    windows = {
        number: axis
        for number, axis in zip(axes, problem.windows, strict=True)
        if not (isinstance(axis, Axis) and axis.stride == 1 and axis.outputs == axis.size)
    }
    return ({}, [*replaced, *windows]) if isinstance(op, Convolve) and op.transposed else (windows, replaced)


def _pooled(name: object, variable: Any, windows: Mapping[Any, Windows]) -> Any:
    """The mean of each window's real cells, as `coarsen` has it. None says that no window lies along it."""
    placed = {
        number: replace(axis, border=None) if isinstance(axis, Axis) else axis
        for number, dimension in enumerate(variable.dims)
        if (axis := windows.get(dimension))
    }
    if not placed:
        return None
    mean = Pool(lambda shape: placed, Total("real", skip_nan=True), result_type=lambda *_: np.dtype(np.float64))
    if variable.dtype.kind in "fiub":
        pooled = mean(variable.data).astype(variable.dtype if variable.dtype.kind == "f" else np.float64)
        return variable.dims, pooled, variable.attrs
    values = variable.values
    if values.dtype.kind not in "Mm" and not hasattr(values.flat[0], "timetuple"):
        raise SashError(f"the coordinate {name!r:.40} has no mean. Drop it first, with x.drop_vars({name!r:.40}).")
    # Times are counted from the earliest, to keep their precision. Those of other calendars are objects.
    origin = np.nanmin(values) if values.dtype.kind in "Mm" else values.min()
    spans = (values - origin).astype("m8" if values.dtype.kind in "Mm" else "m8[us]")
    means = mean(np.where(np.isnat(spans), np.nan, spans.astype(np.int64))).astype(spans.dtype)
    return variable.dims, origin + (means if values.dtype.kind in "Mm" else means.astype(object)), variable.attrs
