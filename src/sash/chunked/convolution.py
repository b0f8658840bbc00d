"""Convolving a Dask array."""

# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from sash.chunked.borders import folded, with_borders
from sash.chunked.cuts import ALWAYS_GATHERED, Chunking, sliding, spreading, taps_on, unchanged, with_taps
from sash.chunked.graphs import Graph, Lazy, blocks, empty
from sash.chunked.tasks import along, one_thread, region_of
from sash.epilogue import Epilogue
from sash.geometry.axes import Axis, over_border
from sash.problems import Array, Convolution
from sash.programs.arrays import ArrayProgram
from sash.programs.convolution import Arrangement, forward
from sash.runtime.layout import Layout, has_channels_last


@dataclass(frozen=True, slots=True)
class Convolving:
    """A problem, with how its arrays are laid out and computed."""

    problem: Convolution
    channels_last: bool
    allows_winograd: bool

    def channel_axis(self, ndim: int) -> int:
        return ndim - 1 if self.channels_last else ndim - 1 - len(self.problem.windows)

    def spatial_axes(self, ndim: int) -> range:
        first = ndim - len(self.problem.windows) - self.channels_last
        return range(first, first + len(self.problem.windows))

    @property
    def sides(self) -> tuple[int, int]:
        """The channels that a group reads, and those that it writes."""
        problem = self.problem
        return (problem.filters, problem.channels) if problem.transposed else (problem.channels, problem.filters)


def convolve(job: Convolving, x: Lazy, weight: Lazy, bias: Lazy | None, canonical: Callable[[Any], Any]) -> Lazy:
    """`canonical` views a weight as (groups, filters, channels, *kernel). Weights fit in memory, in one chunk."""
    problem, channel_axis = job.problem, job.channel_axis(x.ndim)
    windows = dict(zip(job.spatial_axes(x.ndim), problem.windows, strict=True))
    if 0 in problem.output_shape:
        sizes = dict(zip([channel_axis, *windows], problem.output_shape[1:], strict=True))
        return empty(tuple(sizes.get(axis, problem.batch) for axis in range(x.ndim)), problem.types.destination)
    parameters = [canonical(weight.rechunk(-1)).rechunk(-1)] + ([] if bias is None else [bias.rechunk(-1)])
    inner = replace(job, problem=replace(problem, windows=tuple(map(over_border, problem.windows))))
    if not problem.transposed or inner == job:
        return _without_border(inner, with_borders(x, windows), x, parameters)
    result = folded(_without_border(inner, x, x, parameters[:1]), windows)
    return result if bias is None else result + along(parameters[1], channel_axis, x.ndim)


def _without_border(job: Convolving, x: Lazy, like: Lazy, parameters: Sequence[Lazy]) -> Lazy:
    problem, (read, written), channel_axis = job.problem, job.sides, job.channel_axis(x.ndim)
    windows = dict(zip(job.spatial_axes(x.ndim), problem.windows, strict=True))
    references = [TaskRef((array.name, *[0] * array.ndim)) for array in parameters]
    graph, pieces = Graph("sash-convolve", [x, *parameters], job, like.chunks), []
    for number, chunking in enumerate(graph.chunkings(x)):
        if number == channel_axis:  # a group is a window over the channels
            groups = sliding(chunking, Axis(chunking.size, read, read), least_stage=ALWAYS_GATHERED)
            pieces.append([replace(piece, outputs=_times(piece.outputs, written)) for piece in groups])
        elif number in windows and problem.transposed:
            pieces.append(spreading(chunking, windows[number]))
        elif number in windows:
            pieces.append(sliding(chunking, windows[number], Chunking(like.chunks[number])))
        else:
            pieces.append(unchanged(chunking))
    for at, block in blocks(pieces):
        outputs, sources = [piece.outputs for piece in block], graph.stages(x, block)
        if not any(piece.staged for piece in block):
            graph.add("", at, _convolve, job, False, outputs, *sources[0], *references)
            continue
        partials = [
            graph.add("partial", (*at, number), _convolve, job, True, outputs, *source, references[0])
            for number, source in enumerate(sources)
        ]
        graph.add("", at, _finish, job, outputs[channel_axis], graph.merged(at, _add, partials), *references[1:])
    return graph.result(pieces, problem.types.destination)


def _times(groups: range, channels: int) -> range:
    return range(groups.start * channels, groups.stop * channels)


def _convolve(
    job: Convolving,
    partial: bool,
    outputs: Sequence[range],
    cells: Sequence[range],
    x: Array,
    weight: Array,
    bias: Array | None = None,
) -> Array:
    """Some outputs, from x, which holds the `cells`. A partial result is not rounded to 16 bits."""
    problem, (read, written), channel_axis = job.problem, job.sides, job.channel_axis(x.ndim)
    made, given = outputs[channel_axis], cells[channel_axis]
    groups = range(made.start // written, made.stop // written)
    within = (
        range(read) if len(groups) > 1 else range(given.start - groups.start * read, given.stop - groups.start * read)
    )
    sides = [within, range(written)] if problem.transposed else [range(written), within]
    windows, taps = [], []
    for number, axis in zip(job.spatial_axes(x.ndim), problem.windows, strict=True):
        features, image = (cells[number], outputs[number]) if problem.transposed else (outputs[number], cells[number])
        taps.append(taps_on(axis, features, image) if partial else range(axis.kernel))
        windows.append(with_taps(axis, taps[-1]).section(features, image))

    types = problem.types._replace(destination=problem.types.accumulator) if partial else problem.types
    weight = np.require(weight[region_of([groups, *sides, *taps])], types.weights, "A")
    parameters = [weight] if bias is None else [weight, bias[made.start : made.stop]]
    batched = x.ndim > len(windows) + 1
    x = np.moveaxis(x, channel_axis, 1) if batched else x[np.newaxis]
    _, filters, channels, *_ = weight.shape
    epilogue = Epilogue(bias=bias is not None)
    local = Convolution(len(x), len(groups), channels, filters, tuple(windows), problem.transposed, types, epilogue)
    channels_last = has_channels_last(x.shape, x.strides, by_default=job.channels_last)
    program = ArrayProgram(
        forward, local, Arrangement(channels_last, Layout.of(weight).pitches, job.allows_winograd), False
    )
    with one_thread():
        (result,) = program.run(x, *parameters)
    return np.moveaxis(result, 1, channel_axis) if batched else result[0]


@np.errstate(all="ignore")
def _add(first: Array, *others: Array) -> Array:
    total = first.astype(np.int64 if first.dtype.kind == "i" else np.float64)
    for other in others:
        total += other
    return total


@np.errstate(all="ignore")
def _finish(job: Convolving, channels: range, total: Array, bias: Array | None = None) -> Array:
    if bias is not None:
        offsets = bias[channels.start : channels.stop].astype(np.int64 if total.dtype.kind == "i" else np.float64)
        total = total + along(offsets, job.channel_axis(total.ndim), total.ndim)
    return total.astype(job.problem.types.destination)
