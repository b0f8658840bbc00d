"""The convolution layers of Keras."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sash.dialects._arguments import Ints, choice, flag, per_axis, refusal, whole
from sash.dialects._convolving import (
    grown,
    lengthened,
    require_kernel,
    require_under,
    sliding,
    spreading,
    whole_strides,
    whole_windows,
)
from sash.dialects._layers import Windowed, as_layer, refusing, require_bias
from sash.dialects._placing import Window
from sash.dialects.keras._spelling import RULES, layer, lowered, read_layout
from sash.geometry import rules
from sash.geometry.axes import Axis, Shape
from sash.ops.convolution import Convolve
from sash.ops.weights import Depthwise, Permuted, WeightSizes


def _window(rank: int, kernel_size: Ints, strides: Ints, dilation_rate: Ints) -> Window:
    kernel, steps = per_axis("kernel_size", kernel_size, rank), per_axis("strides", strides, rank)
    return Window("kernel_size", kernel, steps, dilation=per_axis("dilation_rate", dilation_rate, rank))


def _require_one_step(window: Window) -> None:
    if max(window.stride) > 1 and max(window.dilation or ()) > 1:
        raise refusal("dilation_rate", window.dilation, f"excludes strides={window.stride}. Make one of them 1.")


def _forward(rank: int) -> Callable[..., Any]:
    paddings = RULES | ({"causal": rules.causal} if rank == 1 else {})

    def define(
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        groups: int = 1,
        activation: str | None = None,
        use_bias: bool = True,
        *,
        dtype: str | None = None,
    ) -> Windowed:
        layout, window = read_layout(rank, data_format), _window(rank, kernel_size, strides, dilation_rate)
        _require_one_step(window)
        place = sliding(layout, replace(window, rule=paddings[choice("padding", lowered(padding), paddings)]))
        weights = Permuted((rank + 1, rank, *range(rank)), "groups", whole("groups", groups))
        op = Convolve(place, weights, channels_last=layout.channels_last, rank=rank)
        outputs, use_bias = whole("filters", filters), flag("use_bias", use_bias)
        op = as_layer(op, "filters", outputs, groups, window.kernel, use_bias=use_bias)
        return refusing(op, {"dtype": dtype}, activation=activation)

    return layer(f"Conv{rank}D", f"A {rank}-D convolution. The kernel is (*size, inputs / groups, filters).", define)


def _depthwise(rank: int) -> Callable[..., Any]:
    def define(
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        activation: str | None = None,
        use_bias: bool = True,
        *,
        dtype: str | None = None,
    ) -> Windowed:
        layout, window = read_layout(rank, data_format), _window(rank, kernel_size, strides, dilation_rate)
        place = sliding(layout, replace(window, rule=RULES[choice("padding", lowered(padding), RULES)]))
        filters, use_bias = whole("depth_multiplier", depth_multiplier), flag("use_bias", use_bias)

        def agree(weight_sizes: WeightSizes, has_bias: bool) -> None:
            require_kernel("kernel_size", window.kernel, weight_sizes)
            if weight_sizes.filters != filters:
                raise refusal("depth_multiplier", filters, f"contradicts the weight. Pass {weight_sizes.filters}.")
            require_bias(use_bias, has_bias)

        def implied(inputs: int) -> tuple[Shape, ...]:
            return op.shapes_of(WeightSizes(inputs, filters, 1, window.kernel), has_bias=use_bias)

        op = Convolve(place, Depthwise(rank), False, layout.channels_last, rank, agree, implied=implied)
        return refusing(op, {"dtype": dtype}, activation=activation)

    text = "Convolves each channel apart. The kernel is (*size, inputs, depth_multiplier)."
    return layer(f"DepthwiseConv{rank}D", text, define)


def _transposed(rank: int) -> Callable[..., Any]:
    def define(
        filters: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: str = "valid",
        output_padding: Ints | None = None,
        data_format: str | None = None,
        dilation_rate: Ints = 1,
        activation: str | None = None,
        use_bias: bool = True,
        *,
        dtype: str | None = None,
    ) -> Windowed:
        layout, window = read_layout(rank, data_format), _window(rank, kernel_size, strides, dilation_rate)
        _require_one_step(window)
        is_same = choice("padding", lowered(padding), RULES) == "same"
        extra = per_axis("output_padding", 0 if output_padding is None else output_padding, rank, least=0)
        require_under("output_padding", output_padding, extra, window, or_dilation=False)

        def centred(entry: int, axis: Axis) -> Axis:
            more = axis.span % 2 + extra[entry]
            return grown(replace(axis, left=max(axis.span - more, 0) // 2), (axis.size - 1) * axis.stride + more)

        if output_padding is None:
            grow = whole_strides(rules.same) if is_same else whole_windows
        else:
            grow = centred if is_same else lengthened(extra)
        weights = Permuted((rank, rank + 1, *range(rank)), "groups", 1, transposed=True)
        op = Convolve(spreading(layout, window, grow), weights, True, layout.channels_last, rank)
        op = as_layer(op, "filters", whole("filters", filters), 1, window.kernel, use_bias=flag("use_bias", use_bias))
        return refusing(op, {"dtype": dtype}, activation=activation)

    text = f"A transposed {rank}-D convolution. The kernel is (*size, filters, inputs)."
    return layer(f"Conv{rank}DTranspose", text, define)


Conv1D, Conv2D, Conv3D = map(_forward, (1, 2, 3))
DepthwiseConv1D, DepthwiseConv2D = map(_depthwise, (1, 2))
Conv1DTranspose, Conv2DTranspose, Conv3DTranspose = map(_transposed, (1, 2, 3))
