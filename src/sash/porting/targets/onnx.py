"""ONNX as a target. It offers only forms that runtimes agree on, so rounding up becomes more padding."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from sash.dialects import onnx
from sash.errors import require_extra
from sash.geometry.axes import Axis, Windows
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.porting.edges import has_empty
from sash.porting.targets.base import Offers, Outputs, TargetFramework, TargetSteps, each
from sash.problems import Convolution


class Onnx(TargetFramework):
    name = "onnx"
    pad_modes: ClassVar = {"reflect": "reflect", "edge": "edge", "wrap": "wrap"}
    states_remainders = False  # a symbolic size cannot

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        kernel = each(axes, "kernel")
        for placing in _placings(axes):
            if isinstance(reduction, Extremum):
                order = int(bool(numbering and numbering.column_major))
                if reduction.largest:
                    yield partial(onnx.MaxPool, kernel, return_indices=bool(numbering), storage_order=order, **placing)
            elif reduction.power == 1 and not reduction.absolute:
                for inclusive in (0, 1):
                    yield partial(onnx.AveragePool, kernel, count_include_pad=inclusive, **placing)
            elif reduction.power % 1 == 0:
                yield partial(onnx.LpPool, kernel, p=int(reduction.power), **placing)

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        if set(outputs) == {1}:
            yield onnx.GlobalMaxPool if isinstance(reduction, Extremum) else onnx.GlobalAveragePool

    def pools_rightly(self, op: Pool, windows: Sequence[Windows]) -> bool:
        """ONNX Runtime refuses padding as wide as the kernel, and a window with no cell is unspecified."""
        too_wide = any(isinstance(axis, Axis) and max(axis.left, axis.right) >= axis.kernel for axis in windows)
        return not too_wide and not any(map(has_empty, windows)) and not _misread(op)

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes = problem.windows
        common: dict[str, Any] = {"kernel_shape": each(axes, "kernel"), "group": problem.groups}
        if not problem.transposed:
            yield from (partial(onnx.Conv, **common, **placing) for placing in _placings(axes))
        elif all(-axis.right < axis.stride for axis in axes):  # ONNX Runtime refuses more, whatever the dilation
            extra = tuple(max(0, -axis.right) for axis in axes)
            yield partial(
                onnx.ConvTranspose, **common, **_placings(axes)[0], output_padding=extra if any(extra) else None
            )

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        require_extra("onnx", "onnx")
        from sash.porting.targets.onnx_graph import as_text, make_model

        model = make_model(program)
        return as_text(model), {"model": model}


def _misread(op: Pool) -> bool:
    """At stride 1, onnx.reference pads a maximum in 2-D alone, and there reads `pads` in another order."""
    given = dict(op.call.arguments)
    if not isinstance(op.reduction, Extremum) or op.numbering or not given.keys() & {"pads", "auto_pad"}:
        return False
    strides, pads = given["strides"], given.get("pads", (0,) * 4)
    return max(strides) == 1 and "dilations" not in given and (len(strides) != 2 or pads[1] != pads[2])


def _placings(axes: Sequence[Axis]) -> list[dict[str, Any]]:
    dilated = max(each(axes, "dilation")) > 1
    steps = {"strides": each(axes, "stride"), "dilations": each(axes, "dilation") if dilated else None}
    pads = each(axes, "left") + tuple(max(0, axis.right) for axis in axes)
    explicit: dict[str, Any] = steps | {"pads": pads if any(pads) else None}
    # Runtimes disagree on "same" padding with a dilation, with gaps between the windows, or with the odd cell first.
    if dilated or any(axis.kernel < axis.stride for axis in axes):
        return [explicit]
    return [explicit, steps | {"auto_pad": "SAME_UPPER"}]


TARGET = Onnx()
