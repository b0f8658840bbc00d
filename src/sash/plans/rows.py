"""Cutting a row into the blocks of `sash.kernels.rows`."""

from math import gcd

from sash.geometry.axes import Axis, ceil_div
from sash.kernels.rows import Block, Row
from sash.kernels.schedule import Late
from sash.plans.sizes import balanced, power_of_two_below

_SHORT_ROW = 5  # vectors; a row of no more is one block
_MOST_READS = 24  # of a block from one row, which bounds the code
_SEGMENT = 32 * 1024  # elements of a row that one task reads


def reach(axis: Axis, outputs: int) -> int:
    """The cells that so many neighbouring windows span."""
    return (outputs - 1) * axis.stride + axis.span


def along_lanes(
    axis: Axis, depth: int, lanes: int, vectors: int, counted: tuple[int, int] | None = None
) -> tuple[Row, int] | None:
    """With the row in the lanes, and about so many vectors of outputs a block. A short row may take fewer lanes."""
    unit = lanes // gcd(lanes, depth)  # a block is whole vectors and whole cells
    outputs = unit * ceil_div(max(vectors * lanes // depth, sum(_over_edges(axis))), unit)
    is_short = axis.outputs * axis.stride * depth <= _SHORT_ROW * lanes
    row = _row(axis, axis.outputs if is_short else outputs, depth, counted)
    lanes = min(lanes, power_of_two_below(min(block.high - block.low for block in row.blocks) * depth))
    return (row, lanes) if reach(axis, row.blocks[0].outputs) * depth <= _MOST_READS * lanes else None


def across_lanes(axis: Axis, depth: int, outputs: int, counted: tuple[int, int] | None = None) -> Row | None:
    """With a cell's channels in the lanes, and about so many outputs a block."""
    row = _row(axis, max(outputs, sum(_over_edges(axis))), depth, counted)
    return row if reach(axis, row.blocks[0].outputs) <= _MOST_READS else None


def _over_edges(axis: Axis) -> tuple[int, int]:
    """How many windows begin before the row, and how many end after it."""
    return ceil_div(max(axis.left, 0), axis.stride), ceil_div(max(axis.end - axis.size, 0), axis.stride)


def _row(axis: Axis, outputs: int, depth: int, counted: tuple[int, int] | None) -> Row:
    before, after = _over_edges(axis)
    last_start = axis.outputs - outputs
    if last_start < max(before, after, 1):
        return Row((_block(axis, 0, axis.outputs, counted),), 0, 0, 0)
    inner = Block(0, reach(axis, outputs), (axis.kernel,) * outputs)
    blocks = _block(axis, 0, outputs, counted), inner, _block(axis, last_start, outputs, counted)
    columns = ceil_div(balanced(last_start, _SEGMENT // (depth * axis.stride)), outputs) * outputs
    return Row(blocks, Late(columns), Late(axis.outputs - after), Late(last_start))


def _block(axis: Axis, first: int, outputs: int, counted: tuple[int, int] | None) -> Block:
    start, counts = first * axis.stride - axis.left, (axis.kernel,) * outputs
    if counted:
        windows = (axis.window(first + number) for number in range(outputs))
        counts = tuple(sum(counted[0] <= cell < counted[1] for cell in window) for window in windows)
    return Block(max(-start, 0), min(reach(axis, outputs), axis.size - start), counts)
