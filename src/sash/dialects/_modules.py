"""The layer classes of PyTorch and Paddle, which hand their arguments on to a function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from sash.dialects._arguments import entries, per_axis, refusal, whole
from sash.dialects._layers import sizes_of
from sash.dialects._pasting import Made, bound, read_mode, read_pad
from sash.geometry.borders import Mode
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation, blaming
from sash.ops.viewed import padded_first

MODES: dict[str, Mode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
SIZES = ("in_channels", "out_channels", "kernel_size")


def pool_class(
    function: Callable[..., Operation], order: Sequence[str] = (), printed: Sequence[str] = (), hidden: str = ""
) -> Callable[..., Made]:
    """`order` is that of the arguments, if not the function's. A line with just the `printed` ones may hide others."""

    def make(*args: Any, **keywords: Any) -> Made:
        note = f"a printed pool hides {hidden}. The defaults are assumed: add any that the model sets."
        with blaming(function.__name__):
            args, given = ((), bound(order, args, keywords)) if order else (args, keywords)
        return Made(function(*args, **given), note=note if printed and [*keywords] == [*printed] else None)

    return make


def convolution_class(
    name: str, function: Callable[..., Operation], order: Sequence[str], takes_bias: Callable[[dict[str, Any]], bool]
) -> Callable[..., Made]:
    """`takes_bias` removes the arguments about the weights, which the function lacks."""

    def make(*args: Any, **keywords: Any) -> Made:
        rank = int(next(letter for letter in name if letter.isdigit()))
        with blaming(name):
            given = bound([*SIZES, *order], args, keywords, required=len(SIZES))
            inputs, outputs = (whole(key, given.pop(key)) for key in SIZES[:2])
            kernel, groups = (
                per_axis("kernel_size", given.pop("kernel_size"), rank),
                whole("groups", given.get("groups", 1)),
            )
            sizes = sizes_of(inputs, outputs, groups, kernel, transposed="Transpose" in name)
            has_bias, mode = takes_bias(given), given.pop("padding_mode", "zeros")
        op = cast(Convolve, function(**given))
        parameters = op.shapes_of(sizes, has_bias=has_bias)
        if mode == "zeros" or all(side in (0, "valid") for side in entries(given.get("padding", 0))):
            return Made(op, parameters)
        with blaming(name):
            return Made(_with_border(function, given, op, kernel, mode), parameters)

    return make


def _with_border(
    function: Callable[..., Operation], given: Mapping[str, Any], op: Convolve, kernel: tuple[int, ...], mode: object
) -> Operation:
    """The layer pads with copies of cells, and then calls the function without padding."""
    if op.transposed:
        raise refusal("padding_mode", mode, "is for a forward convolution alone. Leave it out.")
    roomy = (1, *[2**40] * (len(kernel) + 1)) if op.channels_last else (1, 1, *[2**40] * len(kernel))
    sides = tuple((axis.left, axis.right) for axis in op.place(roomy, kernel)) + ((0, 0),) * op.channels_last
    pad = read_pad(sides, read_mode({"mode": mode}, MODES), 0, "last")
    return padded_first(function(**{**given, "padding": 0}), pad)
