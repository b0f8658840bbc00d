"""Reading the arguments that this dialect's pooling and convolution share."""

from collections.abc import Callable
from typing import Any

from sash.dialects._arguments import choice
from sash.dialects._layers import Windowed, name_of, named, without
from sash.dialects._layout import DataFormat
from sash.dialects._placing import floor
from sash.geometry import rules
from sash.ops.operation import operation

RULES = {"valid": floor, "same": rules.same}
UNREAD = (
    r"name|trainable|autocast|lora_(rank|alpha)|(batch_)?input_shape|input_dim|batch_size|quantization_config"
    r"|(kernel|bias|depthwise|activity)_(initializer|regularizer|constraint)"
)

_prepare = without(
    UNREAD, dtype=name_of, activation=lambda value: None if name_of(value) == "linear" else name_of(value)
)


def layer(name: str, text: str, define: Callable[..., Windowed]) -> Callable[..., Any]:
    return operation(named(name, text, define), _prepare)


def read_layout(rank: int, data_format: str | None) -> DataFormat:
    """Keras's own setting may make channels first the default. Here it is always channels last."""
    options = (None, "channels_last", "channels_first")
    return DataFormat(rank, channels_last=choice("data_format", lowered(data_format), options) != "channels_first")


def lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value
