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


def with_border_as_pad(whole: Viewed, shape: Shape, kernel: Shape = ()) -> Viewed:
    """The result refuses those sizes at which the operation would pad otherwise."""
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

    def sides_of(windows: Mapping[int, Any]) -> dict[int, tuple[int, int]]:
        return {number: (axis.left, axis.right) for number, axis in windows.items()}

    with blaming(whole):
        windows = placed(shape, kernel)
    sides, border = sides_of(windows), next((axis.border for axis in windows.values() if axis.border), None)

    def place(padded: Shape, kernel: Shape = ()) -> Any:
        own = placed(tuple(size - sum(sides.get(number, ())) for number, size in enumerate(padded)), kernel)
        if sides_of(own) != sides:
            raise SashError("its border has another width at this size.")
        moved: dict[int, Windows] = {number: over_border(axis) for number, axis in own.items()}
        return tuple(moved.values()) if kernel else moved

    pad = (
        InputPad(tuple(sides.get(axis, (0, 0)) for axis in range(len(shape))), border, "all", False) if border else None
    )
    return replace(whole, inner=replace(cast(Any, core), place=place), pad=pad).named_as(whole)
