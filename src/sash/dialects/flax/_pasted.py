"""Flax's pools and layers as people write them, in Linen and in NNX."""

from collections.abc import Callable
from typing import Any

from sash.dialects._arguments import whole
from sash.dialects._pasting import Made, Spelling, as_class, bound, own_prefix
from sash.dialects.flax import Conv, ConvTranspose, avg_pool, max_pool, min_pool
from sash.dialects.flax.convolution import UNREAD
from sash.ops.operation import blaming

_NNX_ORDER = ("in_features", "out_features", "kernel_size", "strides")


def _of_nnx(layer: Callable[..., Any]) -> Callable[..., Made]:
    """NNX's layers are Linen's, with the number of inputs in front."""

    def make(*args: Any, **keywords: Any) -> Made:
        with blaming(f"nnx.{layer.__name__}"):
            given = bound(_NNX_ORDER, args, {key: keywords.pop(key) for key in _NNX_ORDER if key in keywords}, 3)
            inputs = whole("in_features", given.pop("in_features"))
        op = layer(given.pop("out_features"), **given, **keywords)
        with blaming(op):
            return Made(op, op.core.implied(inputs))

    return make


def _spelling(prefix: str, make: Callable[[Any], Callable[..., Made]], *, has_pools: bool = True) -> Spelling:
    pools = {own.__name__: own for own in (avg_pool, max_pool, min_pool) if has_pools}
    classes = {own.__name__: make(own) for own in (Conv, ConvTranspose)}
    return Spelling(
        prefix, pools, classes, input=("inputs",), unread=UNREAD, effects="mask|dtype|preferred_element_type"
    )


SPELLINGS = [
    _spelling(rf"{own_prefix('flax')}|(flax\.)?linen(\.pooling)?|nn", as_class),
    _spelling(r"(flax\.)?nnx", _of_nnx),
    _spelling("", as_class, has_pools=False),  # A bare `avg_pool` is sash's own.
]
