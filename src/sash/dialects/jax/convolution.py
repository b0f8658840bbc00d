"""The convolutions of `jax.lax`. They take no bias. `precision` and `out_sharding` are accepted and have no effect."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from sash.dialects import _lax
from sash.dialects._arguments import Padding, flag, listed, pairs, refusal, spread, whole
from sash.dialects._convolving import Growth
from sash.dialects._lax import Dimensions
from sash.dialects._layers import Windowed, name_of, refusing, without
from sash.geometry.axes import Axis, Shape
from sash.ops.convolution import Convolve
from sash.ops.operation import operation_with
from sash.ops.viewed import Viewed

UNREAD = "precision|out_sharding"
_operation = operation_with(without(UNREAD, preferred_element_type=name_of))


@_operation
def conv_general_dilated(
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Sequence[Any] | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    *,
    preferred_element_type: str | None = None,
) -> Windowed:
    """A convolution in 1 to 3 dimensions. By default the arrays are ordered as in PyTorch."""
    strides = _strides("window_strides", window_strides)
    rank, groups = len(strides), whole("feature_group_count", feature_group_count)
    if (parts := whole("batch_group_count", batch_group_count)) > 1 and groups > 1:
        raise refusal("batch_group_count", parts, f"excludes feature_group_count={groups}. Make one of them 1.")
    dimensions = _dimensions(dimension_numbers, rank) or Dimensions(*[tuple(range(rank + 2))] * 3)
    spacing, dilation = _factors("lhs_dilation", lhs_dilation, rank), _factors("rhs_dilation", rhs_dilation, rank)
    window = strides, _lax.read_padding(padding, rank), spacing, dilation
    if parts == 1:
        return _finished(_lax.convolution(dimensions, *window, groups, "feature_group_count"), preferred_element_type)
    # The parts of the batch are laid side by side as groups, which takes the channels first.
    op = _lax.convolution(dimensions._replace(input=tuple(range(rank + 2))), *window, parts, "batch_group_count")
    return _finished(replace(op, input_axes=dimensions.input, batch_groups=parts), preferred_element_type)


@_operation
def conv_transpose(
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Sequence[Any] | None = None,
    transpose_kernel: bool = False,
    *,
    preferred_element_type: str | None = None,
    use_consistent_padding: bool = False,
) -> Windowed:
    """A transposed convolution. By default the channels come last, and the kernel is (*size, inputs, outputs)."""
    steps = _strides("strides", strides)
    rank = len(steps)
    is_crop = flag("use_consistent_padding", use_consistent_padding) and not isinstance(padding, str)
    op = _lax.conv_transpose(
        _dimensions(dimension_numbers, rank) or Dimensions.channels_last(rank),
        steps,
        _cropping(padding, rank) if is_crop else _lax.growth_for(padding, rank),
        _factors("rhs_dilation", rhs_dilation, rank),
        transpose_kernel=flag("transpose_kernel", transpose_kernel),
    )
    return _finished(op, preferred_element_type)


def _cropping(padding: object, rank: int) -> Growth:
    sides = spread("padding", padding, pairs("padding", padding, least=-(2**40)), rank)

    def grow(entry: int, axis: Axis) -> Axis:
        return _lax.cropped(axis, *sides[entry])

    return grow


def _finished(op: Viewed, preferred_element_type: str | None) -> Windowed:
    inner = replace(cast(Convolve, op.inner), takes_bias=False)
    is_bare = not (op.input_axes or op.output_axes or op.flips_kernel or op.steps)
    return refusing(inner if is_bare else replace(op, inner=inner), {"preferred_element_type": preferred_element_type})


def _strides(name: str, value: object) -> Shape:
    if len(strides := listed(name, value)) > 3:
        raise refusal(name, value, f"has {len(strides)} entries. Pass 1 to 3, one for each spatial axis.")
    return strides


def _factors(name: str, value: object, rank: int) -> Shape:
    return (1,) * rank if value is None else spread(name, value, listed(name, value), rank)


def _dimensions(value: Any, rank: int) -> Dimensions | None:
    """From three texts such as "NHWC", or the three lists of a `ConvDimensionNumbers`."""
    if value is None:
        return None
    specs: Any = value if isinstance(value, tuple) and len(value) == 3 else ()
    if specs and all(isinstance(spec, str) for spec in specs):
        spatial = [letter for letter in specs[1] if letter not in "OI"]
        orders = [[*roles, *spatial] for roles in ("NC", "OI", "NC")]
        is_sound = all(sorted(spec) == sorted(order) for spec, order in zip(specs, orders, strict=True))
        specs = [tuple(map(spec.index, order)) for spec, order in zip(specs, orders, strict=True)] if is_sound else ()
    if not specs or any(
        not isinstance(spec, tuple) or sorted(map(repr, spec)) != [*map(repr, range(rank + 2))] for spec in specs
    ):
        letters = "DHW"[-rank:]
        example = f"N{letters}C", f"{letters}IO", f"N{letters}C"
        raise refusal(
            "dimension_numbers", value, f"does not name {rank + 2} axes of each array. Pass such as {example}."
        )
    return Dimensions(*specs)
