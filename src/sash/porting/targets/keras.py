"""Keras as a target. It must give the answer on TensorFlow, whose kernels take the least."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from sash.dialects import keras
from sash.geometry.axes import Axis, Windows
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.weights import Depthwise, KernelFirst, WeightOrder
from sash.porting.steps import Gather, NativeCall, Pad, Step
from sash.porting.targets.base import Offers, Outputs, TargetSteps, brief, each, shortened
from sash.porting.targets.python import PythonTarget, WrittenSides, spelled
from sash.porting.targets.tensorflow import fits_32_bits, misplaces_same
from sash.problems import Convolution

_OF_LAYERS_ALONE = ("filters", "kernel_size", "groups", "depth_multiplier", "use_bias")


class Keras(PythonTarget):
    name = "keras"
    pad_modes: ClassVar = {"reflect": "reflect", "symmetric": "symmetric"}
    imports = "from keras import layers, ops"
    channels_last = True
    takes_empty_batch = False  # On TensorFlow, a convolution then returns its input.
    forms: ClassVar = {
        "array": "ops.convert_to_tensor({values}, x.dtype)",
        "cells": "ops.convert_to_tensor({values})",
        "take": "ops.take(x, cells, {axis})",
        "ones": "ops.ones_like(x)",
        "absolute": "ops.abs(x)",
        "signed_power": "ops.sign(x) * ops.abs(x) ** {exponent}",
        "reshape": "ops.reshape(x, {shape})",
        "cast": 'ops.cast({tensor}, "{dtype}")',
        "empty": "x = ops.zeros({shape}, x.dtype)",
        "batched": "ops.expand_dims(x, 0)",
    }

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        layer = getattr(keras, f"{_kind(reduction)}Pooling{len(axes)}D")
        return (partial(layer, brief(axes, "kernel"), brief(axes, "stride"), padding) for padding in ("valid", "same"))

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        if set(outputs) == {1}:
            yield partial(getattr(keras, f"Global{_kind(reduction)}Pooling{len(outputs)}D"), keepdims=True)

    def pools_rightly(self, op: Pool, windows: Sequence[Windows]) -> bool:
        return fits_32_bits(windows) and _pads_rightly(op, windows)

    def convolves_rightly(self, op: Convolve, windows: Sequence[Axis]) -> bool:
        return _pads_rightly(op, windows)

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes, rank = problem.windows, len(problem.windows)
        window: dict[str, Any] = {"kernel_size": brief(axes, "kernel"), "strides": brief(axes, "stride")}
        window |= {"dilation_rate": brief(axes, "dilation"), "use_bias": problem.epilogue.bias}
        if problem.transposed:
            layer = partial(getattr(keras, f"Conv{rank}DTranspose"), problem.channels, **window)
        elif _is_depthwise(problem):
            layer = partial(getattr(keras, f"DepthwiseConv{rank}D"), depth_multiplier=problem.filters, **window)
        else:
            layer = partial(getattr(keras, f"Conv{rank}D"), problem.output_shape[1], groups=problem.groups, **window)
        yield from (partial(layer, padding=padding) for padding in ("valid", "same"))
        if problem.transposed:
            yield partial(layer, output_padding=shortened(tuple(max(0, -axis.right) for axis in axes)))

    def takes_groups(self, problem: Convolution) -> bool:
        return not problem.transposed

    def takes_dilation(self, problem: Convolution) -> bool:
        return not problem.transposed and len(problem.windows) < 3 and max(each(problem.windows, "stride")) == 1

    def weight_order(self, problem: Convolution) -> WeightOrder:
        rank = len(problem.windows)
        return (Depthwise(rank) if _is_depthwise(problem) else KernelFirst(rank, grouped=True)).order(rank)

    def call(self, step: NativeCall, program: TargetSteps) -> list[str]:
        if not program.parameters or (program.is_line and step.splits == 1):  # In a model, a layer owns its weights.
            return [f"x = {spelled('layers', step.op)}(x)"]
        name = step.op.call.function.__name__
        function = "depthwise_conv" if "Depthwise" in name else "conv_transpose" if "Transpose" in name else "conv"
        given = "".join(f", {key}={value!r}" for key, value in step.op.call.arguments if key not in _OF_LAYERS_ALONE)
        bias = " + bias" * ("bias" in program.parameters)
        if step.splits == 1:
            return [f"x = ops.{function}(x, weight{given}){bias}"]
        return [
            f"groups = zip(ops.split(x, {step.splits}, -1), ops.split(weight, {step.splits}, -1))",
            f"x = ops.concatenate([ops.{function}(*group{given}) for group in groups], -1){bias}",
        ]

    def pad(self, sides: WrittenSides, value: str) -> str:
        return f"ops.pad(x, {((0, 0), *sides, (0, 0))}{f', constant_values={value}' * (value != '0')})"

    def statements_of(self, step: Step, program: TargetSteps) -> list[str]:
        match step:
            case Pad(sides, 0, "constant") if program.is_line:
                return [f"x = layers.ZeroPadding{len(sides)}D({sides[0] if len(sides) == 1 else sides})(x)"]
        return super().statements_of(step, program)

    def pad_with_cells(self, sides: WrittenSides, mode: str) -> str:
        return f"ops.pad(x, {((0, 0), *sides, (0, 0))}, {mode!r})"

    def gather(self, step: Gather) -> str:
        return f"ops.{step.reduce}(ops.take(x, cells, {step.axis}), {step.axis})"

    def mix(self, axis: int) -> str:
        return f"ops.moveaxis(ops.tensordot(x, shares, ([{axis}], [0])), -1, {axis})"


def _kind(reduction: Reduction) -> str:
    return "Max" if isinstance(reduction, Extremum) else "Average"


def _is_depthwise(problem: Convolution) -> bool:
    """TensorFlow's kernel takes only equal strides."""
    strides = each(problem.windows, "stride")
    return (
        not problem.transposed and problem.channels == 1 < problem.groups and len(strides) < 3 and len({*strides}) == 1
    )


def _pads_rightly(op: Operation, windows: Sequence[Windows]) -> bool:
    return dict(op.call.arguments).get("padding") != "same" or not misplaces_same(windows)


TARGET = Keras()
