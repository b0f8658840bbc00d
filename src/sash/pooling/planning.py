"""From a pooling and its operands to steps: choosing a strategy, and seeing to layouts, borders and indices."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, cast

from sash.codegen.epilogue import TypedEpilogue
from sash.codegen.schedule import Schedule
from sash.copying.reorder import reorder_steps
from sash.copying.strips import strip_step
from sash.epilogue import PLAIN
from sash.geometry.axes import Shape
from sash.geometry.policies import Numbering
from sash.geometry.sections import Section, output_sections
from sash.jit.target import Target
from sash.jit.types import Type
from sash.pooling import slabs
from sash.pooling.borders import without_idle_borders
from sash.pooling.frame import Frame
from sash.pooling.numbering import renumbering_steps
from sash.pooling.strategies import direct, rolling, streamed, whole
from sash.pooling.strategies.fused import schedule as fused
from sash.pooling.strategies.separable import schedule as separable
from sash.pooling.view import View, extents_of
from sash.problems import Pooling, arithmetic_dtype
from sash.runtime.layout import Layout, Order, memory_order
from sash.runtime.steps import Operand, Step


class Strategy(Protocol):
    """A module that says whether it pays, and gives a schedule or declines."""

    def pays(self, view: View, target: Target) -> bool: ...
    def schedule(self, view: View, target: Target) -> Schedule | None: ...


# They are tried in this order. `direct` also takes whatever is left.
STRATEGIES: tuple[Strategy, ...] = (whole, rolling, fused, streamed, direct, separable)


def choose(view: View, target: Target) -> Schedule:
    for strategy in STRATEGIES:
        if strategy.pays(view, target) and (schedule := strategy.schedule(view, target)):
            return schedule
    return direct.schedule(view, target)


def _for_slabs(view: View, target: Target) -> Schedule:
    return whole.schedule(view, target) or streamed.schedule(view, target) or choose(view, target)


class Options(NamedTuple):
    order: Order  # The source's axes lie in memory in this order.
    saves_winners: bool = False  # The operand "indices" gets each window's winning tap, and not the dialect's index.
    chooser: Callable[[View, Target], Schedule] = choose


def order_for(problem: Pooling, strides: Shape, *, has_winners: bool) -> Order:
    """The input's own order, unless ties must go to the first cell in row-major order and its axes lie otherwise."""
    order = memory_order(problem.shape, strides, problem.axes)
    in_sequence = tuple(axis for axis in order if axis in problem.axes) == problem.axes
    return order if in_sequence or not has_winners else tuple(range(len(order)))


def plan(problem: Pooling, operands: Mapping[str, Operand], target: Target, options: Options) -> list[Step]:
    """The operands are the source, the destination, perhaps the indices, and those of the epilogue."""
    if 0 in operands["destination"].layout.shape:
        return []
    if not _follows_order(operands, options.order):
        return _through_buffers(problem, operands, target, options)
    if "indices" not in operands and _has_border(problem):
        problem = without_idle_borders(problem)
    if not _has_border(problem):
        steps = _kernel_steps(problem, operands, target, options)
        if problem.numbering and not options.saves_winners:
            wholes = [Section(range(axis.outputs), range(axis.size), axis) for axis in problem.windows]
            steps += renumbering_steps(problem, wholes, operands["indices"], options.order, target)
        return steps
    row = _axis_whose_border_is_read(problem, operands, target, options)
    if not any(axis.border for number, axis in enumerate(problem.windows) if number != row):
        return _kernel_steps(problem, operands, target, options)
    return [
        step
        for own in output_sections(problem.windows, uncut=row)
        for step in _section_steps(problem, own, operands, target, options)
    ]


def _has_border(problem: Pooling) -> bool:
    return any([axis.border for axis in problem.windows])


def _axis_whose_border_is_read(
    problem: Pooling, operands: Mapping[str, Operand], target: Target, options: Options
) -> int | None:
    """The place among the windows of the last axis in memory, if the kernel itself reads that one's border."""
    view = view_of(problem, operands, target, options)
    is_read = view.axes[-1].windows.border and _frame_of(options.chooser(view, target)).border
    return problem.axes.index(view.axes[-1].members[0]) if is_read else None


def _follows_order(operands: Mapping[str, Operand], order: Order) -> bool:
    """Whether the outputs and the residual lie as the source does, though perhaps with other gaps."""
    shape, _, pitches = operands["destination"].layout
    if "indices" in operands and operands["indices"].layout.pitches != pitches:
        return False
    for name in ("destination", "residual") if "residual" in operands else ("destination",):
        own = [operands[name].layout.pitches[axis] for axis in order if shape[axis] > 1]
        if own != sorted(own, reverse=True):
            return False
    return True


def _through_buffers(problem: Pooling, operands: Mapping[str, Operand], target: Target, options: Options) -> list[Step]:
    """Pool into buffers that lie as the source does, and let a copy change the layout and apply the epilogue."""
    shape, epilogue = problem.output_shape, problem.epilogue
    dtype = arithmetic_dtype(problem.dtype, problem.result_dtype) if epilogue.changes_values else problem.result_dtype
    own = {"source": operands["source"], "destination": Operand.temporary(Layout.dense(shape, dtype, options.order))}
    copies = reorder_steps({**operands, "source": own["destination"]}, target, epilogue, problem.channel_axis)
    if indices := operands.get("indices"):
        own["indices"] = Operand.temporary(Layout.dense(shape, indices.layout.dtype, options.order))
        copies += reorder_steps({"source": own["indices"], "destination": indices}, target)
    return plan(replace(problem, epilogue=PLAIN, result_dtype=dtype), own, target, options) + copies


def _section_steps(
    problem: Pooling, sections: Sequence[Section], operands: Mapping[str, Operand], target: Target, options: Options
) -> list[Step]:
    """The interior is pooled where it lies. The cells of a section at an edge are first gathered into a strip."""
    cells, outputs = [*map(range, problem.shape)], [*map(range, problem.shape)]
    for number, section in zip(problem.axes, sections, strict=True):
        cells[number], outputs[number] = section.cells, section.outputs
    own = {name: operand.section(outputs) if name in _OF_THE_OUTPUT else operand for name, operand in operands.items()}
    own["source"], steps = operands["source"].section(cells), []
    if any(axis.start < 0 or axis.stop > size for axis, size in zip(cells, problem.shape, strict=True)):
        own["source"] = Operand.temporary(Layout.dense(own["source"].layout.shape, problem.dtype, options.order))
        borders = {number: axis.border for number, axis in zip(problem.axes, problem.windows, strict=True)}
        steps.append(strip_step(operands["source"], own["source"], cells, borders, target, folds=False))
    local = replace(problem, shape=own["source"].layout.shape, windows=tuple(section.windows for section in sections))
    if _has_border(local):  # Only the row's is left. This section's kernel reads it, or else it is cut in turn.
        return steps + plan(local, own, target, options)
    steps += _kernel_steps(local, own, target, options)
    if problem.numbering and not options.saves_winners:
        steps += renumbering_steps(problem, sections, own["indices"], options.order, target)
    return steps


_OF_THE_OUTPUT = ("destination", "indices", "residual")


def view_of(problem: Pooling, operands: Mapping[str, Operand], target: Target, options: Options) -> View:
    source, destination, indices = operands["source"], operands["destination"], operands.get("indices")
    extents = extents_of(
        problem, options.order, source, destination, operands.get("residual"), taps=options.saves_winners
    )
    return View(
        *extents,
        problem,
        TypedEpilogue.of(problem.epilogue, operands),
        index=indices and Type.of(indices.layout.dtype),
        propagates_nan=problem.epilogue.accumulate,  # What was added cannot be taken back by a fallback.
        may_stream=source.layout.size + destination.layout.size > target.l3_bytes and problem.epilogue == PLAIN,
    )


def _kernel_steps(problem: Pooling, operands: Mapping[str, Operand], target: Target, options: Options) -> list[Step]:
    view, steps = view_of(problem, operands, target, options), list[Step]()
    if passes := slabs.passes(view, operands, options.order, target):
        return [
            *_kernel_steps(*passes[0], target, Options((0, 1, 2), chooser=_for_slabs)),
            *_kernel_steps(*passes[1], target, Options(options.order, chooser=direct.schedule)),
        ]
    if problem.epilogue.channel_operands:
        if view.locate(problem.channel_axis) == len(view.axes) - 1:  # No strategy expects the channels to be its row.
            return _through_buffers(
                replace(problem, numbering=problem.numbering and Numbering()), operands, target, options
            )
        operands, steps = _spread_channels(view, operands, target)
    schedule = _schedule_for(view, target, options)
    step, frame = schedule.step(operands, target), _frame_of(schedule)
    if frame.streams or frame.reducer.watches_nan:
        step = step._replace(fallback=functools.partial(_fallback, view, operands, target, options))
    return [*steps, step]


def _schedule_for(view: View, target: Target, options: Options) -> Schedule:
    schedule = options.chooser(view, target)
    assert _frame_of(schedule).border or not view.axes[-1].windows.border, "this kernel would ignore the row's border"
    return schedule


def _frame_of(schedule: Schedule) -> Frame:
    return cast(Frame, schedule.frame)  # type: ignore[attr-defined]


def _fallback(view: View, operands: Mapping[str, Operand], target: Target, options: Options) -> list[Step]:
    """This kernel propagates NaN, and needs no aligned destination."""
    return [_schedule_for(replace(view, propagates_nan=True, may_stream=False), target, options).step(operands, target)]


def _spread_channels(
    view: View, operands: Mapping[str, Operand], target: Target
) -> tuple[dict[str, Operand], list[Step]]:
    """Repeat the bias, the scale and the slopes, so that a kernel finds them by the outer or the inner index alone."""
    problem, spread, steps = view.problem, dict(operands), list[Step]()
    for axis in view.outer_axis, view.inner_axis:
        # A vector of up to 16 cells may start anywhere in a cell, unless a cell is whole vectors.
        copies = 1 if axis is view.outer_axis or view.inner % 16 == 0 else 17 if view.inner < 16 else 2
        if problem.channel_axis in axis.members and (copies > 1 or axis.members != (problem.channel_axis,)):
            shape = copies, *(problem.shape[member] for member in axis.members)
            pitches = 0, *(int(member == problem.channel_axis) for member in axis.members)
            for name in problem.epilogue.channel_operands:
                dtype = operands[name].layout.dtype
                spread[name] = Operand.temporary(Layout.dense(shape, dtype))
                source = operands[name].viewed(Layout(shape, dtype, pitches))
                steps += reorder_steps({"source": source, "destination": spread[name]}, target)
    return spread, steps
