"""The operations behind the plain convolutions. `sash.functional` documents the arguments."""

from collections.abc import Callable
from dataclasses import replace

from sash.dialects._arguments import Ints, Padding, per_axis, refusal, whole, wholes
from sash.dialects._convolving import (
    by_rank,
    lengthened,
    requested,
    require_under,
    sliding,
    spreading,
    whole_strides,
)
from sash.dialects._layout import DataFormat
from sash.dialects._placing import floor
from sash.dialects.plain._axes import open_window_for
from sash.dialects.plain._borders import BorderArgument, read_border
from sash.ops.convolution import Convolve, Place
from sash.ops.operation import operation
from sash.ops.weights import KernelLast, WeightSizes


@operation
def conv(
    *, stride: Ints = 1, padding: Padding = 0, dilation: Ints = 1, groups: int = 1, border: BorderArgument = None
) -> Convolve:
    """A convolution in as many dimensions as the weight's kernel has."""
    window = open_window_for(stride, padding, dilation, read_border(border))
    return _operation(
        lambda rank: sliding(DataFormat(rank, batch_optional=True), window(rank)), groups, transposed=False
    )


@operation
def conv_transpose(
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_padding: Ints = 0,
    output_size: Ints | None = None,
    border: BorderArgument = None,
) -> Convolve:
    """The transpose of `conv` with the same arguments."""
    if (cells := read_border(border)) and cells.value:
        raise refusal("border", border, "adds a constant, which has no transpose. Pass the name of a border, or 0.")
    window_for = open_window_for(stride, padding, dilation, cells)
    same = padding in ("same", "same_lower")
    if output_size is not None:
        wholes("output_size", output_size)
    if any(wholes("output_padding", output_padding, least=0)) and (same or output_size is not None):
        rival = f"padding={padding!r}" if output_size is None else f"output_size={output_size}"
        raise refusal("output_padding", output_padding, f"excludes {rival}. Drop it, and choose with output_size.")

    def place_for(rank: int) -> Place:
        layout, window = DataFormat(rank, batch_optional=True), window_for(rank)
        extra = per_axis("output_padding", output_padding, rank, least=0)
        require_under("output_padding", output_padding, extra, window, or_dilation=True)
        if output_size is not None:
            sizes = per_axis("output_size", output_size, rank)
            grow = requested("output_size", output_size, sizes, window.rule if same else floor)
        else:
            grow = whole_strides(window.rule) if same else lengthened(extra)
        if same or not cells or not cells.repeats_cells:
            return spreading(layout, window, grow)
        # What the padding would crop is added to the cells that it repeats.
        return spreading(layout, window, lambda entry, axis: replace(grow(entry, axis), border=cells))

    return _operation(place_for, groups, transposed=True)


def _operation(place_for: Callable[[int], Place], groups: int, *, transposed: bool) -> Convolve:
    def agree(weight_sizes: WeightSizes, has_bias: bool) -> None:
        place_for(len(weight_sizes.kernel))  # refuses lists of another length

    return Convolve(by_rank(place_for), KernelLast(None, "groups", whole("groups", groups)), transposed, agree=agree)
