"""Pooling one block of a larger array, with the programs that pool an array in memory."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from sash.chunked.cuts import taps_on, with_taps
from sash.chunked.tasks import along, one_thread
from sash.geometry.axes import AdaptiveAxis, Axis, Shape, Windows, hull, inside
from sash.geometry.policies import Extremum, Numbering, Total
from sash.pooling.planning import Options, choose, order_for
from sash.pooling.strategies import direct
from sash.problems import Array, Pooling, starting_value
from sash.programs import pooling
from sash.programs.arrays import ArrayProgram
from sash.runtime.program import Program

# The other strategies compile a kernel for each width of a narrow block. With so few taps, that never pays.
_FEW_TAPS = 2**15


class WindowRun(NamedTuple):
    """Windows of one axis that a program can take together. Positions count from the block's corner."""

    outputs: range | Array
    cells: range | Array
    windows: Windows


def pool_block(
    problem: Pooling, outputs: Sequence[range], cells: Sequence[range], x: Array, partial: bool = False
) -> list[Array]:
    """Some outputs of the problem, from x, which holds the `cells`. Indices are row-major in the whole plane.

    If `partial`, the windows have cells elsewhere too, and the reduction must not count taps.
    """
    reduction = problem.reduction
    counts_padding = isinstance(reduction, Total) and reduction.counted not in (None, "real")
    runs = []
    for number, axis in zip(problem.axes, problem.windows, strict=True):
        counted = reduction.counted_range(axis)[1] if isinstance(reduction, Total) and counts_padding else None
        runs.append(_runs(axis, outputs[number], cells[number], counted, partial))
    local = replace(problem, numbering=problem.numbering and Numbering())
    if isinstance(reduction, Total) and counts_padding:
        local = replace(local, reduction=replace(reduction, counted="padded"))
    shape = tuple(map(len, outputs))
    whole: list[Array] = []
    for chosen in product(*runs):
        results = _pool_runs(local, chosen, cells, x)
        if results[0].shape == shape:
            return results
        whole = whole or _without_cells(local, shape)
        place: list[range | Array] = [range(size) for size in shape]
        for number, run in zip(problem.axes, chosen, strict=True):
            place[number] = run.outputs
        for array, result in zip(whole, results, strict=True):
            array[np.ix_(*place)] = result
    return whole or _without_cells(local, shape)


def _without_cells(problem: Pooling, shape: Shape) -> list[Array]:
    reduction, dtype = problem.reduction, problem.result_dtype
    values = np.full(shape, starting_value(reduction, dtype) if isinstance(reduction, Extremum) else 0, dtype)
    return [values, np.full(shape, -1, np.int64)] if problem.numbering else [values]


def _runs(axis: Windows, outputs: range, cells: range, counted_to: int | None, partial: bool) -> list[WindowRun]:
    if isinstance(axis, AdaptiveAxis):
        is_whole = (len(outputs), len(cells)) == (axis.outputs, axis.size)
        return (
            [WindowRun(range(axis.outputs), range(axis.size), axis)] if is_whole else _by_length(axis, outputs, cells)
        )
    used = cells
    if partial:  # a window far longer than the block would cost its whole length
        axis = with_taps(axis, taps_on(axis, outputs, cells))
        covered = hull(axis, outputs)
        if not (used := inside(cells, covered.start, covered.stop)):
            return []
    local = axis.section(outputs, used)
    beyond = max(local.right + local.overhang, 0)
    right = beyond if counted_to is None else min(beyond, max(counted_to - used.stop, 0))
    local = replace(local, right=right, overhang=beyond - right)
    if local.outputs == 1 and local.kernel == local.size == local.padded + local.overhang:
        local = Axis(local.size, local.size, local.size)  # as the planner knows a global pool
    return [WindowRun(range(len(outputs)), range(used.start - cells.start, used.stop - cells.start), local)]


def _by_length(axis: AdaptiveAxis, outputs: range, cells: range) -> list[WindowRun]:
    """Part of an adaptive axis is not one itself. But windows of one length, laid side by side, are regular."""
    windows = [inside(axis.window(output), cells.start, cells.stop) for output in outputs]
    starts, lengths = np.array([(window.start - cells.start, len(window)) for window in windows]).T
    runs = []
    for length in np.unique(lengths[lengths > 0]).tolist():
        (chosen,) = np.nonzero(lengths == length)
        first = int(starts[chosen[0]])
        taken = (starts[chosen, np.newaxis] + np.arange(length)).ravel() if len(chosen) > 1 else None
        laid_out = Axis(len(chosen) * length, length, length)
        runs.append(WindowRun(chosen, range(first, first + length) if taken is None else taken, laid_out))
    return runs


def _pool_runs(problem: Pooling, runs: Sequence[WindowRun], cells: Sequence[range], x: Array) -> list[Array]:
    for number, (_, taken, _) in zip(problem.axes, runs, strict=True):
        if isinstance(taken, range):
            x = x[(slice(None),) * number + (slice(taken.start, taken.stop),)]
        else:
            x = x.take(taken, number)
    local = replace(problem, shape=x.shape, windows=tuple(run.windows for run in runs))
    with one_thread():
        results = _program(local, x.strides).run(x)
    if problem.numbering:
        steps = Numbering().steps(problem.shape, problem.axes)
        names = [
            (_as_array(run.cells) + cells[number].start) * steps[number]
            for number, run in zip(problem.axes, runs, strict=True)
        ]
        results[1] = _renamed(results[1], names)
    return results


def _as_array(positions: range | Array) -> Array:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def _renamed(indices: Array, names: Sequence[Array]) -> Array:
    """Row-major indices as sums, over the axes, of what `names` gives for the coordinate. -1 stays."""
    rest, renamed = np.maximum(indices, 0), np.zeros_like(indices)
    for axis in names[:0:-1]:
        rest, coordinate = np.divmod(rest, len(axis))
        renamed += axis[coordinate]
    renamed += names[0][rest]
    renamed[indices < 0] = -1
    return renamed


def in_dialect(problem: Pooling, outputs: Sequence[range], indices: Array) -> Array:
    """From row-major indices in the whole plane to the problem's own numbering."""
    assert problem.numbering
    steps = problem.numbering.steps(problem.shape, problem.axes)
    if steps == Numbering().steps(problem.shape, problem.axes):
        return indices.astype(problem.numbering.dtype, copy=False)
    cell = np.unravel_index(np.maximum(indices, 0).ravel(), [problem.shape[number] for number in problem.axes])
    named = sum(coordinate * steps[number] for coordinate, number in zip(cell, problem.axes, strict=True))
    named = np.reshape(named, indices.shape)
    for number in set(range(len(steps))) - set(problem.axes):
        named += along(_as_array(outputs[number]) * steps[number], number, len(steps))
    return np.where(indices < 0, -1, named).astype(problem.numbering.dtype, copy=False)


def _program(problem: Pooling, strides: Shape) -> ArrayProgram[Program]:
    taps = prod(problem.output_shape) * prod(min(axis.kernel, axis.size) for axis in problem.windows)
    order = order_for(problem, strides, has_winners=problem.numbering is not None)
    return ArrayProgram(
        pooling.forward, problem, Options(order, chooser=direct.schedule if taps <= _FEW_TAPS else choose), order
    )
