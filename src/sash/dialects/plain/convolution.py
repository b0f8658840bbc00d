"""The operations behind the plain convolutions. `sash.functional` documents the arguments."""

from collections.abc import Callable
from functools import partial

from sash.dialects._arguments import Ints, Padding, choice, per_axis, refusal, whole, wholes
from sash.dialects._convolving import (
    by_rank,
    lengthened,
    open_window,
    requested,
    require_under,
    sliding,
    spreading,
    whole_strides,
)
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Rule, Window, floor
from sash.dialects.plain._axes import sides_for
from sash.geometry import rules
from sash.ops.convolution import Convolve, Place
from sash.ops.operation import operation
from sash.ops.weights import KernelLast, WeightSizes

_RULES: dict[str, Rule] = {"same": rules.same, "same_lower": partial(rules.same, odd_cell_left=True), "valid": floor}


@operation
def conv(*, stride: Ints = 1, padding: Padding = 0, dilation: Ints = 1, groups: int = 1) -> Convolve:
    """A convolution in as many dimensions as the weight's kernel has."""
    window = _window_for(stride, padding, dilation)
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
) -> Convolve:
    """The transpose of `conv` with the same arguments."""
    window_for = _window_for(stride, padding, dilation)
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
            return spreading(layout, window, requested("output_size", output_size, sizes, window.rule))

        return spreading(layout, window, whole_strides(window.rule) if same else lengthened(extra))

    return _operation(place_for, groups, transposed=True)


def _window_for(stride: Ints, padding: Padding, dilation: Ints) -> Callable[[int], Window]:
    """Check the entries now. Their number must wait for the weight."""
    wholes("stride", stride)
    wholes("dilation", dilation)
    rule = _RULES[choice("padding", padding, _RULES)] if isinstance(padding, str) else floor
    sides = sides_for(0 if isinstance(padding, str) else padding)
    return lambda rank: open_window(
        per_axis("stride", stride, rank), sides(rank), per_axis("dilation", dilation, rank), rule
    )


def _operation(place_for: Callable[[int], Place], groups: int, *, transposed: bool) -> Convolve:
    def agree(weight_sizes: WeightSizes, has_bias: bool) -> None:
        place_for(len(weight_sizes.kernel))  # refuses lists of another length

    return Convolve(by_rank(place_for), KernelLast(None, "groups", whole("groups", groups)), transposed, agree=agree)
