"""The program of a correlation, and running it on arrays that lie in memory in any order."""

from dataclasses import replace

import numpy as np

from sash.correlation import planning
from sash.correlation.weights import Form, prepared
from sash.jit.target import Target
from sash.problems import Array, Correlation
from sash.programs.arrays import ArrayProgram
from sash.programs.factory import numbered
from sash.runtime.layout import Layout, Order, memory_order
from sash.runtime.program import Program


def forward(problem: Correlation, order: Order, weights: Layout, form: Form, target: Target) -> Program:
    """From the input and the prepared weights to the result."""
    source, result = (
        Layout.dense(problem.shape, problem.dtype, order),
        Layout.dense(problem.output_shape, problem.result_dtype, order),
    )
    by_place = dict(sorted(zip(map(order.index, problem.axes), problem.windows, strict=True)))
    in_memory = replace(problem, shape=source.transposed(order).shape, axes=(*by_place,), windows=(*by_place.values(),))
    operands = numbered({"source": source, "weights": weights}, {"destination": result})
    return Program([source, weights], [result], planning.plan(in_memory, operands, target, form))


def for_arrays(problem: Correlation, strides: tuple[int, ...], kernel: Array) -> tuple[ArrayProgram[Program], Array]:
    """The program for an input with these strides, and the weights that it takes."""
    order = memory_order(problem.shape, strides, problem.axes)
    kernel = kernel.transpose(np.argsort([order.index(axis) for axis in problem.axes]))
    weights, form = prepared(kernel, problem.dtype, problem.result_dtype)
    return ArrayProgram(forward, problem, order, Layout.of(weights), form), weights
