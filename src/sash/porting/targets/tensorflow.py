"""TensorFlow as a target. Its plain CPU kernels and its oneDNN ones must both give the answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, cast

from sash.dialects import plain, tensorflow
from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.weights import KernelFirst, WeightOrder
from sash.porting.steps import Gather, NativeCall
from sash.porting.targets.base import Offers, Outputs, TargetSteps, brief, each
from sash.porting.targets.python import PythonTarget, WrittenSides, spelled
from sash.problems import Convolution

_REDUCTIONS = {"adaptive_max_pool": "reduce_max", "adaptive_avg_pool": "reduce_mean"}


class TensorFlow(PythonTarget):
    name = "tensorflow"
    pad_modes: ClassVar = {"reflect": "REFLECT", "symmetric": "SYMMETRIC"}
    imports = "import tensorflow as tf"
    channels_last = True
    takes_empty_batch = False  # Its oneDNN path gives a convolution's result the input's shape.
    forms: ClassVar = {
        "array": "tf.constant({values}, x.dtype)",
        "cells": "tf.constant({values})",
        "take": "tf.gather(x, cells, axis={axis})",
        "ones": "tf.ones_like(x)",
        "absolute": "tf.abs(x)",
        "signed_power": "tf.sign(x) * tf.abs(x) ** {exponent}",
        "reshape": "tf.reshape(x, {shape})",
        "cast": "tf.cast({tensor}, tf.{dtype})",
        "empty": "x = tf.zeros({shape}, x.dtype)",
        "batched": "x[None]",
    }

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        kind = "max" if isinstance(reduction, Extremum) else "avg"
        function = getattr(tensorflow, f"{kind}_pool{len(axes)}d")
        if numbering:
            if numbering.scope == "plane" or numbering.column_major or len(axes) != 2:
                return
            whole_batch = numbering.scope == "tensor"
            function = partial(
                tensorflow.max_pool_with_argmax, output_dtype=numbering.dtype, include_batch_in_index=whole_batch
            )
        elif max(each(axes, "dilation")) > 1 and max(each(axes, "stride")) == 1:
            yield partial(tensorflow.pool, each(axes, "kernel"), kind.upper(), dilations=each(axes, "dilation"))
        for padding in _paddings(axes):
            yield partial(function, brief(axes, "kernel"), brief(axes, "stride"), padding)

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        if set(outputs) == {1} and not numbering:
            function = plain.adaptive_max_pool if isinstance(reduction, Extremum) else plain.adaptive_avg_pool
            yield partial(function, 1, axes=range(1, len(outputs) + 1))

    def pools_rightly(self, op: Pool, windows: Sequence[Windows]) -> bool:
        return fits_32_bits(windows) and _pads_rightly(op, windows)

    def convolves_rightly(self, op: Convolve, windows: Sequence[Axis]) -> bool:
        return _pads_rightly(op, windows)

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes = problem.windows
        function = getattr(tensorflow, f"conv{len(axes)}d{'_transpose' * problem.transposed}")
        strides = (1, *each(axes, "stride"), 1) if len(axes) == 3 else brief(axes, "stride")
        if problem.transposed:
            function = partial(function, self.shape(problem.batch, problem.image_shape[1], each(axes, "size")))
        dilations = brief(axes, "dilation") if max(each(axes, "dilation")) > 1 else None
        return (partial(function, strides, padding, dilations=dilations) for padding in _paddings(axes))

    def grown(self, op: Convolve, cells: Shape) -> Convolve:
        if not op.transposed:
            return op
        given: dict[str, Any] = dict(op.call.arguments)
        batch, *sizes, channels = given.pop("output_shape")
        longer = (size + more * stride for size, more, stride in zip(sizes, cells, _strides(op), strict=True))
        return cast(Convolve, op.call.function((batch, *longer, channels), **given))

    def takes_groups(self, problem: Convolution) -> bool:
        return not problem.transposed and len(problem.windows) < 3

    takes_dilation = takes_groups

    def weight_order(self, problem: Convolution) -> WeightOrder:
        return KernelFirst(None, grouped=True).order(len(problem.windows))

    def call(self, step: NativeCall, program: TargetSteps) -> list[str]:
        given: dict[str, Any] = dict(step.op.call.arguments)
        if function := _REDUCTIONS.get(step.op.call.function.__name__):
            return [f"x = tf.{function}(x, axis={given['axes']}, keepdims=True)"]
        written = {name: _listed(value) for name, value in given.items() if isinstance(value, tuple)}
        lines = []
        if "output_shape" in given:
            lines, written["output_shape"] = ["shape = tf.shape(x)"], _output_shape(step, program)
        if not program.parameters:
            return ["x = " + spelled("tf.nn", step.op, "x", **written)]
        bias = " + bias" * ("bias" in program.parameters)
        if step.splits == 1:
            return [*lines, "x = " + spelled("tf.nn", step.op, "x", "weight", **written) + bias]
        return [
            *lines,
            f"groups = zip(tf.split(x, {step.splits}, -1), tf.split(weight, {step.splits}, -1))",
            f"x = tf.concat([{spelled('tf.nn', step.op, '*group', **written)} for group in groups], -1){bias}",
        ]

    def pad(self, sides: WrittenSides, value: str) -> str:
        every = _listed(((0, 0), *sides, (0, 0)))
        return f"tf.pad(x, {every})" if value == "0" else f"tf.pad(x, {every}, constant_values={value})"

    def gather(self, step: Gather) -> str:
        return f"tf.reduce_{step.reduce}(tf.gather(x, cells, axis={step.axis}), {step.axis})"

    def mix(self, axis: int) -> str:
        rest = "abc"[: -1 - axis]
        return f'tf.einsum("...i{rest},io->...o{rest}", x, shares)'


def _strides(op: Operation) -> Shape:
    """Of a transposed convolution that `convolutions` offered."""
    given: dict[str, Any] = dict(op.call.arguments)
    rank, strides = len(given["output_shape"]) - 2, given["strides"]
    if isinstance(strides, int):
        return (strides,) * rank
    return tuple(strides if len(strides) == rank else strides[1:-1])


def _output_shape(step: NativeCall, program: TargetSteps) -> str:
    """Each size follows the input's, as in `grown`, unless the translation holds for one size alone."""
    given: dict[str, Any] = dict(step.op.call.arguments)
    _, *outputs, channels = given["output_shape"]
    claims = [*program.sizes.values()][-1 - step.rank : -1]
    entries = []
    for axis, (output, size, stride) in enumerate(zip(outputs, step.sizes, _strides(step.op), strict=True)):
        rest = output - size * stride
        following = f"shape[{axis + 1}]" + f" * {stride}" * (stride > 1) + f" {'+-'[rest < 0]} {abs(rest)}" * bool(rest)
        entries.append(following if claims[axis].remainders else str(output))
    return f"[shape[0], {', '.join(entries)}, {channels}]"


def _paddings(axes: Sequence[Axis]) -> list[Any]:
    return ["VALID", "SAME", ((0, 0), *((axis.left, max(0, axis.right)) for axis in axes), (0, 0))]


def fits_32_bits(windows: Sequence[Windows]) -> bool:
    """An average fails where the position after its last window would not."""
    return all(axis.padded + axis.stride < 2**31 for axis in windows if isinstance(axis, Axis))


def misplaces_same(windows: Sequence[Windows]) -> bool:
    """In 3-D, "SAME" shifts windows that leave cells over, as if the padding could be negative."""
    return len(windows) == 3 and any(isinstance(axis, Axis) and axis.end < axis.size - 1 for axis in windows)


def _pads_rightly(op: Operation, windows: Sequence[Windows]) -> bool:
    default = "SAME" if isinstance(op, Convolve) and op.transposed else None
    return dict(op.call.arguments).get("padding", default) != "SAME" or not misplaces_same(windows)


def _listed(value: tuple[Any, ...]) -> str:
    return repr([list(entry) if isinstance(entry, tuple) else entry for entry in value])


TARGET = TensorFlow()
