"""Keras's layers as people write them, and as `get_config()` describes them."""

import re
from collections.abc import Mapping
from typing import Any

from sash.dialects._arguments import entries, per_axis, spread
from sash.dialects._pasting import NUMPY_PAD, PadSpelling, Spelling, as_class, functions_of, own_prefix, read_pad
from sash.dialects.keras._spelling import UNREAD, read_layout
from sash.errors import SashError
from sash.geometry.pads import InputPad

LAYERS = functions_of("keras")


def zero_padding(rank: int, given: Mapping[str, Any]) -> InputPad:
    amounts = given.get("padding", 1)
    each = (amounts,) if rank == 1 else spread("padding", amounts, entries(amounts), rank)
    sides = tuple(per_axis("padding", own, 2, least=0) for own in each)
    is_last = read_layout(rank, given.get("data_format")).channels_last
    return read_pad(((0, 0), *sides, (0, 0)) if is_last else ((0, 0), (0, 0), *sides), "constant", 0, "all")


def class_of(config: Mapping[str, Any]) -> str:
    """`get_config()` leaves the class out. A pool's shows only in its name."""
    rank = len(entries(config.get("kernel_size") or config.get("pool_size") or config.get("output_size") or ()))
    if "pointwise_initializer" in config:
        return f"SeparableConv{rank}D"
    if "kernel_size" in config and "recurrent_activation" not in config:
        if "depth_multiplier" in config:
            return f"DepthwiseConv{rank}D"
        return f"Conv{rank}D{'Transpose' * ('output_padding' in config)}"
    name = str(config.get("name")).lower()
    kinds = [kind for kind, word in (("Max", "max"), ("Average", "avg|average|mean")) if re.search(word, name)]
    family = "Global" if "keepdims" in config else "Adaptive" if "output_size" in config else ""
    rank = rank or int((re.findall(r"([123])d", name) or [0])[0])
    if len(kinds) != 1 or not rank or not config.keys() & {"pool_size", "keepdims", "output_size"}:
        raise SashError(
            "this configuration does not say which pooling or convolution layer it is of. "
            "Put its class around it, as in MaxPooling2D.from_config({...})."
        )
    return f"{family}{kinds[0]}Pooling{rank}D"


def _refuse_separable(*args: Any, **keywords: Any) -> Any:
    raise SashError(
        "a separable convolution is two layers. Give its DepthwiseConv, which has the windows, "
        "with the same kernel_size, strides, padding and dilation_rate. A 1x1 convolution follows that."
    )


def _pad(rank: int) -> PadSpelling:
    return PadSpelling(("padding", "data_format", "name"), lambda given: zero_padding(rank, given), is_class=True)


SPELLINGS = [
    Spelling(
        rf"{own_prefix('keras')}|((tf|tensorflow)\.)?(tf_)?keras(\.layers)?|layers|K?L|",
        classes={name: as_class(layer) for name, layer in LAYERS.items()}
        | {f"SeparableConv{rank}D": _refuse_separable for rank in (1, 2)},
        pads={f"ZeroPadding{rank}D": _pad(rank) for rank in (1, 2, 3)},
        unread=UNREAD,
        effects="activation|dtype",
    ),
    Spelling(r"(keras\.)?ops", pads={"pad": NUMPY_PAD._replace(arguments=("x", *NUMPY_PAD.arguments[1:]))}),
]
