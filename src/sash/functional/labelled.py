"""Calling an operation on an xarray DataArray, and labelling its result. xarray itself is never imported."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sash.dialects._arguments import entries
from sash.errors import SashError
from sash.functional.coordinates import pooled_coordinate
from sash.geometry.axes import Axis, Windows
from sash.ops.convolution import Convolve
from sash.ops.correlation import Correlate
from sash.ops.operation import blaming
from sash.ops.pooling import Pool, Unpool
from sash.problems import Array

Axes = int | str | Sequence[int | str] | None


def _is_labelled(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("xarray"), "DataArray", ()))


def axis_numbers(x: Any, axes: Axes) -> Any:
    """`axes`, with numbers for the names of a DataArray's dimensions."""
    if type(x) is np.ndarray or not isinstance(axes, str | tuple | list):
        return axes
    names = [axes] if isinstance(axes, str) else axes
    if not _is_labelled(x):
        if any(isinstance(name, str) for name in names):
            raise SashError(f"axes={axes!r:.80} has names, which only a DataArray takes. For a Dataset, use its `map`.")
        return axes
    if unknown := [name for name in names if isinstance(name, str) and name not in x.dims]:
        raise SashError(f"axes={axes!r:.80} names {unknown[0]!r:.40}, but the array's dimensions are {x.dims}.")
    return tuple(x.dims.index(name) if isinstance(name, str) else name for name in names)


def aligned_kernel(x: Any, kernel: Any, axes: Axes) -> tuple[Any, Any]:
    """The kernel and the numbers of its axes. One that names dimensions of the input lies along those."""
    numbers = axis_numbers(x, axes)
    if type(kernel) is np.ndarray or not (_is_labelled(x) and _is_labelled(kernel) and {*kernel.dims} <= {*x.dims}):
        return kernel, numbers
    own = axis_numbers(x, kernel.dims)
    if numbers is None:
        return kernel, own
    order = [number % x.ndim for number in entries(numbers)]
    if sorted(order) != sorted(own):
        raise SashError(f"axes={axes!r:.80} contradicts the kernel's dimensions, {kernel.dims}. Leave axes out.")
    return kernel.transpose(*(x.dims[number] for number in order)), numbers


def apply(op: Any, x: Any, *others: Any, out: Array | None, accumulate: bool) -> Any:
    if type(x) is np.ndarray or not _is_labelled(x):
        return op(x, *others, out=out, accumulate=accumulate)
    if isinstance(op, Unpool) and _is_labelled(indices := others[0]) and {*indices.dims} == {*x.dims}:
        others = (indices.transpose(*x.dims),)
    arrays = [own.data if _is_labelled(own) else own for own in (x, *others)]
    windows, replaced = _fate_of_axes(op, arrays)
    by_dimension, lost = {x.dims[axis]: own for axis, own in windows.items()}, {x.dims[axis] for axis in replaced}
    old = {name: own.variable for name, own in x.coords.items() if {*own.dims} & {*by_dimension, *lost}}
    with blaming(op):
        changed = {
            name: (own.dims, pooled_coordinate(name, own, by_dimension), own.attrs)
            for name, own in old.items()
            if lost.isdisjoint(own.dims)
        }
    kept = x.drop_vars([*old]).coords  # These keep their indexes, which may be of any kind.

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
