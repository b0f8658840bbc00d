"""From a pooling to the steps of its gradient, and of a forward pass that saves what those need.

A maximum saves its winning taps, and a sum or an average nothing. A norm is a sum between two powers, so it saves its
result and its input, and takes the slope of each power. Skipping NaN and absolute values go the same way.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import isnan, prod
from typing import Protocol

import numpy as np

from sash.codegen.epilogue import TypedEpilogue
from sash.codegen.schedule import Schedule
from sash.copying.reorder import reorder_steps
from sash.copying.strips import strip_step
from sash.epilogue import PLAIN
from sash.geometry.axes import Axis, Windows
from sash.geometry.policies import Extremum, Total
from sash.geometry.sections import border_strips
from sash.jit.target import Target
from sash.jit.types import F64, Type
from sash.pooling import planning
from sash.pooling.backward import fill, gather, mirrored, phases, rows_first, scatter, spans
from sash.pooling.backward.frame import GradientReducer
from sash.pooling.backward.slope import IsNan, Power, elementwise_steps
from sash.pooling.backward.view import GradientView
from sash.pooling.view import LONGEST_FLOAT32_CHAIN, extents_of, overlap, tap_dtype, working_dtype
from sash.problems import Pooling, arithmetic_dtype
from sash.runtime.layout import Layout, Order
from sash.runtime.steps import Operand, Step


class GradientStrategy(Protocol):
    """A module that says whether it pays, and gives a schedule or declines."""

    def pays(self, view: GradientView, target: Target) -> bool: ...
    def schedule(self, view: GradientView, target: Target) -> Schedule | None: ...


# They are tried in this order. `gather` also takes whatever is left.
STRATEGIES: tuple[GradientStrategy, ...] = (gather, fill, phases, scatter, spans)

Chooser = Callable[[GradientView, Target], Schedule]


def choose(view: GradientView, target: Target) -> Schedule:
    for strategy in STRATEGIES:
        if strategy.pays(view, target) and (schedule := strategy.schedule(view, target)):
            return schedule
    return gather.schedule(view, target)


def saved_layouts(problem: Pooling, order: Order) -> dict[str, Layout]:
    """What the forward pass writes for the gradient, by name."""
    policy, shape = problem.reduction, problem.output_shape
    if isinstance(policy, Extremum):
        return {"winners": Layout.dense(shape, tap_dtype(problem), order)}
    if policy.skip_nan and policy.counted:  # This is the share of each window's divisor that NaNs take away.
        return {"skipped": Layout.dense(shape, np.dtype(np.float64), order)}
    has_root = policy.power != 1 or policy.flat_at_zero
    return {"result": Layout.dense(shape, problem.result_dtype, order)} if has_root else {}


def needs_input(problem: Pooling) -> bool:
    """Whether the gradient reads the forward pass's input too."""
    policy = problem.reduction
    return policy.absolute or (isinstance(policy, Total) and (policy.power != 1 or policy.skip_nan))


def saving_steps(problem: Pooling, order: Order, operands: Mapping[str, Operand], target: Target) -> list[Step]:
    """Plan the forward pass. The operands are the source, what is saved, and the results if they are wanted."""
    source, options, steps = operands["source"], planning.Options(order), list[Step]()
    results = {name: operands[name] for name in ("destination", "indices") if name in operands}
    if winners := operands.get("winners"):
        values = results.get("destination") or Operand.temporary(
            Layout.dense(problem.output_shape, problem.result_dtype, order)
        )
        own = {"source": source, "destination": values, "indices": winners}
        steps += planning.plan(problem, own, target, options._replace(saves_winners=True))
    if results and (not winners or "indices" in results):
        steps += planning.plan(problem, {"source": source, **results}, target, options)
    if saved := operands.get("result"):  # It is a copy, because the caller may change the result in place.
        if results:
            return steps + reorder_steps({"source": results["destination"], "destination": saved}, target)
        return planning.plan(problem, {"source": source, "destination": saved}, target, options)
    if skipped := operands.get("skipped"):
        assert isinstance(problem.reduction, Total)
        marks = Operand.temporary(Layout.dense(problem.shape, np.dtype(np.uint8), order))
        windows = tuple(_marked(axis) for axis in problem.windows)
        types = marks.layout.dtype, skipped.layout.dtype
        shares = Pooling(problem.shape, problem.axes, windows, Total(problem.reduction.counted), None, *types)
        steps += elementwise_steps(IsNan(), {"source": source}, marks, target)
        steps += planning.plan(shares, {"source": marks, "destination": skipped}, target, options)
    return steps


def _marked(axis: Windows) -> Windows:
    """The axis over marks of NaN, in which a constant border is such a mark too."""
    if isinstance(axis, Axis) and axis.border:
        return replace(axis, border=replace(axis.border, value=float(isnan(axis.border.value))))
    return axis


def gradient_steps(problem: Pooling, order: Order, operands: Mapping[str, Operand], target: Target) -> list[Step]:
    """The source is the output's gradient, and the destination the input's. "input" and what was saved come too.

    All of them are dense, and in this order. The problem's epilogue applies to the destination.
    """
    policy, gradient, destination, steps = problem.reduction, operands["source"], operands["destination"], list[Step]()
    exponent, skips = (policy.power, policy.skip_nan) if isinstance(policy, Total) else (1.0, False)
    if point := operands.get("skipped") or operands.get("result"):
        assert isinstance(policy, Total)
        complements = "skipped" in operands
        outer = Power(
            -1.0 if complements else 1 - exponent, flat_at_zero=policy.flat_at_zero or skips, complements=complements
        )
        scaled = Operand.temporary(Layout.dense(problem.output_shape, working_dtype(problem), order))
        steps += elementwise_steps(outer, {"gradient": gradient, "point": point}, scaled, target)
        gradient = scaled
    if not needs_input(problem):
        return steps + sharing_steps(problem, order, {**operands, "source": gradient}, target)
    shared = Operand.temporary(Layout.dense(problem.shape, working_dtype(problem), order))
    steps += sharing_steps(
        replace(problem, epilogue=PLAIN), order, {**operands, "source": gradient, "destination": shared}, target
    )
    inner = Power(exponent - 1, policy.absolute, flat_at_zero=policy.absolute, flat_at_nan=skips)
    return steps + elementwise_steps(
        inner, {"gradient": shared, "point": operands["input"]}, destination, target, problem.epilogue
    )


def sharing_steps(
    problem: Pooling, order: Order, operands: Mapping[str, Operand], target: Target, chooser: Chooser | None = None
) -> list[Step]:
    """Hand each window's gradient to its cells: evenly for a sum or an average, or to the saved winner."""
    destination = operands["destination"]
    if 0 in destination.layout.shape or 0 in problem.output_shape:
        return [] if problem.epilogue.accumulate else reorder_steps({"destination": destination}, target)
    operands = {name: operands[name] for name in ("source", "destination", "winners") if name in operands}
    if not any([axis.border and axis.border.repeats_cells for axis in problem.windows]):
        return _kernel_steps(problem, order, operands, target, chooser)
    dtype = arithmetic_dtype(destination.layout.dtype)
    if problem.epilogue == PLAIN and destination.layout.dtype == dtype:
        return _folding_steps(problem, order, operands, target, chooser)
    sums = Operand.temporary(destination.layout._replace(dtype=dtype))  # They are rounded, or accumulated, only once.
    steps = _folding_steps(replace(problem, epilogue=PLAIN), order, {**operands, "destination": sums}, target, chooser)
    return steps + reorder_steps({"source": sums, "destination": destination}, target, problem.epilogue)


def _folding_steps(
    problem: Pooling, order: Order, operands: Mapping[str, Operand], target: Target, chooser: Chooser | None
) -> list[Step]:
    """What falls on a strip of the border is computed apart, and added to the cells that are repeated there."""
    destination, steps = operands["destination"], _kernel_steps(problem, order, operands, target, chooser)
    borders = {number: axis.border for number, axis in zip(problem.axes, problem.windows, strict=True)}
    for sections in border_strips(problem.windows):
        cells, outputs = [*map(range, problem.shape)], [*map(range, problem.shape)]
        for number, section in zip(problem.axes, sections, strict=True):
            cells[number], outputs[number] = section.cells, section.outputs
        strip = Operand.temporary(Layout.dense(tuple(map(len, cells)), destination.layout.dtype, order))
        windows = tuple(section.windows for section in sections)
        local = replace(problem, shape=strip.layout.shape, windows=windows)
        own = {name: operand.section(outputs) for name, operand in operands.items()} | {"destination": strip}
        steps += _kernel_steps(local, order, own, target, chooser)
        steps.append(strip_step(destination, strip, cells, borders, target, folds=True))
    return steps


def _kernel_steps(
    problem: Pooling, order: Order, operands: Mapping[str, Operand], target: Target, chooser: Chooser | None
) -> list[Step]:
    if chooser is None and mirrored.pays(problem):
        return mirrored.plan(problem, order, operands["source"], operands["destination"], target)
    if chooser is None and rows_first.pays(problem, order):
        along, across = rows_first.passes(problem)
        rows = Operand.temporary(Layout.dense(along.shape, working_dtype(problem), order))
        return [
            *_kernel_steps(along, order, {**operands, "destination": rows}, target, choose),
            *_kernel_steps(across, order, {**operands, "source": rows}, target, gather.schedule),
        ]
    return [(chooser or choose)(view_of(problem, order, operands), target).step(operands, target)]


def view_of(problem: Pooling, order: Order, operands: Mapping[str, Operand]) -> GradientView:
    gradient, destination, total = operands["source"], operands["destination"], problem.reduction
    source, result = Type.of(gradient.layout.dtype), Type.of(destination.layout.dtype)
    is_long = prod(min(overlap(axis), axis.outputs) for axis in problem.windows) > LONGEST_FLOAT32_CHAIN
    working = F64 if is_long else Type.of(arithmetic_dtype(gradient.layout.dtype, destination.layout.dtype))
    if isinstance(total, Total):
        reducer = GradientReducer(source, working, result, total.counted is not None, total.divisor, None)
    else:
        reducer = GradientReducer(source, working, result, False, 1.0, Type.of(operands["winners"].layout.dtype))
    extents = extents_of(problem, order, destination, gradient, taps=reducer.winner is not None)
    return GradientView(*extents, reducer, TypedEpilogue.of(problem.epilogue, operands))
