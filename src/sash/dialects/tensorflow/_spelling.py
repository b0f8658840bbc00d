"""Reading the arguments that this dialect's pooling and convolution share."""

from sash.dialects._arguments import Ints, per_axis, refusal, unwrapped, wholes
from sash.dialects._layout import DataFormat
from sash.dialects._placing import floor
from sash.geometry import rules
from sash.geometry.axes import Shape

RULES = {"SAME": rules.same, "VALID": floor}
FORMATS = (None, "NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW")


def read_layout(rank: int, data_format: str | None) -> DataFormat:
    return (
        DataFormat(rank, channels_last=True)
        if data_format is None
        else DataFormat.named("data_format", data_format, rank)
    )


def read_pooled_and_channel(name: str, value: Ints | None, layout: DataFormat) -> tuple[Shape, int]:
    """A list may have entries for the batch and the channels too."""
    if not isinstance(value, tuple) or len(value) != layout.rank + 2:
        return per_axis(name, 1 if value is None else unwrapped(value), layout.rank), 1
    if wholes(name, value)[0] != 1:
        raise refusal(name, value, "reaches across the batch. Make its first entry 1.")
    return value[layout.pooled], value[layout.channel_axis]
