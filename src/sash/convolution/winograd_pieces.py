"""Cutting the taps of one axis into *pieces*, each of which one of Winograd's forms takes.

    seven taps    0 1 2 3 4 5 6        F(4, 4) takes them as two pieces. The second starts four cells on, so it reads
    pieces        a a a a b b b .      the transform of the next square, and one transform of the input serves both.

    at stride 2   0 1 2 3 4 5 6        The even and the odd cells are two inputs at stride 1. Their squares interleave.
    pieces        a b a b a b a .

All pieces share the form's points, so they are summed before the output transform, like further channels. A piece that
lacks the form's first tap is zero at the first point, and one that lacks the last tap at the last point. Neither is
multiplied there. Each phase of a transposed convolution has pieces of its own.
"""

import functools
from collections.abc import Sequence
from itertools import accumulate, product
from math import prod
from typing import NamedTuple

from sash.convolution.contraction import AxisTaps, Tap
from sash.convolution.winograd_matrices import Form


class Piece(NamedTuple):
    phase: int
    shift: int  # It reads the square that is so many gaps on from the position's own.
    taps: tuple[int | None, ...]  # Each of the form's taps is this one of the packed kernel, or zero.


class Cut(NamedTuple):
    """The pieces of one axis. On an axis that is not transformed, the form is F(1, 1) and each tap is a piece."""

    form: Form
    pieces: tuple[Piece, ...]

    @staticmethod
    def whole(axis: AxisTaps) -> "Cut":
        pieces = [Piece(phase, gaps, (number,)) for phase, taps in enumerate(axis.gaps) for gaps, number in taps]
        return Cut(Form(1, 1), tuple(pieces))

    @property
    def is_transformed(self) -> bool:
        return self.form.outputs > 1

    def at(self, point: int) -> list[Piece]:
        """The pieces that are not zero at a point."""
        end = {0: 0, self.form.points - 1: -1}.get(point)
        return [piece for piece in self.pieces if end is None or piece.taps[end] is not None]

    def taps_at(self, point: int, phases: int) -> list[list[Tap]]:
        """At one point, the pieces are the taps of a direct convolution over the squares."""
        found: list[list[Tap]] = [[] for _ in range(phases)]
        for number, piece in enumerate(self.at(point)):
            found[piece.phase].append(Tap(piece.shift, number))
        return found

    @property
    def products(self) -> int:
        """A square takes so many multiplications."""
        ends = sum((piece.taps[0] is None) + (piece.taps[-1] is None) for piece in self.pieces)
        return len(self.pieces) * self.form.points - ends

    def serves(self, other: "Cut") -> bool:
        """Whether its transformed weights include the other's."""
        has_same_taps = [piece.taps for piece in self.pieces] == [piece.taps for piece in other.pieces]
        return has_same_taps and self.form.outputs >= other.form.outputs


@functools.lru_cache(maxsize=256)
def best_cut(axis: AxisTaps, outputs: int, most_points: int) -> Cut | None:
    """The cut into F(outputs, r) with the fewest multiplications, if some r saves any."""
    longest = max(taps[-1].shift for taps in axis.gaps) // axis.input_stride + 1
    # Pieces start a whole square apart, so shorter ones would leave taps out.
    lengths = range(max(min(outputs, longest), 2), min(longest, most_points - outputs + 1) + 1)
    best = min((_cut(axis, Form(outputs, taps)) for taps in lengths), key=lambda own: own.products, default=None)
    return best if best and best.products < outputs * axis.kernel else None


def _cut(axis: AxisTaps, form: Form) -> Cut:
    pieces, stride = [], axis.input_stride
    for (phase, taps), remainder in product(enumerate(axis.gaps), range(stride)):
        left = {gaps // stride: number for gaps, number in taps if gaps % stride == remainder}
        while left:
            square = min(left) // form.outputs
            taken = tuple([left.pop(square * form.outputs + tap, None) for tap in range(form.taps)])
            pieces.append(Piece(phase, square * stride + remainder, taken))
    return Cut(form, tuple(pieces))


class PointWeights(NamedTuple):
    """Where the weights of one point lie among those of all points."""

    first_tap: int
    kernel: tuple[int, ...]  # So many pieces along each axis are not zero there.


def weights_by_point(cuts: Sequence[Cut]) -> dict[tuple[int, ...], PointWeights]:
    """The points are in row-major order."""
    kernels = [*product(*([len(cut.at(point)) for point in range(cut.form.points)] for cut in cuts))]
    points = product(*(range(cut.form.points) for cut in cuts))
    return dict(zip(points, map(PointWeights, accumulate(map(prod, kernels), initial=0), kernels), strict=True))
