"""Taking a pad that comes before an operation into that operation's own padding."""

from dataclasses import replace
from math import inf

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.pads import AxisPad, InputPad
from sash.geometry.policies import Extremum, Total
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool


def is_neutral(pad: InputPad, op: Operation) -> bool:
    """Whether the pad's cells add nothing to a window's sum, or can never win it."""
    if pad.border.repeats_cells:
        return False
    reduction = op.reduction if isinstance(op, Pool) else Total()
    if isinstance(reduction, Extremum):
        return pad.border.value == (0 if reduction.absolute else -inf if reduction.largest else inf)
    return pad.border.value == 0 and reduction.power > 0


def folded(pad: InputPad, op: Pool | Convolve, shape: Shape) -> Pool | Convolve | None:
    """The operation with this pad among its own padding, if that means the same. It is not for running."""
    pads = pad.by_axis(len(shape))
    if not is_neutral(pad, op):
        return None
    if isinstance(op, Convolve):

        def windows(shape: Shape, kernel: Shape) -> tuple[Axis, ...]:
            placed = enumerate(op.place(pad.applied_to(shape), kernel), len(shape) - len(kernel) - op.channels_last)
            fold = without_zeros if op.transposed else _widened
            return tuple(fold(axis, pads.get(number, AxisPad())) for number, axis in placed)

        return replace(op, place=windows)
    # An average counts the pad's cells, so it must count its own padding too, or have none.
    reduction = op.reduction
    if recounts := isinstance(reduction, Total) and reduction.counted in ("real", "mirrored"):
        reduction = replace(reduction, counted="padded")

    def place(shape: Shape) -> dict[int, Windows]:
        placed = {}
        for number, axis in op.place(pad.applied_to(shape)).items():
            if not isinstance(axis, Axis) or min(axis.left, axis.right) < 0 or (recounts and axis.padded != axis.size):
                raise SashError("one padding cannot say both the pad and the call's own.")
            placed[number] = _widened(axis, pads.get(number, AxisPad()))
        return {**placed}

    try:
        place(shape)
    except SashError:
        return None
    return replace(op, place=place, reduction=reduction)


def without_zeros(axis: Axis, pad: AxisPad) -> Axis:
    """A transposed convolution's windows, less those of the zeros around its input."""
    return replace(axis, left=axis.left - pad.left * axis.stride, right=axis.right - pad.right * axis.stride)


def _widened(axis: Axis, pad: AxisPad) -> Axis:
    left, right, _ = pad
    return replace(axis, size=axis.size - left - right, left=axis.left + left, right=axis.right + right)
