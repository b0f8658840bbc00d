"""PyTorch as a target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, ClassVar

from sash.dialects import torch
from sash.geometry.axes import Axis
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.porting.steps import Gather, NativeCall
from sash.porting.targets.base import Offers, Outputs, TargetSteps, brief, output_padding, shortened
from sash.porting.targets.python import PythonTarget, WrittenSides, spelled
from sash.problems import Convolution


class Torch(PythonTarget):
    name = "torch"
    pad_modes: ClassVar = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    imports = "import torch\nimport torch.nn.functional as F"
    batch_optional = True
    forms: ClassVar = {
        "array": "x.new_tensor({values})",
        "cells": "torch.tensor({values})",
        "take": "x.index_select({axis}, cells)",
        "ones": "torch.ones_like(x)",
        "absolute": "x.abs()",
        "signed_power": "x.sign() * x.abs() ** {exponent}",
        "reshape": "x.reshape({shape})",
        "cast": "{tensor}.to(torch.{dtype})",
        "empty": "x = x.new_zeros({shape})",
    }

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        def offer(name: str, **more: object) -> partial[Pool]:
            function = getattr(torch, f"{name}_pool{len(axes)}d")
            return partial(function, kernel_size=brief(axes, "kernel"), stride=brief(axes, "stride"), **more)

        padding = brief(axes, "left")
        for ceil_mode, inclusive in product((False, True), (True, False)):
            if isinstance(reduction, Extremum):
                if reduction.largest:
                    more = {"dilation": brief(axes, "dilation"), "return_indices": bool(numbering)}
                    yield offer("max", padding=padding, ceil_mode=ceil_mode, **more)
            elif reduction.power != 1:
                yield offer("lp", norm_type=reduction.power, ceil_mode=ceil_mode)
            else:
                if reduction.counted is None and reduction.divisor % 1 == 0:
                    yield offer("avg", padding=padding, ceil_mode=ceil_mode, divisor_override=int(reduction.divisor))
                yield offer("avg", padding=padding, ceil_mode=ceil_mode, count_include_pad=inclusive)
                if reduction.counted == "real" and reduction.divisor < 1:
                    yield offer("lp", norm_type=1, ceil_mode=ceil_mode)

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        if not isinstance(reduction, Extremum):
            yield partial(getattr(torch, f"adaptive_avg_pool{len(outputs)}d"), shortened(outputs))
        elif reduction.largest:
            yield partial(getattr(torch, f"adaptive_max_pool{len(outputs)}d"), shortened(outputs), bool(numbering))

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes = problem.windows
        function = getattr(torch, f"conv{'_transpose' * problem.transposed}{len(axes)}d")
        offer = partial(function, brief(axes, "stride"), dilation=brief(axes, "dilation"), groups=problem.groups)
        if problem.transposed:
            yield partial(offer, brief(axes, "left"), shortened(output_padding(axes)))
        else:
            yield from (partial(offer, padding) for padding in (brief(axes, "left"), "same"))

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        text, fields = super().write(program)
        return text, fields | {
            "module": self.file(program, "class Translated(torch.nn.Module):", self._module(program))
        }

    def _module(self, program: TargetSteps) -> list[str]:
        """Its parameters have the names and the shapes of those of `nn.Conv2d`, so their state loads."""
        starts = {"weight": "torch.nn.init.kaiming_uniform_(torch.empty{}, 5**0.5)", "bias": "torch.zeros({})"}
        shapes = {name: shape if name == "weight" else shape[0] for name, shape in program.parameters.items()}
        made = [f"    self.{name} = torch.nn.Parameter({starts[name].format(own)})" for name, own in shapes.items()]
        body = self.body(replace(program, parameters={f"self.{name}": own for name, own in program.parameters.items()}))
        lines = ["def __init__(self):", "    super().__init__()", *made, ""] if made else []
        return [*lines, "def forward(self, x):", *(f"    {line}" for line in body)]

    def call(self, step: NativeCall, program: TargetSteps) -> list[str]:
        return ["x = " + spelled("F", step.op, "x", *program.parameters)]

    def pad(self, sides: WrittenSides, value: str) -> str:
        flat = tuple(side for pair in reversed(sides) for side in pair)
        return f"F.pad(x, {flat})" if value == "0" else f"F.pad(x, {flat}, value={value})"

    def gather(self, step: Gather) -> str:
        return f"x[..., cells{', :' * (-1 - step.axis)}].{'amax' if step.reduce == 'max' else 'sum'}({step.axis})"

    def mix(self, axis: int) -> str:
        return "x @ shares" if axis == -1 else f"(x.transpose({axis}, -1) @ shares).transpose({axis}, -1)"


TARGET = Torch()
