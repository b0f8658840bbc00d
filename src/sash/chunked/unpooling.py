"""Unpooling Dask arrays.

An index may name any cell of its plane, but pooling gives only cells near the value's own place. So a chunk of the
result takes the values near it directly. A first pass collects the *strays* that go further, usually none.
"""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from sash.chunked.cuts import Chunking, Piece, between, unchanged
from sash.chunked.graphs import Graph, Lazy, blocks, empty
from sash.chunked.tasks import along, one_thread
from sash.geometry.axes import Shape, ceil_div, inside
from sash.pooling.strategies.unpool import order_for
from sash.problems import Array, DType, Unpooling
from sash.programs.arrays import ArrayProgram
from sash.programs.pooling import unpooling

_MARGIN = 2  # values beyond a chunk's share of an axis that it still takes directly: enough for the usual windows


class Strays(NamedTuple):
    values: Array
    sources: Array  # their row-major positions in the plane of the input, as the last of equal targets stays
    targets: Array  # a row of coordinates in the result for each


def unpool(problem: Unpooling, x: Lazy, indices: Lazy, check: "functools.partial[None]") -> Lazy:
    """`check` refuses bad indices, in the task that first sees them."""
    if 0 in problem.shape or 0 in problem.output_shape:
        return empty(problem.output_shape, problem.dtype)
    graph = Graph("sash-unpool", [x, indices], problem, check.args)
    chunkings, others = graph.chunkings(x), [axis for axis in range(x.ndim) if axis not in problem.axes]
    own = [*map(unchanged, chunkings)]
    pieces = [
        _pieces(chunking, size) if axis in problem.axes else own[axis]
        for axis, (chunking, size) in enumerate(zip(chunkings, problem.output_shape, strict=True))
    ]

    def operands(block: Sequence[Piece]) -> tuple[object, ...]:
        cells = [piece.reaches[0].cells for piece in block]
        return cells, *(
            graph.gather(array, [*map(Chunking.reach, graph.chunkings(array), cells)]) for array in (x, indices)
        )

    strays: dict[Shape, TaskRef] = {}
    if any(len(pieces[axis]) > 1 for axis in problem.axes):
        takers = [[_takers(pieces[axis], piece.outputs) for piece in own[axis]] for axis in problem.axes]
        found: dict[Shape, list[TaskRef]] = {}
        for at, block in blocks(own):
            near = [of_axis[at[axis]] for axis, of_axis in zip(problem.axes, takers, strict=True)]
            task = graph.add("strays", at, _strays, problem, check, near, *operands(block))
            found.setdefault(tuple(at[axis] for axis in others), []).append(task)
        strays = {planes: graph.merged(planes, _joined, tasks) for planes, tasks in found.items()}
    for at, block in blocks(pieces):
        outputs, planes = [piece.outputs for piece in block], tuple(at[axis] for axis in others)
        graph.add("", at, _unpool, problem, check, outputs, strays.get(planes), *operands(block))
    return graph.result(pieces, problem.dtype)


def _pieces(chunking: Chunking, size: int) -> list[Piece]:
    values, pieces = chunking.size, []
    margin = _MARGIN * (size != values)  # ONNX's indices count in the batch and the channels too
    for outputs in between(chunking.scaled(size, Fraction(size, values)), size):
        near = range(outputs.start * values // size - margin, ceil_div(outputs.stop * values, size) + margin)
        pieces.append(Piece(outputs, (chunking.reach(inside(near, 0, values)),)))
    return pieces


def _takers(pieces: Sequence[Piece], cells: range) -> list[tuple[range, range]]:
    """The pieces that take some of these values directly: the values of each, and its outputs."""
    first = bisect_right(pieces, cells.start, key=lambda piece: piece.reaches[0].cells.stop)
    stop = bisect_left(pieces, cells.stop, key=lambda piece: piece.reaches[0].cells.start)
    return [(piece.reaches[0].cells, piece.outputs) for piece in pieces[first:stop]]


def _coordinates(problem: Unpooling, indices: Array) -> list[Array]:
    """Along each axis that indices count in. Of -1, the first is negative."""
    coordinates = [indices.astype(np.int64)]
    for axis in problem.axes[:0:-1]:
        coordinates[:1] = np.divmod(coordinates[0], problem.output_shape[axis])
    return coordinates


def _sources(problem: Unpooling, positions: Sequence[Array]) -> Array:
    sources = np.zeros((), np.int64)
    for axis in problem.axes:
        sources = sources * problem.shape[axis] + positions[axis]
    return sources


def _strays(
    problem: Unpooling,
    check: Callable[[Array], None],
    takers: Sequence[Sequence[tuple[range, range]]],
    cells: Sequence[range],
    x: Array,
    indices: Array,
) -> Strays:
    check(indices)
    coordinates, far = _coordinates(problem, indices), np.zeros(x.shape, bool)
    for axis, coordinate, pieces in zip(problem.axes, coordinates, takers, strict=True):
        own = np.arange(cells[axis].start, cells[axis].stop)
        first = np.searchsorted([taken.stop for taken, _ in pieces], own, "right")
        last = np.searchsorted([taken.start for taken, _ in pieces], own, "right") - 1
        starts, stops = np.array([(outputs.start, outputs.stop) for _, outputs in pieces]).T
        far |= (coordinate < along(starts[first], axis, x.ndim)) | (coordinate >= along(stops[last], axis, x.ndim))
    chosen = np.nonzero(far & (coordinates[0] >= 0))
    positions = [position + axis.start for position, axis in zip(chosen, cells, strict=True)]
    targets = np.stack(positions, axis=1)
    targets[:, problem.axes] = np.stack([coordinate[chosen] for coordinate in coordinates], axis=1)
    return Strays(x[chosen], _sources(problem, positions), targets)


def _joined(*strays: Strays) -> Strays:
    return Strays(*map(np.concatenate, zip(*strays, strict=True)))


def _unpool(
    problem: Unpooling,
    check: Callable[[Array], None],
    outputs: Sequence[range],
    strays: Strays | None,
    cells: Sequence[range],
    x: Array,
    indices: Array,
) -> Array:
    shape = tuple(map(len, outputs))

    def scatter(values: Array, dtype: DType, places: Array) -> Array:
        local = Unpooling(x.shape, problem.axes, shape, dtype)
        program = ArrayProgram(unpooling, local, order_for(local, values.strides), np.dtype(np.int64), False)
        with one_thread():
            return program.run(values, places)[0]

    if strays is None:  # whole planes
        check(indices)
        return scatter(x, problem.dtype, indices)
    places, outside = np.zeros_like(indices, np.int64), np.zeros_like(indices, bool)
    for axis, coordinate in zip(problem.axes, _coordinates(problem, indices), strict=True):
        coordinate -= outputs[axis].start
        outside |= (coordinate < 0) | (coordinate >= shape[axis])
        places *= shape[axis]
        places += coordinate
    places[outside] = -1
    result = scatter(x, problem.dtype, places)

    targets = strays.targets - [axis.start for axis in outputs]
    (mine,) = np.nonzero(((targets >= 0) & (targets < shape)).all(axis=1))
    if mine.size:
        positions = np.ix_(*(np.arange(axis.start, axis.stop) for axis in cells))
        numbers = np.broadcast_to(_sources(problem, positions) + 1, x.shape)
        writers = scatter(numbers, numbers.dtype, places)  # of each cell so far, counted from 1
        where, numbers = tuple(targets[mine].T), strays.sources[mine] + 1
        np.maximum.at(writers, where, numbers)
        last = mine[writers[where] == numbers]
        result[tuple(targets[last].T)] = strays.values[last]
    return result
