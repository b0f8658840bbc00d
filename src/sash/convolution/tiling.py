"""Cutting the output into tiles, and finding the patch of the input that a tile reads.

    input    . . . [h p p p p h] . . . . .       A tile is some consecutive positions along each axis. Its patch is the
                     | | | |                     cells under them, and a halo (h) that its neighbours read too.
    output   . . . . [t t t t] . . . . . .

Positions are shared out in *units*: a Winograd square, a vector of cells, or else one position. Tiles differ by at most
one unit along an axis, so no work is wasted at the edges, and any number of tiles will do for any size. The order in
which an output's terms are summed does not depend on the tiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, inf, prod
from typing import NamedTuple

from sash.codegen.records import Records
from sash.codegen.schedule import known
from sash.convolution.contraction import AxisTaps, Contraction, ImageSizes
from sash.convolution.staging import Span, SpanKind
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.values import Index, minimum, select

_WIDEST_UNSPLIT_GAP = 8  # Taps that lie further apart than this may be staged as a piece each.
_WIDEST_UNSPLIT_DEPTH_GAP = 2  # A tile of a volume has only a few planes, so pieces pay sooner there.
_FEWEST_UNITS = 8  # A smaller tile would not fill one register tile.
_LEAST_PATCHES = 4  # A tile may always stage so many times the cells that one unit needs.
_PLENTY_OF_TASKS = 16  # With so many for each core, an odd one costs at most a sixteenth.
_COST_OF_A_START = 0.03  # Starting a task costs about this share of a tile of the wanted size.


class Coverage(NamedTuple):
    """One way to stage an axis. The last two count staged cells, from one position to the next and from one tap."""

    length: Index
    step: Index
    pieces: Index
    position_pitch: Index
    tap_pitch: Index


@dataclass(frozen=True)
class Footprint:
    """Which inputs lie under some consecutive positions of one axis.

    Every tap's shift is `first` plus a multiple of `gap`. Usually the patch is one piece that spans them all.
    With a wide dilation it takes fewer cells to stage one piece for each tap.
    """

    unit: Index
    phases: Index
    stride: Index
    first: Index
    gap: Index
    taps: Index  # This counts the multiples of the gap, from the first tap to the last.
    step: Index  # A patch of one piece holds cells so far apart, because no tap reads those between.
    piece_step: Index  # With a piece for each tap, they are so far apart.
    may_have_pieces: bool

    @staticmethod
    def of(axis: AxisTaps, unit: int = 1, *, may_skip: bool, is_depth: bool = False) -> "Footprint":
        """Without `may_skip`, the staged cells are adjacent in the input, as a transposition needs."""
        (first, gap), stride = axis.first_and_gap, axis.input_stride
        steps = (gcd(stride, gap), stride) if may_skip else (1, 1)
        taps = max([phase[-1].shift for phase in axis.gaps if phase], default=0) + 1
        may_have_pieces = gap > (_WIDEST_UNSPLIT_DEPTH_GAP if is_depth else _WIDEST_UNSPLIT_GAP)
        return Footprint(unit, axis.phases, stride, first, gap, taps, *steps, may_have_pieces)

    def coverage(self, positions: Index) -> Coverage:
        position_pitch, tap_pitch = self.stride // self.step, self.gap // self.step
        length = (positions - 1) * position_pitch + (self.taps - 1) * tap_pitch + 1
        single = Coverage(length, self.step, 1, position_pitch, tap_pitch)
        if not self.may_have_pieces:
            return single
        position_pitch = self.stride // self.piece_step
        length = (positions - 1) * position_pitch + 1
        split = Coverage(length, self.piece_step, self.taps, position_pitch, length)
        is_smaller = self.taps * length < single.length
        return Coverage(*(select(is_smaller, *pair) for pair in zip(split, single, strict=True)))

    def kind(self, axis: AxisTaps) -> SpanKind:
        return SpanKind(axis.border, self.may_have_pieces)


def footprints_of(contraction: Contraction, units: Sequence[int]) -> list[Footprint]:
    last = len(contraction.axes) - 1
    return [
        Footprint.of(axis, unit, may_skip=number < last or contraction.source_channels_last, is_depth=number < last - 1)
        for number, (axis, unit) in enumerate(zip(contraction.axes, units, strict=True))
    ]


class TiledAxis(NamedTuple):
    """What a kernel is told of one axis, for one size of input."""

    inputs: Index
    outputs: Index
    source_pitch: Index
    destination_pitch: Index
    residual_pitch: Index
    tiles: Index
    units: Index  # Each tile has at least so many units.
    longer_tiles: Index  # So many of the first tiles have one more.


class TiledSizes(NamedTuple):
    """What a kernel is told of the whole. A `TiledAxis` for each axis follows it."""

    source_channel_pitch: Index
    destination_channel_pitch: Index
    residual_channel_pitch: Index
    most_positions: Index  # These two describe the largest tile, and size the scratch.
    most_patch_cells: Index


def read_sizes(code: Builder, words: Pointer, rank: int) -> tuple[TiledSizes, list[TiledAxis]]:
    axes = Records(code, TiledAxis, words + len(TiledSizes._fields))
    return Records(code, TiledSizes, words)[0], [axes[number] for number in range(rank)]


class TileExtent(NamedTuple):
    """One tile along one axis, as generated code sees it."""

    axis: TiledAxis
    footprint: Footprint
    start: Index
    positions: Index  # This is whole units, so the last tile's may pass the end of the output.
    coverage: Coverage

    @staticmethod
    def locate(axis: TiledAxis, footprint: Footprint, number: Index) -> "TileExtent":
        start = (number * axis.units + minimum(number, axis.longer_tiles)) * footprint.unit
        positions = select(number < axis.longer_tiles, axis.units + 1, axis.units) * footprint.unit
        return TileExtent(axis, footprint, start, positions, footprint.coverage(positions))

    @property
    def span(self) -> Span:
        """The cells of the input that the tile stages."""
        (length, step, pieces, *_), footprint = self.coverage, self.footprint
        first = self.start * footprint.stride + footprint.first
        return Span(first, length, step, pieces, footprint.gap, self.axis.inputs, self.axis.source_pitch)

    @property
    def first_output(self) -> Index:
        return self.start * self.footprint.phases

    @property
    def outputs(self) -> Index:
        return minimum(self.positions * self.footprint.phases, self.axis.outputs - self.first_output)


class Tiles(NamedTuple):
    """The tiles of one size of input, as the planner sees them."""

    counts: list[int]
    units: list[int]  # The output has so many units along each axis.
    most_positions: int
    most_patch_cells: int

    def words(self, sizes: ImageSizes) -> list[int]:
        """A `TiledSizes` and its axes."""
        words = [*sizes[1:], self.most_positions, self.most_patch_cells]
        for axis, count, units in zip(sizes.axes, self.counts, self.units, strict=True):
            words += *axis, count, *divmod(units, count)
        return words


class Tiler:
    """Chooses tiles for any size of input, in a few microseconds and with no search."""

    def __init__(self, footprints: Sequence[Footprint], most_patch_cells: int, halos_a_tile: int = 2) -> None:
        """Where it can be, a tile is so many times as long as its halo, which is moved again for its neighbour."""
        # Where one unit's patch all but fills the room, smaller tiles would only stage it more often.
        least = prod(known(cover.length * cover.pieces) for cover in (own.coverage(own.unit) for own in footprints))
        self.footprints, self._most_patch_cells = footprints, max(most_patch_cells, _LEAST_PATCHES * least)
        self._outputs_a_unit = [known(own.unit * own.phases) for own in footprints]
        halos = [0 if own.may_have_pieces else known((own.taps - 1) * own.gap // own.stride) for own in footprints]
        # Units of several positions are already long, so two halos are enough for them.
        self._shortest = [
            max(1, halos_a_tile * halo if known(own.unit) == 1 else 2 * halo // known(own.unit))
            for own, halo in zip(footprints, halos, strict=True)
        ]

    def units(self, sizes: ImageSizes) -> list[int]:
        return [-(-axis.outputs // unit) for axis, unit in zip(sizes.axes, self._outputs_a_unit, strict=True)]

    def tiles(self, units: list[int], wanted: int, tasks_a_tile: int = 1, cores: int = 1) -> Tiles:
        """Cut the output into tiles of about `wanted` units, and with one core of no more than that."""
        while True:
            counts = self._counts(units, wanted)
            if cores > 1:
                _even_out(counts, units, tasks_a_tile, cores)
            positions = cells = 1
            for own, count, total in zip(self.footprints, counts, units, strict=True):
                longest = known(-(-total // count) * own.unit)
                coverage = own.coverage(longest)
                positions, cells = positions * longest, cells * known(coverage.length * coverage.pieces)
            # A tall window over an output of few rows has a patch that is nearly all halo, and far too large.
            if cells <= self._most_patch_cells or wanted <= _FEWEST_UNITS:
                return Tiles(counts, units, positions, cells)
            wanted = max(_FEWEST_UNITS, min(wanted, prod(units)) * self._most_patch_cells // cells)

    def _counts(self, units: list[int], wanted: int) -> list[int]:
        """Long rows are the quickest to move, so the last axis takes all that the halos of the others leave it."""
        even_side = max(1, int(wanted ** (1 / max(len(units) - 1, 1))))
        reserved = [min(total, shortest, even_side) for total, shortest in zip(units, self._shortest, strict=True)]
        counts = [1] * len(units)
        for axis in reversed(range(len(units))):
            counts[axis] = -(-units[axis] // max(wanted // prod(reserved[:axis]), 1))
            wanted //= -(-units[axis] // counts[axis])
        return counts


def _even_out(counts: list[int], units: list[int], tasks_a_tile: int, cores: int) -> None:
    """Of a few counts for the innermost axis that is cut, take the one with which the cores finish soonest."""
    axis = len(counts) - 1
    while axis and counts[axis] == 1:
        axis -= 1
    total, count = units[axis], counts[axis]
    tasks = tasks_a_tile * prod(counts)
    if total == 1 or tasks > _PLENTY_OF_TASKS * cores:
        return
    soonest, starting = inf, total / count * _COST_OF_A_START
    # Much larger tiles would leave the cache, and much smaller ones would read the weights too often.
    for own in range(max(count - 1, 1), min(total, count + count // 2 + 1) + 1):
        tasks_a_core, longest_tile = -(-(tasks // count * own) // cores), -(-total // own)
        if (end := tasks_a_core * (longest_tile + starting)) < soonest:
            counts[axis], soonest = own, end
