"""Cutting a row into the blocks of `sash.kernels.rows`."""

from math import gcd

from sash.geometry.axes import Axis, ceil_div
from sash.kernels.rows import Block, Row
from sash.kernels.schedule import Late
from sash.plans.sizes import balanced, power_of_two_below

_SHORT_ROW = 56  # elements. Up to here a row is one block: its loops would cost as much as its arithmetic.
_MOST_READS = 24  # of a block from one row, which bounds the code
_SEGMENT = 32 * 1024  # elements of a row that one task reads


def reach(axis: Axis, outputs: int) -> int:
    """The cells that so many neighbouring windows span."""
    return (outputs - 1) * axis.stride + axis.span


def along_lanes(
    axis: Axis, depth: int, lanes: int, vectors: int, counted: tuple[int, int] | None = None, *, even: bool = False
) -> tuple[Row, int] | None:
    """With the row in the lanes, and about so many vectors of outputs a block. A short row may take fewer lanes.

    `even`: no inner block overlaps another, because the last block is wide enough to take what they leave.
    """
    unit = lanes // gcd(lanes, depth)  # a block is whole vectors and whole cells
    outputs = unit * ceil_div(max(vectors * lanes // depth, sum(_over_edges(axis))), unit)
    if reach(axis, min(outputs, axis.outputs)) * depth > _MOST_READS * lanes:  # before any block is listed
        return None
    is_short = axis.outputs * axis.stride * depth <= _SHORT_ROW
    last = max(outputs, unit * ceil_div(outputs - 1 + _over_edges(axis)[1], unit) * even)
    row = _row(axis, outputs, axis.outputs if is_short else last, depth, counted)
    lanes = min(lanes, power_of_two_below(min(block.high - block.low for block in row.blocks) * depth))
    return (row, lanes) if reach(axis, row.blocks[-1].outputs) * depth <= _MOST_READS * lanes else None


def across_lanes(axis: Axis, depth: int, outputs: int, counted: tuple[int, int] | None = None) -> Row | None:
    """With a cell's channels in the lanes, and about so many outputs a block."""
    outputs = max(outputs, sum(_over_edges(axis)))
    if reach(axis, min(outputs, axis.outputs)) > _MOST_READS:
        return None
    row = _row(axis, outputs, outputs, depth, counted)
    return row if reach(axis, row.blocks[0].outputs) <= _MOST_READS else None


def _over_edges(axis: Axis) -> tuple[int, int]:
    """How many windows begin before the row, and how many end after it."""
    return ceil_div(max(axis.left, 0), axis.stride), ceil_div(max(axis.end - axis.size, 0), axis.stride)


def _row(axis: Axis, outputs: int, last: int, depth: int, counted: tuple[int, int] | None) -> Row:
    before, after = _over_edges(axis)
    last_start = axis.outputs - last
    if last_start < max(before, 1) or axis.outputs - after < outputs:
        return Row((_block(axis, 0, axis.outputs, counted),), None, 0, 0)
    inner = Block(0, reach(axis, outputs), (axis.kernel,) * outputs)
    blocks = _block(axis, 0, outputs, counted), inner, _block(axis, last_start, last, counted)
    columns = ceil_div(balanced(last_start, _SEGMENT // (depth * axis.stride)), outputs) * outputs
    return Row(blocks, Late(columns) if columns < last_start else None, Late(axis.outputs - after), Late(last_start))


def _block(axis: Axis, first: int, outputs: int, counted: tuple[int, int] | None) -> Block:
    start, counts = first * axis.stride - axis.left, (axis.kernel,) * outputs
    if counted:
        windows = (axis.window(first + number) for number in range(outputs))
        counts = tuple(sum(counted[0] <= cell < counted[1] for cell in window) for window in windows)
    return Block(max(-start, 0), min(reach(axis, outputs), axis.size - start), counts)
