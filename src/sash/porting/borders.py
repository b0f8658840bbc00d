"""Other frameworks have no borders. For one input, a border is a pad before an operation that has no padding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from sash.dialects._arguments import entries
from sash.errors import SashError
from sash.geometry.axes import Shape, over_border
from sash.geometry.pads import InputPad
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation, blaming
from sash.ops.pooling import Pool
from sash.ops.viewed import Viewed


def has_border(op: Operation) -> bool:
    """Whether it may have one at some size. Only the plain dialect takes the argument."""
    return dict(op.call.arguments).get("border") is not None


def has_changing_border(op: Operation) -> bool:
    """Whether the border's width may depend on the input's size."""
    given = dict(op.call.arguments)
    has_stride = {*entries(given.get("stride", 1 if isinstance(op, Convolve) else None))} != {1}
    return has_border(op) and has_stride and given.get("padding") in ("same", "same_lower")


def with_border_as_pad(whole: Viewed, shape: Shape, kernel: Shape = ()) -> Viewed:
    """The pad has the widths that the border has for this shape."""
    if not has_border(whole.core):
        return whole
    core = whole.core
    if whole.pad or (core.transposed if isinstance(core, Convolve) else core.numbering):
        raise SashError(
            f"{whole}: a border is ported only in a pool without indices or a convolution, with no pad before."
        )

    with blaming(whole):
        windows = _placed(core, shape, kernel)
    sides = {number: (axis.left, axis.right) for number, axis in windows.items()}
    border = next((axis.border for axis in windows.values() if axis.border), None)

    def place(padded: Shape, kernel: Shape = ()) -> Any:
        if has_changing_border(core):
            own = {number: replace(over_border(axis), size=padded[number]) for number, axis in windows.items()}
        else:
            real = tuple(size - sum(sides.get(number, ())) for number, size in enumerate(padded))
            own = {number: over_border(axis) for number, axis in _placed(core, real, kernel).items()}
        return tuple(own.values()) if kernel else own

    pad = (
        InputPad(tuple(sides.get(axis, (0, 0)) for axis in range(len(shape))), border, "all", False) if border else None
    )
    return replace(whole, inner=replace(cast(Any, core), place=place), pad=pad).named_as(whole)


def _placed(core: Pool | Convolve, shape: Shape, kernel: Shape) -> Mapping[int, Any]:
    """The windows, by the number of their axis."""
    if isinstance(core, Convolve):
        return dict(enumerate(core.place(shape, kernel), len(shape) - len(kernel)))
    return core.place(shape)
