"""The pooling functions of Flax. The channels come last, after any number of batch axes."""

from collections.abc import Mapping, Sequence

from sash.dialects._arguments import Padding, choice, flag, listed, pairs, refusal, spread
from sash.dialects._lax import RULES
from sash.dialects._placing import Place, Window
from sash.dialects._types import floats
from sash.errors import SashError
from sash.geometry.axes import Shape, Windows
from sash.geometry.policies import Extremum, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool


@operation
def max_pool(window_shape: Sequence[int], strides: Sequence[int] | None = None, padding: Padding = "VALID") -> Pool:
    """The largest cell of each window. The default stride is 1."""
    return Pool(_sliding(window_shape, strides, padding), Extremum())


@operation
def min_pool(window_shape: Sequence[int], strides: Sequence[int] | None = None, padding: Padding = "VALID") -> Pool:
    """The smallest cell of each window. The default stride is 1."""
    return Pool(_sliding(window_shape, strides, padding), Extremum(largest=False))


@operation
def avg_pool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    count_include_pad: bool = True,
) -> Pool:
    """The mean of each window. By default the stride is 1, and padding counts, even that of "SAME"."""
    total = Total("padded" if flag("count_include_pad", count_include_pad) else "real")
    return Pool(_sliding(window_shape, strides, padding), total, result_type=floats)


def _sliding(window_shape: object, strides: object, padding: object) -> Place:
    kernel = listed("window_shape", window_shape)
    rank = len(kernel)
    steps = spread("strides", strides, listed("strides", strides), rank) if strides else (1,) * rank
    if isinstance(padding, str):
        window = Window("window_shape", kernel, steps, rule=RULES[choice("padding", padding.upper(), RULES)])
    else:
        window = Window("window_shape", kernel, steps, spread("padding", padding, pairs("padding", padding), rank))

    def place(shape: Shape) -> Mapping[int, Windows]:
        if len(shape) <= rank:
            raise SashError(
                f"the input has shape {shape}, but a {rank}-D window takes any batch axes, {rank} spatial ones and "
                "the channels. Reshape the input."
            )
        if window.padding and len(shape) > rank + 2:
            raise refusal("padding", padding, "excludes several batch axes. Merge them into one.")
        return window.over(shape, range(len(shape) - rank - 1, len(shape) - 1))

    return place
