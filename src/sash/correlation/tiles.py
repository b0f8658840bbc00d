"""How a correlation's output is cut into tiles, and where the cells under one tile lie once they are staged.

Along each axis the cells are staged as runs. A run holds what one tap reads for consecutive outputs, so its cells
follow each other whatever the stride. A later tap that reads the same cells further on shares the run, with a shift:

    kernel 5, stride 2      run 0:  0 2 4 6 8 ...   taps 0, 2 and 4, shifted by 0, 1 and 2
                            run 1:  1 3 5 7 9 ...   taps 1 and 3, shifted by 0 and 1
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod

from sash.codegen.sizes import balanced, round_up
from sash.geometry.axes import Axis, ceil_div
from sash.geometry.borders import Border
from sash.jit.values import Index

# Starting a row, and a stream of the prefetcher with it, costs about as much as staging so many elements.
_COST_OF_A_ROW = 512
_ENOUGH_TILES = 64  # They share out evenly among many threads.
_SMALL_TILE = 2**13  # Fewer outputs than these are not worth handing to another thread.


@dataclass(frozen=True)
class TiledAxis:
    size: Index
    outputs: Index
    kernel: Index
    stride: Index
    dilation: Index
    left: Index
    border: Border | None  # It repeats cells.
    tile: Index  # A tile has so many outputs.
    runs: Index
    shift: Index  # So many cells lie between one tap of a run and the next.
    extra: Index  # A run has so many cells more than the tile has outputs.
    pitch: Index  # So many elements lie between one staged cell and the next.
    run_pitch: Index

    def offset_of(self, tap: Index) -> Index:
        """Where the tap's cell for the tile's first output is staged."""
        return tap % self.runs * self.run_pitch + tap // self.runs * self.shift * self.pitch


def _runs(axis: Axis, tile: int) -> tuple[int, int, int]:
    """Their number, the shift, and the extra cells. Taps that lie far apart share nothing."""
    common = gcd(axis.stride, axis.dilation)
    runs, shift = min(axis.stride // common, axis.kernel), axis.dilation // common
    extra = (axis.kernel - 1) // runs * shift
    return (runs, shift, extra) if runs * (tile + extra) < axis.kernel * tile else (axis.kernel, 0, 0)


def _staged(axis: Axis, tile: int) -> int:
    runs, _, extra = _runs(axis, tile)
    return runs * (tile + extra)


def tiled(axes: Sequence[Axis], depth: int, rows: int, block: int, most_elements: int) -> tuple[TiledAxis, ...]:
    """A cell of the last axis has `depth` elements, and is summed in `rows` rows of `block` elements at a time."""
    tiles = _tiles(axes, depth, rows, block, most_elements)
    found, pitch = list[TiledAxis](), depth
    for axis, tile in zip(axes[::-1], tiles[::-1], strict=True):
        runs, shift, extra = _runs(axis, tile)
        run_pitch = (round_up(tile, rows if len(found) == 1 else 1) + extra) * pitch
        run_pitch = run_pitch if found else round_up(round_up(tile * depth, block) + extra * depth, block)
        sizes = axis.size, axis.outputs, axis.kernel, axis.stride, axis.dilation, axis.left
        border = axis.border if axis.border and axis.border.repeats_cells else None
        found.append(TiledAxis(*sizes, border, tile, runs, shift, extra, pitch, run_pitch))
        pitch = runs * run_pitch
    return tuple(found[::-1])


def _tiles(axes: Sequence[Axis], depth: int, rows: int, block: int, most_elements: int) -> list[int]:
    """Double the side that most lowers the work for an output, for as long as the staged cells fit."""

    def elements(tiles: Sequence[int]) -> int:
        return prod(map(_staged, axes, tiles)) * depth

    def work(tiles: Sequence[int]) -> float:
        staged_rows = prod(map(_staged, axes[:-1], tiles))
        return (elements(tiles) + (staged_rows + 1) * _COST_OF_A_ROW) / prod(tiles)

    leading = [rows if number == len(axes) - 2 else 1 for number in range(len(axes) - 1)]
    tiles = [*leading, min(ceil_div(block, depth), axes[-1].outputs)]
    # A large kernel cannot stay in the cache, and still needs tiles that are large beside it.
    most_elements = max(
        most_elements, 4 * prod(axis.kernel for axis in axes[:-1]) * _staged(axes[-1], tiles[-1]) * depth
    )
    most_outputs = max(prod(axis.outputs for axis in axes) // _ENOUGH_TILES, _SMALL_TILE // depth)
    while True:
        larger = [
            [*tiles[:number], min(2 * tiles[number], axis.outputs), *tiles[number + 1 :]]
            for number, axis in enumerate(axes)
            if tiles[number] < axis.outputs
        ]
        if not (fitting := [own for own in larger if elements(own) <= most_elements and prod(own) <= most_outputs]):
            break
        tiles = min(fitting, key=work)
    multiples = [*leading, block // gcd(block, depth)]
    return [*map(balanced, (axis.outputs for axis in axes), tiles, multiples)]
