"""oneDNN's pooling primitive, on tensors whose axes are in its logical order: batch, channels, then the rest."""

from collections.abc import Mapping, Sequence

from sash.dialects._arguments import choice, refusal
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Place, Window
from sash.dialects._types import floats_and
from sash.dialects.onednn._spelling import read_window
from sash.geometry.axes import Shape, Windows
from sash.geometry.policies import Extremum, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool

_ALGORITHMS = ("pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding")


@operation
def pooling(
    algorithm: str,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding_l: Sequence[int],
    padding_r: Sequence[int],
) -> Pool:
    """The maximum or the mean of each window. A dilation of 0 is none, and `algorithm` may omit "pooling_"."""
    prefixed = f"pooling_{algorithm}"
    algorithm = prefixed if prefixed in _ALGORITHMS else choice("algorithm", algorithm, _ALGORITHMS)
    window = read_window(kernel, strides, dilations, padding_l, padding_r, pooling=True)
    layout = DataFormat(len(window.kernel))
    averaged = floats_and("int8", "uint8", "int32")
    match algorithm:
        case "pooling_max":
            return Pool(window.on(layout), Extremum(floor="float32"))
        case "pooling_avg_include_padding":
            return Pool(window.on(layout), Total("all"), result_type=averaged)
        case _:
            return Pool(_touching_input(window, layout), Total("real"), result_type=averaged)


def _touching_input(window: Window, layout: DataFormat) -> Place:
    """An average that excludes padding refuses whatever could leave a window with no real cell."""
    remedy = "or use pooling_avg_include_padding."
    for entry in range(layout.rank):
        axis = window.along(entry, 1)
        for name, side in (("padding_l", axis.left), ("padding_r", axis.right)):
            if side >= axis.span:
                complaint = f"is as wide as the window's span. Pass at most {axis.span - 1}, {remedy}"
                raise refusal(f"{name}[{entry}]", side, complaint)

    def place(shape: Shape) -> Mapping[int, Windows]:
        placed = window.over(shape, layout.axes(shape))
        for entry, axis in enumerate(placed.values()):
            if axis.dilation > axis.size:
                complaint = f"steps over all {axis.size} cells of the axis. Pass at most {axis.size - 1}, {remedy}"
                raise refusal(f"dilations[{entry}]", axis.dilation - 1, complaint)
        return placed

    return place
