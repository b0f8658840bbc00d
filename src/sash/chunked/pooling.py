"""Pooling a Dask array."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from dask.task_spec import TaskRef

from sash.chunked import stages
from sash.chunked.borders import real_indices, with_borders
from sash.chunked.cuts import Chunking, is_long, sliding, unchanged
from sash.chunked.graphs import Graph, Lazy, blocks, empty
from sash.chunked.sections import in_dialect, pool_block
from sash.geometry.axes import over_border
from sash.problems import Array, DType, Pooling

_MUCH_SMALLER = 64


def pool(problem: Pooling, x: Lazy) -> list[Lazy]:
    """The values, and perhaps their indices."""
    dtypes = [problem.result_dtype] + ([np.dtype(problem.numbering.dtype)] if problem.numbering else [])
    if 0 in problem.output_shape:
        return [empty(problem.output_shape, dtype) for dtype in dtypes]
    whole = with_borders(x, dict(zip(problem.axes, problem.windows, strict=True)))
    inner = replace(problem, shape=whole.shape, windows=tuple(map(over_border, problem.windows)))
    values, *indices = _in_chunks(inner, whole, x, dtypes)
    return [values, *(real_indices(own, problem.windows) for own in indices)]


def _in_chunks(problem: Pooling, x: Lazy, like: Lazy, dtypes: Sequence[DType]) -> list[Lazy]:
    graph, windows = (
        Graph("sash-pool", [x], problem, like.chunks),
        dict(zip(problem.axes, problem.windows, strict=True)),
    )
    # A stage that gathered along the other axes would keep whole chunks waiting for their neighbours. Staging those
    # too makes several times as many partial results, which costs little if they are small.
    staged = prod(problem.output_shape) * _MUCH_SMALLER <= prod(problem.shape) and any(
        is_long(graph.chunkings(x)[number], axis) for number, axis in windows.items()
    )
    pieces = [
        sliding(chunking, windows[number], Chunking(like.chunks[number]), staged=staged)
        if number in windows
        else unchanged(chunking)
        for number, chunking in enumerate(graph.chunkings(x))
    ]
    for at, block in blocks(pieces):
        outputs, sources = [piece.outputs for piece in block], graph.stages(x, block)
        if not any(piece.staged for piece in block):
            graph.add("", at, _pool, problem, outputs, *sources[0])
            continue
        partials: list[TaskRef] = [
            graph.add("partial", (*at, number), stages.begin, problem, outputs, *source)
            for number, source in enumerate(sources)
        ]
        graph.add("", at, _finish, problem, outputs, graph.merged(at, stages.merge, partials, problem))
    return graph.results(pieces, dtypes) if problem.numbering else [graph.result(pieces, *dtypes)]


def _pool(problem: Pooling, outputs: Sequence[range], cells: Sequence[range], x: Array) -> Array | tuple[Array, Array]:
    return _chunk(problem, outputs, *pool_block(problem, outputs, cells, x))


def _finish(problem: Pooling, outputs: Sequence[range], partial: stages.Partial) -> Array | tuple[Array, Array]:
    return _chunk(problem, outputs, *stages.finish(problem, outputs, partial))


def _chunk(problem: Pooling, outputs: Sequence[range], values: Array, *indices: Array) -> Array | tuple[Array, Array]:
    return (values, in_dialect(problem, outputs, *indices)) if indices else values
