"""Paddle's functions and layers, as people write them or as a model prints them."""

from collections.abc import Callable, Iterator
from typing import Any

from sash.dialects._modules import MODES, convolution_class, pool_class
from sash.dialects._pasting import Made, Spelling, functions_of, own_prefix

_FUNCTIONS = functions_of("paddle")
_POOLS = {
    "MaxPool": "max_pool",
    "AvgPool": "avg_pool",
    "LPPool": "lp_pool",
    "AdaptiveAvgPool": "adaptive_avg_pool",
    "AdaptiveMaxPool": "adaptive_max_pool",
    "MaxUnPool": "max_unpool",
}
_HIDDEN = {"MaxPool": "ceil_mode and data_format", "AvgPool": "ceil_mode, exclusive, divisor_override and data_format"}
_WEIGHTS = ("weight_attr", "bias_attr", "data_format")


def _takes_bias(given: dict[str, Any]) -> bool:
    given.pop("weight_attr", None)
    return False not in (given.pop("bias_attr", None), given.pop("bias", True))


def _layers(rank: int) -> Iterator[tuple[str, Callable[..., Made]]]:
    for kind, stem in _POOLS.items():
        if function := _FUNCTIONS.get(f"{stem}{rank}d"):
            printed = ("kernel_size", "stride", "padding") if kind in _HIDDEN else ()
            yield f"{kind}{rank}D", pool_class(function, printed=printed, hidden=_HIDDEN.get(kind, ""))
    order: tuple[str, ...]
    name, order = f"Conv{rank}D", ("stride", "padding", "dilation", "groups", "padding_mode", *_WEIGHTS, "bias")
    yield name, convolution_class(name, _FUNCTIONS[f"conv{rank}d"], order, _takes_bias)
    steps = ("groups", "dilation") if rank == 1 else ("dilation", "groups")
    name, order = f"{name}Transpose", ("stride", "padding", "output_padding", *steps, *_WEIGHTS)
    yield name, convolution_class(name, _FUNCTIONS[f"conv{rank}d_transpose"], order, _takes_bias)


SPELLINGS = [
    Spelling(rf"{own_prefix('paddle')}|paddle\.nn\.functional", _FUNCTIONS, unread="name"),
    Spelling(
        r"(paddle\.)?nn|paddle|",
        classes={name: make for rank in (1, 2, 3) for name, make in _layers(rank)},
        words=("NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC", "SAME", "VALID", "same", "valid", "zeros", *MODES),
        unread="name|weight_attr|device|dtype",
        effects="bias_attr",
    ),
]
