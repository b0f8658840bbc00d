"""The programs of pooling and unpooling. All their operands are dense, and as a rule have their axes in one order."""

import numpy as np

from sash.jit.target import Target
from sash.pooling import planning
from sash.pooling.backward import planning as backward_planning
from sash.pooling.strategies import unpool
from sash.problems import DType, Pooling, Unpooling
from sash.programs.factory import numbered
from sash.runtime.layout import Layout, Order
from sash.runtime.program import Program


def result_layouts(problem: Pooling, order: Order) -> dict[str, Layout]:
    values = Layout.dense(problem.output_shape, problem.result_dtype, order)
    if problem.numbering is None:
        return {"destination": values}
    return {"destination": values, "indices": values._replace(dtype=np.dtype(problem.numbering.dtype))}


def forward(problem: Pooling, options: planning.Options, result_order: Order, target: Target) -> Program:
    """From the input and the epilogue's operands to the values, and perhaps their indices."""
    inputs = {"source": Layout.dense(problem.shape, problem.dtype, options.order)}
    outputs = result_layouts(problem, result_order)
    for name in problem.epilogue.channel_operands:
        inputs[name] = Layout((problem.shape[problem.channel_axis],), problem.dtype, (1,))
    if problem.epilogue.residual:
        inputs["residual"] = outputs["destination"]
    steps = planning.plan(problem, numbered(inputs, outputs), target, options)
    return Program([*inputs.values()], [*outputs.values()], steps)


def saving(problem: Pooling, order: Order, wants_results: bool, target: Target) -> Program:
    """From the input to its results, if they are wanted, and then to what the gradient needs."""
    inputs = {"source": Layout.dense(problem.shape, problem.dtype, order)}
    outputs = (result_layouts(problem, order) if wants_results else {}) | backward_planning.saved_layouts(
        problem, order
    )
    steps = backward_planning.saving_steps(problem, order, numbered(inputs, outputs), target)
    return Program([*inputs.values()], [*outputs.values()], steps)


def backward(problem: Pooling, order: Order, target: Target) -> Program:
    """From the values' gradient, what was saved, and the input if it is needed, to the input's gradient."""
    image = Layout.dense(problem.shape, problem.dtype, order)
    inputs = {
        "source": result_layouts(problem, order)["destination"],
        **backward_planning.saved_layouts(problem, order),
    }
    if backward_planning.needs_input(problem):
        inputs["input"] = image
    steps = backward_planning.gradient_steps(problem, order, numbered(inputs, {"destination": image}), target)
    return Program([*inputs.values()], [image], steps)


def unpooling(problem: Unpooling, order: Order, index: DType, is_gradient: bool, target: Target) -> Program:
    """From the values and the indices to the output; or from the output's gradient and the indices to the values'."""
    values, output = (Layout.dense(shape, problem.dtype, order) for shape in (problem.shape, problem.output_shape))
    source, destination = (output, values) if is_gradient else (values, output)
    inputs = {"source": source, "indices": values._replace(dtype=index)}
    steps = unpool.plan(problem, order, numbered(inputs, {"destination": destination}), target, is_gradient=is_gradient)
    return Program([*inputs.values()], [destination], steps)
