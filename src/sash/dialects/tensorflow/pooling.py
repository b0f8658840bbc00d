"""The pooling functions of `tf.nn`. `name` is accepted and has no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numpy.typing import DTypeLike

from sash.dialects._arguments import Ints, Padding, choice, flag, listed, refusal, spread, wholes
from sash.dialects._layout import DataFormat, rank_of
from sash.dialects._placing import Place, Window
from sash.dialects._types import floats
from sash.dialects.tensorflow._spelling import FORMATS, RULES, read_layout, read_pooled_and_channel
from sash.geometry.axes import Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool


@operation
def max_pool(
    ksize: Ints | None, strides: Ints | None, padding: Padding, data_format: str | None = None, name: str | None = None
) -> Pool:
    """The largest cell of each window, in as many dimensions as the input has."""
    return _maximum(_any_rank(ksize, strides, padding, data_format, maximum=True))


@operation
def max_pool1d(
    ksize: Ints | None, strides: Ints | None, padding: Padding, data_format: str | None = "NWC", name: str | None = None
) -> Pool:
    """The largest cell of each 1-D window."""
    return _maximum(_sliding(read_layout(1, data_format), ksize, strides, padding, maximum=True))


@operation
def max_pool2d(
    ksize: Ints | None,
    strides: Ints | None,
    padding: Padding,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Pool:
    """The largest cell of each 2-D window."""
    return _maximum(_sliding(read_layout(2, data_format), ksize, strides, padding, maximum=True))


@operation
def max_pool3d(
    ksize: Ints | None,
    strides: Ints | None,
    padding: Padding,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> Pool:
    """The largest cell of each 3-D window."""
    return _maximum(_sliding(read_layout(3, data_format), ksize, strides, padding, maximum=True))


@operation
def max_pool_with_argmax(
    ksize: Ints | None,
    strides: Ints | None,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: DTypeLike = "int64",
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Pool:
    """The largest cell of each 2-D window, and its flat index in the sample or in the whole batch."""
    place = _sliding(
        read_layout(2, choice("data_format", data_format, ["NHWC"])), ksize, strides, padding, maximum=False
    )
    dtype = choice("output_dtype", output_dtype, ("int64", "int32"))
    whole_batch = flag("include_batch_in_index", include_batch_in_index)
    return Pool(place, Extremum(), Numbering("tensor" if whole_batch else "sample", dtype=dtype))


@operation
def avg_pool(
    ksize: Ints | None, strides: Ints | None, padding: str, data_format: str | None = None, name: str | None = None
) -> Pool:
    """The mean of each window's real cells, in as many dimensions as the input has."""
    return _average(_any_rank(ksize, strides, padding, data_format, maximum=False))


@operation
def avg_pool1d(
    ksize: Ints | None, strides: Ints | None, padding: str, data_format: str | None = "NWC", name: str | None = None
) -> Pool:
    """The mean of each 1-D window's real cells."""
    return _average(_sliding(read_layout(1, data_format), ksize, strides, padding, maximum=False))


@operation
def avg_pool2d(
    ksize: Ints | None, strides: Ints | None, padding: str, data_format: str | None = "NHWC", name: str | None = None
) -> Pool:
    """The mean of each 2-D window's real cells."""
    return _average(_sliding(read_layout(2, data_format), ksize, strides, padding, maximum=False))


@operation
def avg_pool3d(
    ksize: Ints | None, strides: Ints | None, padding: str, data_format: str | None = "NDHWC", name: str | None = None
) -> Pool:
    """The mean of each 3-D window's real cells."""
    return _average(_sliding(read_layout(3, data_format), ksize, strides, padding, maximum=False))


@operation
def pool(
    window_shape: Sequence[int],
    pooling_type: str,
    strides: Sequence[int] | None = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Sequence[int] | None = None,
    name: str | None = None,
) -> Pool:
    """The maximum ("MAX") or the mean ("AVG") of each window, which may be dilated."""
    kernel = listed("window_shape", window_shape)
    if (rank := len(kernel)) > 3:
        raise refusal("window_shape", window_shape, f"has {rank} entries. Pass 1 to 3: no batch and no channels.")
    steps, gaps = (
        (1,) * rank if value is None else spread(word, value, listed(word, value), rank)
        for word, value in (("strides", strides), ("dilations", dilations))
    )
    rule = RULES[choice("padding", padding, RULES)]
    if max(gaps) > 1 and (padding == "SAME" or max(steps) > 1):
        complaint = f"excludes strides={strides} with padding={padding!r}. Pass strides=None and padding='VALID'."
        raise refusal("dilations", dilations, complaint)
    if any(step > size for step, size in zip(steps, kernel, strict=True)):
        raise refusal("strides", strides, f"is over window_shape. Pass at most {kernel}, or use max_pool or avg_pool.")
    place = Window("window_shape", kernel, steps, dilation=gaps, rule=rule).on(read_layout(rank, data_format))
    return _maximum(place) if choice("pooling_type", pooling_type, ("MAX", "AVG")) == "MAX" else _average(place)


def _maximum(place: Place) -> Pool:
    return Pool(place, Extremum())


def _average(place: Place) -> Pool:
    return Pool(place, Total("real"), result_type=floats)


def _sliding(layout: DataFormat, ksize: Ints | None, strides: Ints | None, padding: Padding, *, maximum: bool) -> Place:
    """Only a maximum without indices, in 1-D or 2-D, takes explicit padding or a window over the channels."""
    extras = maximum and layout.rank < 3
    kernel, depth = read_pooled_and_channel("ksize", ksize, layout)
    steps, depth_step = read_pooled_and_channel("strides", strides, layout)
    window = Window("ksize", kernel, steps)
    if extras and isinstance(padding, tuple):
        sides = layout.padding("padding", padding)
        if any(max(pair) >= size for pair, size in zip(sides, kernel, strict=True)):
            raise refusal("padding", padding, f"is as wide as the window. Pad each side by less than ksize={kernel}.")
        window = replace(window, padding=sides)
    else:
        window = replace(window, rule=RULES[choice("padding", padding, RULES)])
    if depth == depth_step == 1:
        return window.on(layout)
    if not extras or depth != depth_step or max(kernel + steps) > 1:
        complaint = f"with strides={strides} moves across the channels. Make entry {layout.channel_axis} of both 1"
        raise refusal("ksize", ksize, f"{complaint}{', or make those equal and all others 1' if extras else ''}.")
    return _across_channels(layout, depth)


def _across_channels(layout: DataFormat, depth: int) -> Place:
    def place(shape: Shape) -> Mapping[int, Windows]:
        layout.axes(shape)
        if (channels := shape[layout.channel_axis]) % depth:
            raise refusal(
                "ksize", depth, f"across the channels does not divide their number. Pass a divisor of {channels}."
            )
        return Window("ksize", (depth,), (depth,)).over(shape, [layout.channel_axis])

    return place


def _any_rank(
    ksize: Ints | None, strides: Ints | None, padding: Padding, data_format: str | None, *, maximum: bool
) -> Place:
    def at(rank: int) -> Place:
        return _sliding(read_layout(rank, data_format), ksize, strides, padding, maximum=maximum)

    if named := choice("data_format", data_format, FORMATS):
        return at(len(named) - 2)
    # The lists' lengths must wait for the input, but their entries need not.
    for name, value in (("ksize", ksize), ("strides", strides)):
        wholes(name, 1 if value is None else value)
    if not (maximum and isinstance(padding, tuple)):
        choice("padding", padding, RULES)
    return lambda shape: at(rank_of(shape, most=3))(shape)
