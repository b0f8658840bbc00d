"""PyTorch's functions, modules and pads, as people write them or as a model prints them."""

from collections.abc import Callable, Iterator
from typing import Any

from sash.dialects._arguments import flag, refusal, wholes
from sash.dialects._modules import MODES, convolution_class, pool_class
from sash.dialects._pasting import Made, PadSpelling, Spelling, functions_of, own_prefix, read_mode, read_pad
from sash.geometry.borders import Mode
from sash.geometry.pads import InputPad

_FUNCTIONS = functions_of("torch")
_MAXIMUM = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")
_FORWARD = ("stride", "padding", "dilation", "groups", "bias", "padding_mode")
_TRANSPOSED = ("stride", "padding", "output_padding", "groups", "bias", "dilation", "padding_mode")
_PAD_MODES: dict[str, Mode] = {
    "Zero": "constant", "Constant": "constant", "Reflection": "reflect", "Replication": "edge", "Circular": "wrap",
}  # fmt: skip


def pad(amounts: Any, mode: Mode, value: Any) -> InputPad:
    """The amounts begin with the last axis."""
    numbers = wholes("pad", amounts, least=-(2**40))
    if len(numbers) % 2:
        raise refusal("pad", amounts, "has an odd length. Pass a left and a right side for each axis.")
    return read_pad(tuple(zip(numbers[::2], numbers[1::2], strict=True))[::-1], mode, value, "last")


def _pad_class(kind: str, rank: int) -> PadSpelling:
    def make(given: Any) -> InputPad:
        amounts = given["padding"]
        return pad((amounts,) * 2 * rank if isinstance(amounts, int) else amounts, _PAD_MODES[kind], given.get("value"))

    return PadSpelling(("padding", *["value"] * (kind == "Constant")), make, is_class=True)


def _takes_bias(given: dict[str, Any]) -> bool:
    return flag("bias", given.pop("bias", True))


def _modules(rank: int) -> Iterator[tuple[str, Callable[..., Made]]]:
    def function(stem: str) -> Any:
        return _FUNCTIONS[f"{stem}{rank}d"]

    hidden = "ceil_mode, count_include_pad and divisor_override"
    yield f"MaxPool{rank}d", pool_class(function("max_pool"), _MAXIMUM)
    yield f"AvgPool{rank}d", pool_class(function("avg_pool"), printed=_MAXIMUM[:3], hidden=hidden)
    yield f"LPPool{rank}d", pool_class(function("lp_pool"))
    yield f"AdaptiveAvgPool{rank}d", pool_class(function("adaptive_avg_pool"))
    yield f"AdaptiveMaxPool{rank}d", pool_class(function("adaptive_max_pool"))
    yield f"MaxUnpool{rank}d", pool_class(function("max_unpool"))
    for kind, stem, order in (("Conv", "conv", _FORWARD), ("ConvTranspose", "conv_transpose", _TRANSPOSED)):
        yield f"{kind}{rank}d", convolution_class(f"{kind}{rank}d", function(stem), order, _takes_bias)


PAD = PadSpelling(
    ("input", "pad", "mode", "value"), lambda given: pad(given["pad"], read_mode(given, MODES), given.get("value"))
)
_PAD_CLASSES = {f"{kind}Pad{rank}d": _pad_class(kind, rank) for kind in _PAD_MODES for rank in (1, 2, 3)}
_PREFIX = rf"{own_prefix('torch')}|F|(sash\.)?torch(\.nn|\.functional|\.nn\.functional)|nn(\.functional)?|functional"

SPELLINGS = [
    Spelling(_PREFIX, _FUNCTIONS, pads={"pad": PAD}, words=("same", "valid")),
    Spelling(
        f"{_PREFIX}|",
        classes={name: make for rank in (1, 2, 3) for name, make in _modules(rank)},
        pads=_PAD_CLASSES,
        words=("same", "valid", "zeros", *MODES),
        unread="device|dtype",
    ),
]
