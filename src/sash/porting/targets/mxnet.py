"""MXNet as a target. Its own kernels and its oneDNN path must both give the answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from sash.dialects import mxnet
from sash.errors import SashError
from sash.geometry.axes import Axis, Windows
from sash.geometry.pads import Sides
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.ops.weights import GroupsFirst, WeightOrder
from sash.porting.edges import has_empty
from sash.porting.steps import Cast, Gather, NativeCall
from sash.porting.targets.base import Offers, Outputs, TargetSteps, each, output_padding
from sash.porting.targets.python import PythonTarget, WrittenSides, spelled
from sash.problems import Convolution


class MXNet(PythonTarget):
    name = "mxnet"
    takes_empty_batch = False  # the oneDNN path fails, and says so only at a later call
    imports = "import mxnet as mx"
    forms: ClassVar = {
        "array": "mx.nd.array({values}, x.context, x.dtype)",
        "cells": 'mx.nd.array({values}, x.context, "int32")',
        "take": "x.take(cells, axis={axis})",
        "ones": "x.ones_like()",
        "absolute": "x.abs()",
        "signed_power": "x.sign() * x.abs() ** {exponent}",
        "reshape": "x.reshape({shape})",
        "cast": '{tensor}.astype("{dtype}")',
        "empty": "with mx.np_shape():  # else a size of 0 means unknown\n    x = mx.nd.zeros({shape})",
        "batched": "x.expand_dims(0)",
    }

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        window: dict[str, Any] = {"kernel": each(axes, "kernel"), "stride": each(axes, "stride")}
        window |= {"pad": each(axes, "left")} if any(each(axes, "left")) else {}
        for convention in ("valid", "full"):
            for kind in _kinds(reduction):
                yield partial(mxnet.Pooling, pooling_convention=convention, **kind, **window)

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        if set(outputs) == {1}:
            yield from (partial(mxnet.Pooling, global_pool=True, **kind) for kind in _kinds(reduction))
        if len(sizes := [size for size in outputs if size]) == len(outputs) == 2:
            yield partial(mxnet.AdaptiveAvgPooling2D, sizes)

    def pools_rightly(self, op: Pool, windows: Sequence[Windows]) -> bool:
        """The oneDNN path, which takes maxima and averages, refuses a window with no cell."""
        is_sum = not isinstance(op.reduction, Extremum) and op.reduction.counted is None
        return is_sum or not any(map(has_empty, windows))

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes = problem.windows
        more: dict[str, Any] = {"pad": each(axes, "left")}
        if _by_convolution(problem):
            more = {"adj": tuple(axis.stride - 1 for axis in axes)}
        elif problem.transposed:
            more["adj"] = output_padding(axes)
        yield partial(
            mxnet.Deconvolution if problem.transposed else mxnet.Convolution,
            each(axes, "kernel"),
            each(axes, "stride"),
            each(axes, "dilation") if max(each(axes, "dilation")) > 1 else (),
            num_filter=problem.output_shape[1],
            num_group=problem.groups,
            no_bias=not problem.epilogue.bias,
            **{name: cells for name, cells in more.items() if any(cells)},
        )

    def takes_dilation(self, problem: Convolution) -> bool:
        """Deconvolution is wrong on an axis with a kernel, a stride and a dilation."""
        wrong = any(min(axis.kernel, axis.stride, axis.dilation) > 1 for axis in problem.windows)
        return not (problem.transposed and wrong) or _by_convolution(problem)

    def weight_order(self, problem: Convolution) -> WeightOrder:
        rank = len(problem.windows)
        return GroupsFirst(rank, _by_convolution(problem)).order(rank, has_groups_axis=False)

    def flips_kernel(self, problem: Convolution) -> bool:
        return _by_convolution(problem)

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        if Cast("bfloat16") in program.steps:
            raise SashError("MXNet cannot return bfloat16. Leave out dtype, and round the result afterwards.")
        return super().write(program)

    def call(self, step: NativeCall, program: TargetSteps) -> list[str]:
        name, given = step.op.call.function.__name__, dict(step.op.call.arguments)
        if name != "Deconvolution" or step.rank < 3:
            module = "mx.nd.contrib" if "Adaptive" in name else "mx.nd"
            return ["x = " + spelled(module, step.op, "x", *program.parameters)]
        # The same as that Deconvolution: zeros after each cell, then a convolution with the flipped weight.
        stuffing = [
            f"x = mx.nd.stack(x, *[x.zeros_like()] * {stride - 1}, axis={axis + 1}).reshape({(0,) * axis + (-3, -2)})"
            for axis, stride in enumerate(given["stride"], 2)
            if stride > 1
        ]
        reach = tuple((k - 1) * d for k, d in zip(given["kernel"], given.get("dilate", (1, 1, 1)), strict=True))
        kept = {key: value for key, value in given.items() if key not in ("stride", "adj", "no_bias")}
        forward = mxnet.Convolution(**kept, pad=reach, no_bias="bias" not in program.parameters)
        return [*stuffing, "x = " + spelled("mx.nd", forward, "x", *program.parameters)]

    def pad(self, sides: WrittenSides, value: str) -> str:
        flat = (0, 0) * (2 + (len(sides) == 1)) + tuple(side for pair in sides for side in pair)
        arguments = f'mode="constant", pad_width={flat}, constant_value={value}'
        return f"x.expand_dims(2).pad({arguments}).squeeze(2)" if len(sides) == 1 else f"x.pad({arguments})"

    def crop(self, sides: Sides) -> str:
        begin, end = (0, 0, *(left for left, _ in sides)), (None, None, *(-right or None for _, right in sides))
        return f"x.slice(begin={begin}, end={end})"

    def gather(self, step: Gather) -> str:
        return f"x.take(cells, axis={step.axis}).{step.reduce}(axis={step.axis})"

    def mix(self, axis: int) -> str:
        if axis == -1:
            return "mx.nd.dot(x, shares)"
        return f"mx.nd.dot(x.swapaxes({axis}, -1), shares).swapaxes({axis}, -1)"


def _kinds(reduction: Reduction) -> list[dict[str, Any]]:
    if isinstance(reduction, Extremum):
        return [{"pool_type": "max"}] if reduction.largest else []
    if reduction.power != 1:
        return [{"pool_type": "lp", "p_value": int(reduction.power)}] if reduction.power in (2, 3) else []
    return [{"pool_type": "avg"}, {"pool_type": "avg", "count_include_pad": False}, {"pool_type": "sum"}]


def _by_convolution(problem: Convolution) -> bool:
    """MXNet has no 3-D Deconvolution of its own."""
    return problem.transposed and len(problem.windows) == 3


TARGET = MXNet()
