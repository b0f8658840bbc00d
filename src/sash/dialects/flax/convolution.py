"""The convolution layers of Flax. The channels come last, after any number of batch axes."""

from dataclasses import replace
from typing import Any, cast

from sash.dialects import _lax
from sash.dialects._arguments import Ints, Padding, Pairs, choice, entries, flag, per_axis, refusal, whole, wholes
from sash.dialects._lax import Dimensions
from sash.dialects._layers import Windowed, as_layer, name_of, refusing, without
from sash.geometry.axes import Axis, Shape, ceil_div
from sash.geometry.borders import Border, Mode
from sash.geometry.pads import MOST_COPIES, InputPad
from sash.ops.convolution import Convolve
from sash.ops.operation import operation_with
from sash.ops.viewed import Viewed

UNREAD = r"name|parent|rngs|precision|param_dtype|promote_dtype|(kernel|bias)_(init|metadata)"
_BORDERS: dict[str, Mode] = {"CIRCULAR": "wrap", "REFLECT": "reflect"}

_operation = operation_with(without(UNREAD, dtype=name_of, preferred_element_type=name_of, mask=name_of))


@_operation
def Conv(
    features: int,
    kernel_size: Ints,
    strides: Ints | None = 1,
    padding: Padding = "SAME",
    input_dilation: Ints | None = 1,
    kernel_dilation: Ints | None = 1,
    feature_group_count: int = 1,
    use_bias: bool = True,
    *,
    mask: Any = None,
    dtype: Any = None,
    preferred_element_type: Any = None,
) -> Windowed:
    """A convolution. The kernel is (*size, inputs / groups, features), and a bare kernel_size means 1-D."""
    kernel = _kernel(kernel_size)
    rank, groups = len(kernel), whole("feature_group_count", feature_group_count)
    steps, spacing = _factors("strides", strides, rank), _factors("input_dilation", input_dilation, rank)
    dilation = _factors("kernel_dilation", kernel_dilation, rank)
    reach = [gap * (taps - 1) for taps, gap in zip(kernel, dilation, strict=True)]
    pad, sides = None, _padding(padding, rank)
    if isinstance(sides, str):
        word = sides if sides in (*_BORDERS, "CAUSAL") else sides.upper()
        sides = choice("padding", word, (*_lax.RULES, *_BORDERS, "CAUSAL")[: None if word == sides else 3])
        if max(spacing) > 1:
            raise refusal("padding", padding, f"excludes input_dilation={input_dilation}. Pass (low, high) pairs.")
    if sides == "CAUSAL":
        if rank > 1:
            raise refusal("padding", padding, f"is for 1-D alone, and kernel_size has {rank} entries. Pass pairs.")
        sides = ((reach[0], 0),)
    elif isinstance(sides, str) and sides in _BORDERS:
        pad, sides = _border(tuple((own // 2, own - own // 2) for own in reach), _BORDERS[sides]), "VALID"
    op = _lax.convolution(
        Dimensions.channels_last(rank), steps, sides, spacing, dilation, groups, "feature_group_count"
    )
    layer = _layer(replace(op, pad=pad), features, groups, kernel, use_bias)
    return refusing(layer, {"dtype": dtype, "preferred_element_type": preferred_element_type}, mask=mask)


@_operation
def ConvTranspose(
    features: int,
    kernel_size: Ints,
    strides: Ints | None = None,
    padding: Padding = "SAME",
    kernel_dilation: Ints | None = None,
    use_bias: bool = True,
    *,
    mask: Any = None,
    dtype: Any = None,
    transpose_kernel: bool = False,
    preferred_element_type: Any = None,
) -> Windowed:
    """A transposed convolution. The kernel is (*size, inputs, features), or with `transpose_kernel` as in Keras."""
    kernel = _kernel(kernel_size)
    rank, transpose_kernel = len(kernel), flag("transpose_kernel", transpose_kernel)
    steps, dilation = _factors("strides", strides, rank), _factors("kernel_dilation", kernel_dilation, rank)
    sides, pad = _padding(padding, rank), None
    if isinstance(sides, str) and choice("padding", sides, ("SAME", "VALID", "CIRCULAR")) == "CIRCULAR":
        # What runs over one end of the result comes in at the other, as it does from a wrapped input.
        spare = [max(gap * (taps - 1) + 1 - step, 0) for taps, gap, step in zip(kernel, dilation, steps, strict=True)]
        cells = [ceil_div(*pair) for pair in zip(spare, steps, strict=True)]
        pad = _border(tuple(zip(cells, cells, strict=True)), "wrap")

        def grow(entry: int, axis: Axis) -> Axis:
            left, added = (spare[entry] + transpose_kernel) // 2, cells[entry] * axis.stride
            return _lax.cropped(axis, added + left, added + axis.span - axis.stride - left)

    else:
        grow = _lax.growth_for(sides, rank)  # type: ignore[assignment]
    op = _lax.conv_transpose(Dimensions.channels_last(rank), steps, grow, dilation, transpose_kernel=transpose_kernel)
    layer = _layer(replace(op, pad=pad), features, 1, kernel, use_bias)
    return refusing(layer, {"dtype": dtype, "preferred_element_type": preferred_element_type}, mask=mask)


def _layer(op: Viewed, features: int, groups: int, kernel: Shape, use_bias: bool) -> Viewed:
    outputs, use_bias = whole("features", features), flag("use_bias", use_bias)
    inner = as_layer(cast(Convolve, op.inner), "features", outputs, groups, kernel, use_bias=use_bias)
    return replace(op, inner=inner, takes_any_batch=True)


def _kernel(value: object) -> Shape:
    if not 1 <= len(kernel := wholes("kernel_size", value)) <= 3:
        raise refusal("kernel_size", value, f"has {len(kernel)} entries. Pass 1 to 3, as in (3, 3).")
    return kernel


def _factors(name: str, value: object, rank: int) -> Shape:
    return per_axis(name, 1 if value is None else value, rank)


def _padding(value: object, rank: int) -> Pairs | str:
    """A number stands for both sides, and a bare one for all axes."""
    if isinstance(value, str):
        return value
    listed = entries(value) * (1 if isinstance(value, tuple) else rank)
    return _lax.read_padding(tuple(own if isinstance(own, tuple) else (own, own) for own in listed), rank)


def _border(sides: Pairs, mode: Mode) -> InputPad | None:
    if max(map(max, sides)) > MOST_COPIES:
        raise refusal("padding", sides, f"repeats more than {MOST_COPIES} cells. Shrink the kernel.")
    return InputPad((*sides, (0, 0)), Border(mode), "last", repeats_once=False) if any(map(any, sides)) else None
