"""Reading the arguments that this dialect's pooling and convolution share."""

from sash.dialects._arguments import LARGEST, listed, refusal, spread
from sash.dialects._placing import Window, toward_zero
from sash.geometry.axes import Shape


def read_window(kernel: object, strides: object, dilations: object, padding_l: object, padding_r: object) -> Window:
    sizes = listed("kernel", kernel)
    if len(sizes) > 3:
        raise refusal("kernel", kernel, f"has {len(sizes)} entries. Pass 1 to 3.")

    def dims(name: str, value: object, least: int) -> Shape:
        return spread(name, value, listed(name, value, least), len(sizes))

    steps, right = dims("strides", strides, 1), dims("padding_r", padding_r, -LARGEST)
    if any(side < -step for side, step in zip(right, steps, strict=True)):
        least = tuple(-step for step in steps)
        raise refusal("padding_r", padding_r, f"crops more than a stride. Pass at least {least}.")
    padding = tuple(zip(dims("padding_l", padding_l, 0), right, strict=True))
    return Window(
        "kernel", sizes, steps, padding, tuple(gap + 1 for gap in dims("dilations", dilations, 0)), toward_zero
    )
