"""Reading the arguments that this dialect's pooling and convolution share."""

from sash.dialects._arguments import LARGEST, listed, refusal, spread
from sash.dialects._placing import Window, toward_zero
from sash.geometry.axes import Shape


def read_window(
    kernel: object, strides: object, dilations: object, padding_l: object, padding_r: object, *, pooling: bool
) -> Window:
    """A negative `padding_r` crops: pooling by up to a stride, and a convolution by less."""
    sizes = listed("kernel", kernel)
    if len(sizes) > 3:
        raise refusal("kernel", kernel, f"has {len(sizes)} entries. Pass 1 to 3.")

    def dims(name: str, value: object, least: int) -> Shape:
        return spread(name, value, listed(name, value, least), len(sizes))

    steps, right = dims("strides", strides, 1), dims("padding_r", padding_r, -LARGEST)
    least = tuple(-step if pooling else 1 - step for step in steps)
    if any(side < limit for side, limit in zip(right, least, strict=True)):
        amount = "more than a stride" if pooling else "a stride or more"
        raise refusal("padding_r", padding_r, f"crops {amount}. Pass at least {least}.")
    padding = tuple(zip(dims("padding_l", padding_l, 0), right, strict=True))
    return Window(
        "kernel", sizes, steps, padding, tuple(gap + 1 for gap in dims("dilations", dilations, 0)), toward_zero
    )
