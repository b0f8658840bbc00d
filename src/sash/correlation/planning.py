"""From a correlation to its one step, which sees the arrays with as few axes as will do."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

from sash.codegen.parameters import at_run_time
from sash.codegen.sizes import power_of_two_below
from sash.correlation.kernel import Correlating
from sash.correlation.tiles import tiled
from sash.correlation.weights import Form
from sash.geometry.axes import Axis, ceil_div
from sash.jit.target import Target
from sash.jit.types import Type
from sash.problems import Correlation
from sash.runtime.steps import Operand, Step

_DEEPEST_CELL = 16  # A longer last axis makes good rows by itself.
_LONGEST_SHUFFLED_STRIDE = 4
_VECTORS_IN_SHARING_ROWS = 4  # With fewer, loading the weights would set the pace.


def plan(problem: Correlation, operands: Mapping[str, Operand], target: Target, form: Form) -> list[Step]:
    """The source and the destination are row-major."""
    if 0 in problem.output_shape:
        return []
    axes, filtered = _merged_axes(problem)
    depth = 1
    if len(axes) - 1 not in filtered and axes[-1].size <= _DEEPEST_CELL:
        depth = axes.pop().size
    working = Type.of(operands["weights"].layout.dtype)
    lanes = target.vector_bytes // working.bytes
    rows, vectors = target.registers // 2 // _VECTORS_IN_SHARING_ROWS, _VECTORS_IN_SHARING_ROWS
    if form != "dense" or len(axes) == 1 or not _rows_share_cells(axes[-2], rows):
        rows, vectors = 1, target.fma_chains
    vectors = min(vectors, power_of_two_below(ceil_div(axes[-1].outputs * depth, lanes)))
    *leading, last = tiled(axes, depth, rows, lanes * vectors, target.l2_bytes // 2 // working.bytes)
    compiled_in = ["stride"] if axes[-1].stride <= _LONGEST_SHUFFLED_STRIDE else []
    row = at_run_time(last, *compiled_in)
    (fill,) = {axis.border.value for axis in axes if axis.border} or {0.0}  # `correlate` has one border for all axes.
    passes = tuple((number,) for number in filtered) if form == "separable" else (tuple(filtered),)
    types = Type.of(problem.dtype), working, Type.of(problem.result_dtype)
    schedule = Correlating((*map(at_run_time, leading), row), depth, passes, fill, *types, lanes, vectors, rows)
    products = prod(problem.output_shape) * (operands["weights"].layout.shape[0] + target.copy_cycles)
    return [schedule.step(operands, target, products / lanes * 2 * target.load_bound_fma_cycles)]


def _rows_share_cells(axis: Axis, rows: int) -> bool:
    """Whether a tap reads for one row what the next tap reads for the row before, and a whole group of rows fits."""
    return axis.stride == axis.dilation and axis.kernel >= max(rows - 1, 2) and axis.outputs >= rows


def _merged_axes(problem: Correlation) -> tuple[list[Axis], list[int]]:
    """Neighbours without windows become one axis. The list says which of the axes have windows."""
    windows, axes, filtered = dict(zip(problem.axes, problem.windows, strict=True)), list[Axis](), list[int]()
    for number, size in enumerate(problem.shape):
        if number in windows:
            filtered.append(len(axes))
            axes.append(windows[number])
        elif axes and len(axes) - 1 not in filtered:
            axes[-1] = replace(axes[-1], size=axes[-1].size * size)
        else:
            axes.append(Axis(size, 1))
    return axes, filtered
