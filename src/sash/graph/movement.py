"""Nodes that only move cells. Most become views, and cost nothing."""

from collections.abc import Sequence
from math import prod

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.geometry.borders import Border
from sash.graph.nodes import (
    Broadcast,
    Concatenate,
    Node,
    Padding,
    Permute,
    Reshape,
    Slice,
    Take,
    Unsupported,
    stored,
)
from sash.problems import Array
from sash.runtime.layout import Order


def axis_of(axis: int, rank: int) -> int:
    """Count an axis from the front."""
    if not -rank <= axis < rank:
        raise Unsupported(f"there is no axis {axis} among {rank}")
    return int(axis) % rank


def reshape(x: Node, sizes: Sequence[int]) -> Node:
    """One size may be -1."""
    others = prod([size for size in sizes if size != -1])
    shape = tuple([int(size) if size != -1 or not others else prod(x.shape) // int(others) for size in sizes])
    if prod(shape) != prod(x.shape) or min(shape, default=0) < 0:
        raise SashError(f"the shape {x.shape} cannot become {tuple(map(int, sizes))}.")
    if x.array is not None:
        return stored(x.array.reshape(shape))
    if shape != x.shape and isinstance(x.operator, Reshape):
        x = x.inputs[0]
    return x if shape == x.shape else Node(Reshape(), (x,), shape, dtype=x.dtype)


def with_rank(x: Node, rank: int) -> Node:
    """Put axes of one cell in front, as broadcasting does."""
    return x if len(x.shape) == rank else reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def common_shape(*shapes: Shape) -> Shape:
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise SashError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast.") from None


def broadcast(x: Node, sizes: Sequence[int]) -> Node:
    shape = common_shape(x.shape, tuple(map(int, sizes)))
    x = with_rank(x, len(shape))
    if x.array is not None:
        return stored(np.broadcast_to(x.array, shape))
    return x if shape == x.shape else Node(Broadcast(), (x,), shape, dtype=x.dtype)


def permute(x: Node, axes: Sequence[int]) -> Node:
    order = tuple([axis_of(axis, len(x.shape)) for axis in axes])
    if sorted(order) != [*range(len(x.shape))]:
        raise Unsupported(f"{order} is no permutation of {len(x.shape)} axes")
    if x.array is not None:
        return stored(x.array.transpose(order))
    if isinstance(earlier := x.operator, Permute):
        x, order = x.inputs[0], tuple([earlier.axes[axis] for axis in order])
    if [*order] == sorted(order):
        return x
    return Node(Permute(order), (x,), tuple([x.shape[axis] for axis in order]), dtype=x.dtype)


def swap_axes(x: Node, first: int = -2, second: int = -1) -> Node:
    axes = [*range(len(x.shape))]
    if len(axes) > 1:
        axes[first], axes[second] = axes[second], axes[first]
    return permute(x, axes)


def inverse(axes: Order) -> Order:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def slice_axis(x: Node, axis: int, wanted: slice) -> Node:
    axis = axis_of(axis, len(x.shape))
    cells = [*map(range, x.shape)]
    if (own := cells[axis][wanted]) == cells[axis]:
        return x
    if own.step < 0:
        return take(x, axis, np.array(own, np.int64))
    cells[axis] = own
    if x.array is not None:
        return stored(x.array[(slice(None),) * axis + (wanted,)])
    return Node(Slice(tuple(cells)), (x,), tuple(map(len, cells)), dtype=x.dtype)


def split(x: Node, axis: int, lengths: Sequence[int]) -> list[Node]:
    if sum(lengths) != x.shape[axis_of(axis, len(x.shape))] or min(lengths) < 0:
        raise Unsupported(f"the lengths {[*map(int, lengths)]} do not make up axis {axis} of {x.shape}")
    ends = np.cumsum(lengths).tolist()
    return [slice_axis(x, axis, slice(start, end)) for start, end in zip([0, *ends], ends, strict=False)]


def take(x: Node, axis: int, indices: Array) -> Node:
    """The indices are a vector. Negative ones count from the end."""
    axis = axis_of(axis, len(x.shape))
    size = x.shape[axis]
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise Unsupported(f"an index lies outside an axis of {size} cells")
    indices = indices.astype(np.int64) % max(size, 1)
    if np.array_equal(indices, np.arange(size)):
        return x
    if len(indices) == 1:
        return slice_axis(x, axis, slice(indices.item(), indices.item() + 1))
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    if isinstance(x.operator, Take):
        earlier = x.operator.indices
        both = {**earlier, axis: earlier[axis][indices] if axis in earlier else indices}
        return Node(Take(both), x.inputs, shape, dtype=x.dtype)
    return Node(Take({axis: indices}), (x,), shape, dtype=x.dtype)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    axis = axis_of(axis, len(parts[0].shape))
    if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise Unsupported(f"the shapes {[part.shape for part in parts]} differ beside axis {axis}")
    if len({part.dtype for part in parts}) > 1:
        raise Unsupported("its inputs differ in type")
    joined: list[Node] = []
    for part in [part for part in parts if part.shape[axis]] or parts[:1]:
        whole = _rejoined(joined[-1], part, axis) if joined else None
        joined[len(joined) - (whole is not None) :] = [whole or part]
    shape = (*parts[0].shape[:axis], sum([part.shape[axis] for part in parts]), *parts[0].shape[axis + 1 :])
    return joined[0] if len(joined) == 1 else Node(Concatenate(axis), tuple(joined), shape, dtype=parts[0].dtype)


def _rejoined(first: Node, second: Node, axis: int) -> Node | None:
    """Undo a split, so that the layer before it can write straight into the concatenation."""
    if not (isinstance(first.operator, Slice) and isinstance(second.operator, Slice) and first.inputs == second.inputs):
        return None
    (source,), before, after = first.inputs, first.operator.cells[axis], second.operator.cells[axis]
    cut_axes = {own for part in (first, second) for own, size in enumerate(part.shape) if size != source.shape[own]}
    if cut_axes == {axis} and before.step == after.step == 1 and before.stop == after.start:
        return slice_axis(source, axis, slice(before.start, after.stop))
    return None


def pad(x: Node, sides: Sequence[tuple[int, int]], border: Border) -> Node:
    """`sides` has a pair for each axis. Negative ones crop, and the border repeats only the cells that are left."""
    for axis, (left, right) in enumerate(sides):
        if min(left, 0) + min(right, 0) + x.shape[axis] < border.repeats_cells:
            raise Unsupported(f"axis {axis} has no cells left")
        x = slice_axis(x, axis, slice(max(-left, 0), x.shape[axis] + min(right, 0)))
    padding = Padding(x, tuple([(max(int(left), 0), max(int(right), 0)) for left, right in sides]), border)
    for axis, pair in enumerate(padding.sides):
        if any(pair) and border.repeats_cells:
            x = take(x, axis, np.pad(np.arange(x.shape[axis]), pair, border.mode))
        elif any(pair):
            fills = [
                broadcast(stored(np.array(border.value, x.dtype)), (*x.shape[:axis], side, *x.shape[axis + 1 :]))
                for side in pair
            ]
            x = concatenate([fills[0], x, fills[1]], axis)
    if x.shape != padding.source.shape and 0 not in padding.source.shape:
        x.padding = padding
    return x


def depth_to_space(x: Node, factor: int, *, blocks_first: bool = False) -> Node:
    """Pixel shuffle, on the last three axes. With `blocks_first`, a cell's place in its block is the slower index."""
    *batch, channels, height, width = x.shape
    groups = (factor, factor, -1) if blocks_first else (-1, factor, factor)
    order = (-3, -2, -5, -1, -4) if blocks_first else (-5, -2, -4, -1, -3)
    moved = permute(reshape(x, (*batch, *groups, height, width)), (*range(len(batch)), *order))
    return reshape(moved, (*batch, channels // factor**2, height * factor, width * factor))


def space_to_depth(x: Node, factor: int, *, blocks_first: bool = False) -> Node:
    *batch, channels, height, width = x.shape
    blocks = reshape(x, (*batch, channels, height // factor, factor, width // factor, factor))
    order = (-3, -1, -5, -4, -2) if blocks_first else (-5, -3, -1, -4, -2)
    moved = permute(blocks, (*range(len(batch)), *order))
    return reshape(moved, (*batch, channels * factor**2, height // factor, width // factor))
