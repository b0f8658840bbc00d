"""oneDNN as a target: the arguments of one primitive, and factors for its result."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sash.dialects import onednn
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.geometry.sizes import least
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.ops.weights import GroupsFirst, WeightOrder
from sash.porting import steps
from sash.porting.targets.base import Offers, TargetFramework, TargetSteps, each
from sash.porting.targets.python import number
from sash.problems import Convolution

LONGEST_STRIDE = 2**20  # oneDNN fails to generate a kernel for one near 2**31


class OneDNN(TargetFramework):
    name = "onednn"
    composes = False

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        if isinstance(reduction, Extremum):
            algorithms = ["max"]
        else:
            # Where the only padding is overhang, an inclusive average is an exclusive one, and needs no factors.
            algorithms = ["avg_include_padding", "avg_exclude_padding"][:: -1 if reduction.counted == "real" else 1]
        return (partial(onednn.pooling, f"pooling_{name}", each(axes, "kernel"), *_window(axes)) for name in algorithms)

    def pools_rightly(self, op: Pool, windows: Sequence[Windows]) -> bool:
        return all(axis.stride <= LONGEST_STRIDE for axis in windows if isinstance(axis, Axis))

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        yield partial(onednn.deconvolution if problem.transposed else onednn.convolution, *_window(problem.windows))

    def weight_order(self, problem: Convolution) -> WeightOrder:
        rank = len(problem.windows)
        return GroupsFirst(rank, problem.transposed).order(rank, has_groups_axis=problem.groups > 1)

    def line(self, program: TargetSteps) -> str:
        text = self.write(program)[0].splitlines()
        return "  ".join(text[next(place for place, line in enumerate(text) if not line.startswith("#")) :])

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        for step in program.steps:
            if reason := _obstacle(step):
                raise SashError(f"no oneDNN primitive is exact, as {reason}. Translate it to another target.")
        call, *others = (step for step in program.steps if isinstance(step, steps.NativeCall))
        first, last_sizes = program.steps[0], tuple(map(least, program.sizes.values()))[-call.rank :]
        if others or (isinstance(first, steps.Reshape) and first.shape[2:] != last_sizes):
            raise SashError("oneDNN pools up to three axes, the last ones. Move the pooled axes to the end.")
        lines = [f"# {remark}" for remark in program.remarks() + program.conversion_remarks()]
        if len(program.sizes) != call.rank + 2 or isinstance(first, steps.Reshape):
            lines.append(f"# Describe x to oneDNN with {call.rank + 2} axes, keeping its last {call.rank}.")
        lines.append(repr(call.op))
        scale = None
        for step in program.steps:
            if isinstance(step, steps.Combine):
                values, counts = zip(*step.runs, strict=True)
                vector = np.repeat(values, counts).reshape(-1, *(1,) * (-1 - step.axis))
                scale = (np.ones((1,) * call.rank) if scale is None else scale) * vector
                lines.append(f"# Multiply the result by {_factors(step)}.")
            elif isinstance(step, steps.DropAxes):
                lines.append("# The source drops the pooled axes from the result.")
        scale = None if scale is None else scale.astype(np.float32)
        return "\n".join(lines) + "\n", {"arguments": dict(call.op.call.arguments), "scale": scale}


def _window(axes: Sequence[Axis]) -> tuple[Shape, Shape, Shape, Shape]:
    return each(axes, "stride"), tuple(axis.dilation - 1 for axis in axes), each(axes, "left"), each(axes, "right")


def _factors(step: steps.Combine) -> str:
    if len(step.runs) == 1:
        return number(step.runs[0][0])
    runs = (f"[{number(value)}]" + f" * {count}" * (count > 1) for value, count in step.runs)
    return f"{' + '.join(runs)} along axis {step.axis}"


def _obstacle(step: steps.Step) -> str | None:
    match step:
        case steps.Map():
            return "it has maxima and averages, but no minimum and no norm"
        case steps.Mix(_, axis) | steps.Gather(_, axis) if not isinstance(axis, Axis):
            return f"no fixed kernel shares out {axis.size} cells among {axis.outputs} windows"
        case steps.Subsample():
            return "it has both a dilated input and a stride"
        case steps.Cast(dtype):
            return f"the result is {dtype}"
        case steps.Empty():
            return "the result is empty"
        case steps.Gather(_, Axis(stride=stride)) if stride > LONGEST_STRIDE:
            return f"a stride of {stride} is past the limit of 2**20"
        case steps.Gather() | steps.Pad() | steps.Combine("+"):
            return "a window has no cell, and oneDNN would give it the lowest finite number"
    return None


TARGET = OneDNN()
