"""Convolving a Dask array."""

# mypy: allow-untyped-calls

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from sash.chunked.cuts import ALWAYS_GATHERED, section, sliding, spreading, taps_on, unchanged, with_taps
from sash.chunked.graphs import Graph, Lazy, blocks, empty
from sash.chunked.tasks import along, one_thread, region_of
from sash.geometry.axes import Axis, ceil_div
from sash.jit.target import current_target
from sash.plans.convolution.forward import ConvolutionPlan
from sash.plans.layout import is_planar
from sash.problems import Array, Convolution

_plan = functools.lru_cache(maxsize=256)(ConvolutionPlan)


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
    problem, (read, written), channel_axis = job.problem, job.sides, job.channel_axis(x.ndim)
    windows = dict(zip(job.spatial_axes(x.ndim), problem.windows, strict=True))
    if 0 in problem.output_shape:
        sizes = dict(zip([channel_axis, *windows], problem.output_shape[1:], strict=True))
        return empty(tuple(sizes.get(axis, problem.batch) for axis in range(x.ndim)), problem.dtype)
    parameters = [canonical(weight.rechunk(-1)).rechunk(-1)] + ([] if bias is None else [bias.rechunk(-1)])
    references = [TaskRef((array.name, *[0] * array.ndim)) for array in parameters]
    graph, pieces = Graph("sash-convolve", [x, *parameters], job), []
    for number, chunking in enumerate(graph.chunkings(x)):
        if number == channel_axis:  # a group is a window over the channels
            groups = sliding(chunking, Axis(chunking.size, read, read), least_stage=ALWAYS_GATHERED)
            pieces.append([replace(piece, outputs=_times(piece.outputs, written)) for piece in groups])
        elif number in windows:
            pieces.append((spreading if problem.transposed else sliding)(chunking, windows[number]))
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
    return graph.result(pieces, problem.dtype)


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
        local = section(with_taps(axis, taps[-1]), features, image)
        x, local = _from_the_edge(x, number, local, transposed=problem.transposed)
        windows.append(local)

    dtype = np.dtype(np.float32) if partial and problem.dtype.itemsize < 4 else problem.dtype
    weight = weight[region_of([groups, *sides, *taps])].astype(dtype, copy=False)
    batched = x.ndim > len(windows) + 1
    x = np.moveaxis(x, channel_axis, 1) if batched else x[np.newaxis]
    _, filters, channels, *_ = weight.shape
    local_problem = Convolution(len(x), len(groups), channels, filters, tuple(windows), problem.transposed, True, dtype)
    plan = _plan(
        local_problem,
        current_target(),
        transposed=problem.transposed,
        planar=is_planar(x.shape, x.strides, by_default=not job.channels_last),
        allows_winograd=job.allows_winograd,
    )
    result, offsets = plan.output.new(), plan.bias(None if bias is None else bias[made.start : made.stop])
    with one_thread():
        plan.fill(plan.input.adopt(x), plan.weights(weight), offsets, result, False)
    return np.moveaxis(result, 1, channel_axis) if batched else result[0]


def _from_the_edge(x: Array, number: int, axis: Axis, *, transposed: bool) -> tuple[Array, Axis]:
    """Plans take no negative left padding: drop the cells before the first window, or add windows of zeros."""
    if axis.left >= 0:
        return x, axis
    if not transposed:
        dropped = min(-axis.left, axis.size)
        x = x[(slice(None),) * number + (slice(dropped, None),)] if dropped < axis.size else np.zeros_like(x)
        size = x.shape[number]
        return x, replace(axis, size=size, left=0, right=axis.padded - size)
    added = ceil_div(-axis.left, axis.stride)
    x = np.pad(x, [(added * (other == number), 0) for other in range(x.ndim)])
    return x, replace(axis, left=axis.left + added * axis.stride)


@np.errstate(all="ignore")
def _add(first: Array, *others: Array) -> Array:
    total = first.astype(np.float64)
    for other in others:
        total += other
    return total


@np.errstate(all="ignore")
def _finish(job: Convolving, channels: range, total: Array, bias: Array | None = None) -> Array:
    if bias is not None:
        offsets = bias[channels.start : channels.stop].astype(np.float64)
        total = total + along(offsets, job.channel_axis(total.ndim), total.ndim)
    return total.astype(job.problem.dtype)
