"""Paddle as a target."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import ClassVar

from sash.dialects import paddle
from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.porting.edges import has_empty
from sash.porting.steps import Gather, NativeCall
from sash.porting.targets.base import Offers, Outputs, TargetSteps, brief, each, shortened
from sash.porting.targets.python import PythonTarget, WrittenSides, spelled
from sash.problems import Convolution


class Paddle(PythonTarget):
    name = "paddle"
    imports = "import paddle\nimport paddle.nn.functional as F"
    forms: ClassVar = {
        "array": "paddle.to_tensor({values}, x.dtype)",
        "cells": "paddle.to_tensor({values})",
        "take": "paddle.index_select(x, cells, {axis})",
        "ones": "paddle.ones_like(x)",
        "absolute": "x.abs()",
        "signed_power": "x.sign() * x.abs() ** {exponent}",
        "reshape": "x.reshape({shape})",
        "cast": '{tensor}.astype("{dtype}")',
        "empty": "x = paddle.zeros({shape}, x.dtype)",
        "batched": "x.unsqueeze(0)",
    }

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        def offer(name: str, **more: object) -> partial[Pool]:
            function = getattr(paddle, f"{name}_pool{len(axes)}d")
            return partial(function, kernel_size=brief(axes, "kernel"), stride=brief(axes, "stride"), **more)

        placings: list[dict[str, object]] = [
            {"padding": padding, "ceil_mode": ceil_mode}
            for padding in (brief(axes, "left"), _padding(axes))
            for ceil_mode in (False, True)
        ]
        if not numbering:  # `return_mask` takes "SAME" for no padding
            placings.append({"padding": "SAME"})
        for placing in placings:
            if isinstance(reduction, Extremum):
                if reduction.largest:
                    yield offer("max", return_mask=bool(numbering), **placing)
            elif reduction.power != 1:
                if len(axes) < 3:
                    yield offer("lp", norm_type=reduction.power, **placing)
            else:
                cells = prod(each(axes, "kernel")) if reduction.counted else 1
                for exclusive in (True, False):
                    yield offer("avg", exclusive=exclusive, **placing)
                    if (divisor := reduction.divisor * cells) > 0:
                        yield offer("avg", exclusive=exclusive, divisor_override=divisor, **placing)

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        if not isinstance(reduction, Extremum):
            yield partial(getattr(paddle, f"adaptive_avg_pool{len(outputs)}d"), shortened(outputs))
        elif reduction.largest:
            yield partial(getattr(paddle, f"adaptive_max_pool{len(outputs)}d"), shortened(outputs), bool(numbering))

    def pools_rightly(self, op: Pool, windows: Sequence[Windows]) -> bool:
        """An average of no cells is NaN or 0, by how far out its window lies."""
        return isinstance(op.reduction, Extremum) or not any(map(has_empty, windows))

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes = problem.windows
        function = getattr(paddle, f"conv{len(axes)}d{'_transpose' * problem.transposed}")
        offer = partial(function, brief(axes, "stride"), dilation=brief(axes, "dilation"), groups=problem.groups)
        if problem.transposed:
            yield partial(offer, _padding(axes), shortened(tuple(max(0, -axis.right) for axis in axes)))
        else:
            yield from (partial(offer, padding) for padding in (_padding(axes), "SAME"))

    def call(self, step: NativeCall, program: TargetSteps) -> list[str]:
        lists = {name: repr(list(value)) for name, value in step.op.call.arguments if isinstance(value, tuple)}
        return ["x = " + spelled("F", step.op, "x", *program.parameters, **lists)]

    def pad(self, sides: WrittenSides, value: str) -> str:
        flat = [0, 0, 0, 0, *(side for pair in sides for side in pair)]
        return f"F.pad(x, {flat})" if value == "0" else f"F.pad(x, {flat}, value={value})"

    def gather(self, step: Gather) -> str:
        axis = step.axis
        return f"paddle.index_select(x, cells.flatten(), {axis}).unflatten({axis}, cells.shape).{step.reduce}({axis})"

    def mix(self, axis: int) -> str:
        return "x @ shares" if axis == -1 else f"(x.moveaxis({axis}, -1) @ shares).moveaxis(-1, {axis})"


def _padding(axes: Sequence[Axis]) -> Shape | int:
    if each(axes, "left") == each(axes, "right"):
        return brief(axes, "left")
    return tuple(side for axis in axes for side in (axis.left, max(0, axis.right)))


TARGET = Paddle()
