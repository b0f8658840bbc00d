"""Reading the arguments that this dialect's pooling and convolution share."""

from sash.dialects._arguments import (
    Padding,
    Pairs,
    both_sides,
    entries,
    per_axis,
    wholes,
)
from sash.dialects._layout import DataFormat


def read_layout(rank: int, data_format: str) -> DataFormat:
    return DataFormat.named("data_format", data_format, rank, line="L")


def read_explicit(layout: DataFormat, padding: Padding) -> Pairs:
    if any(isinstance(entry, tuple) for entry in entries(padding)):
        return layout.padding("padding", padding)
    flat = wholes("padding", padding, least=0)
    if len(flat) == 2 * layout.rank:
        return tuple(zip(flat[::2], flat[1::2], strict=True))
    return both_sides(per_axis("padding", padding, layout.rank, least=0))
