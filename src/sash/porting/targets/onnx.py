"""ONNX as a target. It goes by the specification, and leaves what the runtimes get wrong to `sash.onnx`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from sash.dialects import onnx
from sash.errors import SashError, require_extra
from sash.geometry.axes import Axis, Windows
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.porting.edges import has_empty
from sash.porting.steps import NativeCall
from sash.porting.targets.base import Offers, Outputs, TargetFramework, TargetSteps, each
from sash.problems import Convolution

_MOST_STEPS_IN_A_LINE = 3
_SAME = "SAME_UPPER", "SAME_LOWER"


class Onnx(TargetFramework):
    name = "onnx"
    pad_modes: ClassVar = {"reflect": "reflect", "edge": "edge", "wrap": "wrap"}
    states_remainders = False  # a symbolic size cannot

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        kernel = each(axes, "kernel")
        placings = _placings(axes)
        for placing in [*placings, placings[0] | {"ceil_mode": 1}]:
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
        """The specification gives a window with no cell no value."""
        return not any(map(has_empty, windows))

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes = problem.windows
        common: dict[str, Any] = {"kernel_shape": each(axes, "kernel"), "group": problem.groups}
        if not problem.transposed:
            yield from (partial(onnx.Conv, **common, **placing) for placing in _placings(axes))
        else:
            extra = tuple(max(0, -axis.right) for axis in axes)
            yield partial(
                onnx.ConvTranspose, **common, **_placings(axes)[0], output_padding=extra if any(extra) else None
            )

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        require_extra("onnx", "onnx")
        from sash.porting.targets.onnx_graph import as_text, make_model

        model = make_model(program)
        return as_text(model), {"model": model}

    def line(self, program: TargetSteps) -> str:
        """One node is spelled as the dialect has it, and several in ONNX's own syntax."""
        match program.steps:
            case [NativeCall(op)]:
                return str(op)
        if len(program.steps) > _MOST_STEPS_IN_A_LINE:
            raise SashError("it takes too many nodes for one line. Use sash translate.")
        lines = self.write(program)[0].splitlines()
        return " ".join(line.strip() for line in lines[next(at for at, own in enumerate(lines) if own == ">") + 1 :])


def _placings(axes: Sequence[Axis]) -> list[dict[str, Any]]:
    dilated = max(each(axes, "dilation")) > 1
    steps = {"strides": each(axes, "stride"), "dilations": each(axes, "dilation") if dilated else None}
    pads = each(axes, "left") + tuple(max(0, axis.right) for axis in axes)
    return [steps | {"pads": pads if any(pads) else None}, *(steps | {"auto_pad": own} for own in _SAME)]


TARGET = Onnx()
