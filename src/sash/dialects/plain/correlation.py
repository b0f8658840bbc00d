"""The operation behind `sash.correlate`, which documents the arguments."""

from collections.abc import Mapping
from dataclasses import replace

from numpy.typing import DTypeLike

from sash.dialects._arguments import Ints, Padding, counted
from sash.dialects.plain._axes import count_of, open_window_for, pooled_axes
from sash.dialects.plain._borders import BorderArgument, read_border
from sash.dialects.plain._types import product_type
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape
from sash.ops.correlation import Correlate
from sash.ops.operation import operation


@operation
def correlate(
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    border: BorderArgument = None,
    dtype: DTypeLike | None = None,
) -> Correlate:
    """The sum of each window's cells times one kernel. Call it on the array and the kernel."""
    count, window_for = count_of("axes", axes, axes), open_window_for(stride, padding, dilation, read_border(border))

    def place(shape: Shape, kernel: Shape) -> Mapping[int, Axis]:
        if not kernel or 0 in kernel:
            raise SashError(f"the kernel has shape {kernel}. Pass an array with at least one weight along each axis.")
        if len(kernel) != (count or min(len(kernel), len(shape))):
            hint = " For the same weights along two, pass np.outer(line, line)." if len(kernel) == 1 else ""
            raise SashError(
                f"the kernel has {counted(len(kernel), 'axis', 'axes')}, not {count or len(shape)}. "
                f"It takes one for each axis to filter.{hint}"
            )
        window = replace(window_for(len(kernel)), name="the kernel", kernel=kernel)
        return window.over(shape, pooled_axes(shape, axes, len(kernel)))

    return Correlate(place, product_type(dtype))
