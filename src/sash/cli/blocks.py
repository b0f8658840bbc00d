"""How much of a file one task of a streaming run takes."""

from math import prod

from sash.chunked.convolution import Convolving
from sash.cli.files import NpyFile
from sash.cli.zarrs import ZarrArray
from sash.geometry.axes import Axis, Shape, Windows, ceil_div
from sash.problems import Convolution, Correlation, Pooling, Problem, Unpooling, result_bytes

# Read and written by one task. Dask's cost for a task is then a few percent, and malloc still reuses the memory.
BLOCK_BYTES = 16 * 2**20
_SHORTEST_READ = 16 * 2**10  # bytes; below this, a read costs more than its copying
_INDEX_BYTES = 40  # an index, and the arrays of coordinates that a task makes from it


def block_for(file: NpyFile | ZarrArray, problem: Problem, channels_last: bool) -> Shape:
    """Whole Zarr chunks, or long runs of a .npy file, and if there is room, enough that neighbours share little."""
    shape, block = file.shape, [max(size, 1) for size in file.shape]
    if isinstance(file, ZarrArray):
        units, order = [*file.chunks], []
    else:
        units, order = [1] * len(shape), [*range(len(shape))][:: -1 if file.fortran else 1]
        run = file.dtype.itemsize
        for axis in reversed(order):
            units[axis] = min(ceil_div(_SHORTEST_READ, run), block[axis])
            run *= block[axis]
    cells = BLOCK_BYTES / (file.dtype.itemsize + _written(problem) / max(prod(shape), 1))
    wanted = _wanted(problem, len(shape), channels_last)

    def halved(axis: int, least: int) -> int:
        return min(block[axis], ceil_div(max(ceil_div(block[axis], 2), least), units[axis]) * units[axis])

    for least in wanted, {}:
        while prod(block) > cells:
            cuts = {
                axis: size for axis in range(len(shape)) if (size := halved(axis, least.get(axis, 1))) < block[axis]
            }
            if not cuts:
                break
            axis = min(cuts, key=order.index) if order and least is wanted else max(cuts, key=block.__getitem__)
            block[axis] = cuts[axis]
    return tuple(block)


def _written(problem: Problem) -> int:
    """The bytes that all tasks make."""
    return result_bytes(problem) + (prod(problem.shape) * _INDEX_BYTES if isinstance(problem, Unpooling) else 0)


def _wanted(problem: Problem, ndim: int, channels_last: bool) -> dict[int, int]:
    """For some axes, the length below which a block is wasteful."""
    if isinstance(problem, Pooling | Correlation):
        return dict(zip(problem.axes, map(_ample, problem.windows), strict=True))
    if not isinstance(problem, Convolution):
        return dict.fromkeys(problem.axes, 32)
    job = Convolving(problem, channels_last, allows_winograd=False)
    lengths = [ceil_div(_ample(axis), axis.stride if problem.transposed else 1) for axis in problem.windows]
    return {job.channel_axis(ndim): job.sides[0], **dict(zip(job.spatial_axes(ndim), lengths, strict=True))}


def _ample(axis: Windows) -> int:
    """A whole window, and eight times what two blocks share."""
    return max(axis.span, 8 * (axis.span - axis.stride)) if isinstance(axis, Axis) else axis.kernel
