"""The correlation of an array with one kernel."""

from dataclasses import replace

import numpy as np

from sash.geometry.borders import Border
from sash.problems import Array, Correlation, is_float
from sash.reference.borders import with_borders
from sash.reference.pooling import rounded


@np.errstate(all="ignore")
def correlate(problem: Correlation, x: Array, kernel: Array) -> Array:
    """A weight of zero leaves its cell out, even if that is NaN."""
    is_whole = not any(map(is_float, (x.dtype, kernel.dtype, problem.result_dtype)))
    windows = dict(zip(problem.axes, problem.windows, strict=True))
    x = with_borders(
        x, {number: replace(own, border=own.border or Border("constant")) for number, own in windows.items()}
    )
    x, kernel = (array.astype(np.int64 if is_whole else np.float64) for array in (x, kernel))
    total = np.zeros(problem.output_shape, x.dtype)
    for taps in np.argwhere(kernel):
        cells = [slice(None)] * x.ndim
        for (number, axis), tap in zip(windows.items(), taps, strict=True):
            start = tap * axis.dilation
            cells[number] = slice(start, start + axis.outputs * axis.stride, axis.stride)
        total += kernel[tuple(taps)] * x[tuple(cells)]
    if not is_whole:
        return rounded(total, problem.result_dtype)
    if problem.dtype == problem.result_dtype == np.uint64:
        return total.astype(np.uint64)
    limits = np.iinfo(problem.result_dtype)
    return np.asarray(total.clip(limits.min, min(limits.max, 2**63 - 1)), problem.result_dtype)
