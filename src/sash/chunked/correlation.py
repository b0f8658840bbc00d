"""Correlating a Dask array with a kernel. Each task gathers all the cells under its windows."""

from collections.abc import Sequence
from dataclasses import replace

from sash.chunked.borders import with_borders
from sash.chunked.cuts import Chunking, gathering, unchanged
from sash.chunked.graphs import Graph, Lazy, as_lazy, blocks, empty
from sash.chunked.tasks import one_thread
from sash.geometry.axes import over_border
from sash.problems import Array, Correlation
from sash.programs.correlation import for_arrays


def correlate(problem: Correlation, given: Lazy, kernel: Array) -> Lazy:
    if 0 in problem.output_shape:
        return empty(problem.output_shape, problem.result_dtype)
    x = with_borders(given, dict(zip(problem.axes, problem.windows, strict=True)))
    problem = replace(problem, shape=x.shape, windows=tuple(map(over_border, problem.windows)))
    windows = dict(zip(problem.axes, problem.windows, strict=True))
    graph = Graph("sash-correlate", [x], problem, as_lazy(kernel).name)
    pieces = [
        gathering(chunking, windows[number], Chunking(given.chunks[number]))
        if number in windows
        else unchanged(chunking)
        for number, chunking in enumerate(graph.chunkings(x))
    ]
    for at, block in blocks(pieces):
        graph.add("", at, _correlate, problem, kernel, [piece.outputs for piece in block], *graph.stages(x, block)[0])
    return graph.result(pieces, problem.result_dtype)


def _correlate(
    problem: Correlation, kernel: Array, outputs: Sequence[range], cells: Sequence[range], x: Array
) -> Array:
    pairs = zip(problem.axes, problem.windows, strict=True)
    local = replace(problem, shape=x.shape, windows=tuple(axis.section(outputs[n], cells[n]) for n, axis in pairs))
    program, weights = for_arrays(local, x.strides, kernel)
    with one_thread():
        return program.result(x, weights)
