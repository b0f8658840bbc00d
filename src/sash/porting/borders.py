"""Other frameworks have no borders. For one input, a border is a pad before an operation that has no padding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from sash.errors import SashError
from sash.geometry.axes import Shape, Windows, over_border
from sash.geometry.pads import InputPad
from sash.ops.convolution import Convolve
from sash.ops.operation import blaming
from sash.ops.viewed import Viewed


def has_border(whole: Viewed) -> bool:
    return dict(whole.core.call.arguments).get("border") is not None


def has_changing_border(whole: Viewed) -> bool:
    """Whether its width may depend on the input's size."""
    given = dict(whole.core.call.arguments)
    has_stride = given.get("stride", 1 if isinstance(whole.core, Convolve) else None) != 1
    return has_border(whole) and has_stride and given.get("padding") in ("same", "same_lower")


def with_border_as_pad(whole: Viewed, shape: Shape, kernel: Shape = ()) -> Viewed:
    """The pad has the widths that the border has for this shape."""
    if not has_border(whole):
        return whole
    core = whole.core
    if whole.pad or (core.transposed if isinstance(core, Convolve) else core.numbering):
        raise SashError(
            f"{whole}: a border is ported only in a pool without indices or a convolution, with no pad before."
        )

    def placed(shape: Shape, kernel: Shape = ()) -> Mapping[int, Windows]:
        return (
            dict(enumerate(core.place(shape, kernel), len(shape) - len(kernel)))
            if isinstance(core, Convolve)
            else core.place(shape)
        )

    with blaming(whole):
        windows: Mapping[int, Any] = placed(shape, kernel)
    sides = {number: (axis.left, axis.right) for number, axis in windows.items()}
    border = next((axis.border for axis in windows.values() if axis.border), None)

    def place(padded: Shape, kernel: Shape = ()) -> Any:
        if has_changing_border(whole):
            own = {number: replace(over_border(axis), size=padded[number]) for number, axis in windows.items()}
        else:
            real = tuple(size - sum(sides.get(number, ())) for number, size in enumerate(padded))
            own = {number: over_border(axis) for number, axis in placed(real, kernel).items()}
        return tuple(own.values()) if kernel else own

    pad = (
        InputPad(tuple(sides.get(axis, (0, 0)) for axis in range(len(shape))), border, "all", False) if border else None
    )
    return replace(whole, inner=replace(cast(Any, core), place=place), pad=pad).named_as(whole)
