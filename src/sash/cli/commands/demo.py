"""Pool a built-in batch, check it against the reference, and time it beside plain NumPy."""

import timeit
from collections.abc import Callable
from typing import cast

import click
import numpy as np

from sash import reference
from sash.cli.report import machine, show
from sash.dialects import torch
from sash.geometry.axes import Axis
from sash.problems import Array

SHAPE = (8, 64, 112, 112)  # eight images after the first layer of GoogLeNet


@click.command("demo")
def command() -> None:
    """Pool a built-in batch, check the result and time it."""
    op = torch.max_pool2d(3, stride=2, ceil_mode=True)
    x = np.random.default_rng(0).standard_normal(SHAPE, dtype=np.float32)
    problem = op.resolve(x)
    height, width = cast(tuple[Axis, Axis], problem.windows)
    show(
        {
            "operation": str(op),
            "input": f"{x.dtype} {x.shape}",
            "output": f"{problem.result_dtype} {problem.output_shape}",
            "height": _describe(height),
            "width": _describe(width),
            **machine(),
        }
    )
    expected = reference.evaluate(op, x)
    for name, result in (("sash", op(x)), ("plain NumPy", _numpy_max_pool(x, height, width))):
        if not np.array_equal(result, expected):
            raise click.ClickException(f"the result of {name} differs from the reference. Please report this bug.")
    ours, theirs = _best_time(lambda: op(x)), _best_time(lambda: _numpy_max_pool(x, height, width))
    show(
        {
            "check": "equal to the reference",
            "sash": f"{1e3 * ours:.2f} ms",
            "NumPy": f"{1e3 * theirs:.2f} ms on one thread, {theirs / ours:.1f} times as long",
        }
    )


def _describe(axis: Axis) -> str:
    return (
        f"{axis.size} -> {axis.outputs}: kernel {axis.kernel}, stride {axis.stride}, dilation {axis.dilation}, "
        f"padding ({axis.left}, {axis.right}), overhang {axis.overhang}"
    )


def _numpy_max_pool(x: Array, height: Axis, width: Axis) -> Array:
    """NumPy at its best: one axis at a time, one whole-array maximum a tap, in place and with no padded copy."""
    for number, axis in ((2, height), (3, width)):
        before = (slice(None),) * number
        first, *others = (
            x[(*before, slice(tap, tap + axis.outputs * axis.stride, axis.stride))] for tap in range(axis.kernel)
        )
        x = first.copy()
        for cells in others:
            reached = x[(*before, slice(cells.shape[number]))]  # a partial last window lacks its later taps
            np.maximum(reached, cells, out=reached)
    return x


def _best_time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=10))
