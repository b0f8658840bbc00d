"""JAX as a target. It takes channels last, as Flax does."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, ClassVar

from sash.dialects import jax, plain
from sash.errors import SashError
from sash.geometry.axes import Axis
from sash.geometry.policies import Extremum, Numbering, Reduction
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.ops.weights import KernelFirst, Permuted, WeightOrder
from sash.porting.steps import Cast, Gather, NativeCall
from sash.porting.targets.base import Offers, Outputs, TargetSteps, each
from sash.porting.targets.python import PythonTarget, WrittenSides, spelled
from sash.problems import Convolution


class Jax(PythonTarget):
    name = "jax"
    pad_modes: ClassVar = {"reflect": "reflect", "symmetric": "symmetric", "edge": "edge", "wrap": "wrap"}
    imports = "import jax.numpy as jnp\nfrom jax import lax"
    channels_last = True
    forms: ClassVar = {
        "array": "jnp.array({values}, x.dtype)",
        "cells": "jnp.array({values})",
        "take": "jnp.take(x, cells, {axis})",
        "ones": "jnp.ones_like(x)",
        "absolute": "jnp.abs(x)",
        "signed_power": "jnp.sign(x) * jnp.abs(x) ** {exponent}",
        "reshape": "x.reshape({shape})",
        "cast": '{tensor}.astype("{dtype}")',
        "empty": "x = jnp.zeros({shape}, x.dtype)",
        "batched": "x[None]",
    }

    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]:
        """`lax.reduce_window` has no dialect. The plain functions place their windows as it does."""
        if isinstance(reduction, Extremum):
            functions: list[Any] = [plain.max_pool]
        else:
            functions = [plain.sum_pool, partial(plain.avg_pool, count_include_pad=True), plain.avg_pool]
        window: dict[str, Any] = {"stride": each(axes, "stride"), "dilation": each(axes, "dilation")}
        for padding in (tuple((axis.left, max(0, axis.right)) for axis in axes), "same"):
            for function in functions:
                yield partial(function, each(axes, "kernel"), **window, padding=padding, axes=range(1, len(axes) + 1))

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        if set(outputs) == {1} and not numbering:
            function = plain.adaptive_max_pool if isinstance(reduction, Extremum) else plain.adaptive_avg_pool
            yield partial(function, 1, axes=range(1, len(outputs) + 1))

    def convolutions(self, problem: Convolution) -> Offers[Convolve]:
        axes, strides = problem.windows, each(problem.windows, "stride")
        dilation = each(axes, "dilation") if max(each(axes, "dilation")) > 1 else None
        if problem.transposed:
            padding = tuple((axis.span - 1 - axis.left, axis.span - 1 - axis.right) for axis in axes)
            yield partial(jax.conv_transpose, strides, padding, dilation, transpose_kernel=True)
            return
        for given in (tuple((axis.left, axis.right) for axis in axes), "SAME", "SAME_LOWER"):
            yield partial(jax.conv_general_dilated, strides, given, None, dilation, _letters(len(axes)), problem.groups)

    def convolves_rightly(self, op: Convolve, windows: Sequence[Axis]) -> bool:
        """XLA may misread negative padding, and abort on a dilated input that a kernel of 2 meets unpadded."""
        if not op.transposed:
            return all(min(axis.left, axis.right) >= 0 for axis in windows)
        unpadded = Axis(0, kernel=2, stride=2, left=1, right=1)
        return all(max(axis.left, axis.right) < axis.span and replace(axis, size=0) != unpadded for axis in windows)

    def flips_kernel(self, problem: Convolution) -> bool:
        """`conv_transpose` has no groups, so with those the input is dilated."""
        return problem.transposed and problem.groups > 1

    def weight_order(self, problem: Convolution) -> WeightOrder:
        rank = len(problem.windows)
        if self.flips_kernel(problem):
            return Permuted((rank + 1, rank, *range(rank)), "groups", problem.groups, transposed=True).order(rank)
        return KernelFirst(rank, grouped=True).order(rank)

    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        if Cast("float64") in program.steps:
            raise SashError("JAX has no float64 unless that is switched on. Leave out dtype.")
        return super().write(program)

    def call(self, step: NativeCall, program: TargetSteps) -> list[str]:
        op, given = step.op, dict(step.op.call.arguments)
        if isinstance(op, Pool):
            return [f"x = {_reduction(op, given)}"]
        if isinstance(op, Convolve) and op.transposed and step.groups > 1:
            windows = given["padding"], given["strides"], given.get("rhs_dilation")
            op = jax.conv_general_dilated((1,) * step.rank, *windows, _letters(step.rank), step.groups)
        return [f"x = {spelled('lax', op, 'x', 'weight')}" + " + bias" * ("bias" in program.parameters)]

    def pad(self, sides: WrittenSides, value: str) -> str:
        every = (0, 0), *sides, (0, 0)
        return f"jnp.pad(x, {every})" if value == "0" else f"jnp.pad(x, {every}, constant_values={value})"

    def gather(self, step: Gather) -> str:
        return f"jnp.take(x, cells, {step.axis}).{step.reduce}({step.axis})"

    def mix(self, axis: int) -> str:
        return f"jnp.moveaxis(jnp.tensordot(x, shares, ({axis}, 0)), -1, {axis})"


def _letters(rank: int) -> tuple[str, str, str]:
    letters = "DHW"[-rank:]
    return f"N{letters}C", f"{letters}IO", f"N{letters}C"


def _reduction(op: Pool, given: dict[str, Any]) -> str:
    name = op.call.function.__name__
    if name.startswith("adaptive"):
        return f"x.{'max' if 'max' in name else 'mean'}({given['axes']}, keepdims=True)"
    padding = "SAME" if given["padding"] == "same" else ((0, 0), *given["padding"], (0, 0))
    window = f"{(1, *given['window'], 1)}, {(1, *given['stride'], 1)}, {padding!r}"
    window += f", window_dilation={(1, *given['dilation'], 1)}" * (max(given["dilation"]) > 1)
    if name == "max_pool":
        return f"lax.reduce_window(x, -jnp.inf, lax.max, {window})"
    sums = f"lax.reduce_window({{}}, 0.0, lax.add, {window})"
    if name == "sum_pool":
        return sums.format("x")
    divisor = prod(given["window"]) if given.get("count_include_pad") else sums.format("jnp.ones_like(x)")
    return f"{sums.format('x')} / {divisor}"


TARGET = Jax()
