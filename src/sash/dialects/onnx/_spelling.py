"""Reading the arguments that this dialect's pooling and convolution share."""

from collections.abc import Sequence
from functools import partial

from sash.dialects._arguments import choice, flag, listed, refusal, spread
from sash.dialects._placing import Rule, Window, floor
from sash.geometry import rules
from sash.geometry.axes import Shape

List = Sequence[int] | None
AUTO_PAD: dict[str, Rule] = {
    "NOTSET": floor,
    "VALID": floor,
    "SAME_UPPER": rules.same,
    "SAME_LOWER": partial(rules.same, odd_cell_left=True),
}


def read_attribute(name: str, value: List, count: int, default: int) -> Shape:
    """The default is also the least value."""
    return (default,) * count if value in (None, ()) else spread(name, value, listed(name, value, default), count)


def read_window(
    kernel_shape: Sequence[int], strides: List, pads: List, dilations: List, auto_pad: str, ceil_mode: int
) -> Window:
    kernel = listed("kernel_shape", kernel_shape)
    rank = len(kernel)
    rule = AUTO_PAD[choice("auto_pad", auto_pad, AUTO_PAD)]
    if flag("ceil_mode", ceil_mode) and auto_pad == "NOTSET":
        rule = rules.ceil
    sides = read_attribute("pads", pads, 2 * rank, default=0)
    if pads and auto_pad != "NOTSET":
        raise refusal("pads", pads, f"excludes auto_pad={auto_pad!r}. Drop one of the two.")
    return Window(
        "kernel_shape",
        kernel,
        read_attribute("strides", strides, rank, default=1),
        tuple(zip(sides[:rank], sides[rank:], strict=True)),
        read_attribute("dilations", dilations, rank, default=1),
        rule,
    )
