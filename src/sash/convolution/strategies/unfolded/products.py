"""Two products of matrices whose rows are contiguous. Neither packs anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.codegen.parameters import RunTime
from sash.codegen.schedule import Arguments, Schedule, tile
from sash.codegen.sizes import power_of_two_below
from sash.codegen.vectors import lane_sums
from sash.convolution.microkernel import LONGEST_CHAIN, Accumulators
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.products import Products
from sash.jit.target import Target
from sash.jit.types import Type
from sash.jit.values import Index, Value, divide_up, minimum, select
from sash.runtime.memory import CACHE_LINE
from sash.runtime.steps import Operand, Step

_MOST_VECTORS = 8


class Shapes(NamedTuple):
    """Each operand is a matrix for each group. The result is rows by columns, and each sum has so many terms."""

    groups: int
    rows: int
    columns: int
    terms: int

    @staticmethod
    def of(left: Operand, result: Operand) -> "Shapes":
        groups, rows, columns = result.layout.shape
        return Shapes(groups, rows, columns, left.layout.shape[2])

    def cycles(self, lanes: int, target: Target) -> float:
        return self.groups * self.rows * self.columns * self.terms / lanes * target.load_bound_fma_cycles


def _tile_rows(rows: int, target: Target) -> int:
    """Few heights mean few kernels. The last tile is moved back to overlap its neighbour."""
    return power_of_two_below(min(rows, 4 if target.registers > 16 else 2))


@dataclass(frozen=True)
class _Product(Schedule):
    element: Type
    types: tuple[Type, ...]  # The weights, or their gradient, may be narrower than the sums.
    lanes: int
    height: int  # A register tile has so many rows,
    breadth: int  # and so many accumulators in each.
    sizes: tuple[Index, ...]  # These are the `Shapes`.
    pitches: tuple[tuple[Index, ...], ...]  # Each operand has one for the groups, its rows and its columns.

    def matrices(self, arguments: Arguments, group: Index) -> list[Pointer]:
        triples = zip(arguments.operands.values(), self.types, self.pitches, strict=True)
        return [start.of(own) + group * pitches[0] for start, own, pitches in triples]

    def read(self, place: Pointer) -> Value:
        return convert(place.load(self.lanes), self.element)

    def zeros(self, code: Builder) -> Accumulators:
        return Accumulators(code, Products.plain(self.element), self.height, self.breadth, self.lanes)


def _step(
    kind: type[_Product], shapes: Shapes, lanes: int, breadth: int, operands: Sequence[Operand], target: Target
) -> Step:
    element, height = Type.of(operands[0].layout.dtype), _tile_rows(shapes.rows, target)
    pitches = tuple([tuple(map(RunTime, own.layout.pitches)) for own in operands])
    schedule = kind(
        element,
        tuple([Type.of(own.layout.dtype) for own in operands]),
        lanes,
        height,
        breadth,
        tuple(map(RunTime, shapes)),
        pitches,
    )
    moving = sum(own.layout.size for own in operands) / target.l2_bytes_a_cycle
    named = dict(zip(("left", "right", "result"), operands, strict=True))
    return schedule.step(named, target, shapes.cycles(lanes, target) + moving)


def times_transposed(left: Operand, right: Operand, result: Operand, target: Target) -> Step:
    """result = left @ right.T, for each group. The terms are in the lanes, and the rows of `right` are read once."""
    shapes = Shapes.of(left, result)
    lanes = min(target.vector_bytes // left.layout.dtype.itemsize, power_of_two_below(shapes.terms))
    return _step(
        _TimesTransposed, shapes, lanes, power_of_two_below(min(shapes.columns, 4)), (left, right, result), target
    )


def times(left: Operand, right: Operand, result: Operand, target: Target) -> Step:
    """result = left @ right, for each group. The columns are in the lanes, and `left` may have any pitches."""
    shapes = Shapes.of(left, result)
    lanes = min(target.vector_bytes // left.layout.dtype.itemsize, power_of_two_below(shapes.columns))
    fitting = (target.registers - 2) // (_tile_rows(shapes.rows, target) + 1)
    vectors = power_of_two_below(min(fitting, _MOST_VECTORS, shapes.columns // lanes))
    return _step(_Times, shapes, lanes, vectors, (left, right, result), target)


@dataclass(frozen=True)
class _TimesTransposed(_Product):
    def tasks(self) -> Sequence[Index]:
        groups, _, columns, _ = self.sizes
        return groups, divide_up(columns, self.breadth)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        (_, rows, columns, terms), lanes = self.sizes, self.lanes
        (_, left_pitch, _), (_, right_pitch, _), (_, result_pitch, _) = self.pitches
        with code.grid(arguments.begin, arguments.end, self.tasks()) as (group, across):
            (left, right, result), column = self.matrices(arguments, group), tile(across, self.breadth, columns).start
            with code.loop(0, divide_up(rows, self.height)) as down:
                first, totals = tile(down, self.height, rows).start, self.zeros(code)
                lefts = [left + (first + row) * left_pitch for row in range(self.height)]
                rights = [right + (column + own) * right_pitch for own in range(self.breadth)]
                steady = terms // lanes * lanes
                with code.loop(0, steady, lanes * LONGEST_CHAIN) as start:
                    sums = self.zeros(code)
                    with code.loop(start, minimum(start + lanes * LONGEST_CHAIN, steady), lanes) as term:
                        self._add(sums, *([self.read(own + term) for own in side] for side in (lefts, rights)))
                    totals.add(sums)
                with code.when(steady < terms):  # The last vector is moved back, and its repeated lanes are cleared.
                    is_fresh = code.between(code.iota(lanes), steady - (terms - lanes), lanes)
                    last = ([self.read(own + (terms - lanes)) for own in side] for side in (lefts, rights))
                    self._add(totals, *([select(is_fresh, own, 0.0) for own in side] for side in last))
                for number, total in enumerate(lane_sums([own.get() for row in totals.rows for own in row])):
                    row, own = divmod(number, self.breadth)
                    (result + ((first + row) * result_pitch + column + own)).store(total)

    def _add(self, totals: Accumulators, lefts: Sequence[Value], rights: Sequence[Value]) -> None:
        for row, vector in enumerate(lefts):
            totals.add_products(row, vector, rights)


@dataclass(frozen=True)
class _Times(_Product):
    """A task is one register tile. They are taken in the order that goes once through the weights.

    That is strip by strip if `right` is the larger matrix, and row by row if the result is.
    """

    @property
    def _width(self) -> int:
        return self.breadth * self.lanes

    def tasks(self) -> Sequence[Index]:
        groups, rows, columns, _ = self.sizes
        return groups, divide_up(rows, self.height) * divide_up(columns, self._width)

    def emit(self, code: Builder, arguments: Arguments) -> None:
        (_, rows, columns, terms), lanes, width = self.sizes, self.lanes, self._width
        (_, left_pitch, term_pitch), (_, right_pitch, _), (_, result_pitch, _) = self.pitches
        groups, downs, acrosses = self.sizes[0], divide_up(rows, self.height), divide_up(columns, width)
        is_by_strips = terms > rows
        extents = groups, select(is_by_strips, acrosses, downs), select(is_by_strips, downs, acrosses)
        with code.grid(arguments.begin, arguments.end, extents) as (group, outer, inner):
            left, right, result = self.matrices(arguments, group)
            first = tile(select(is_by_strips, inner, outer), self.height, rows).start
            column = tile(select(is_by_strips, outer, inner), width, columns).start
            lefts = [left + (first + row) * left_pitch for row in range(self.height)]
            totals = self.zeros(code)
            with code.loop(0, terms, LONGEST_CHAIN) as start:
                sums = self.zeros(code)
                with code.loop(start, minimum(start + LONGEST_CHAIN, terms)) as term:
                    strip = right + (term * right_pitch + column)
                    # The rows lie pages apart, so the hardware would not fetch the next strip.
                    for ahead in range(width, 2 * width, CACHE_LINE // strip.element.bytes):
                        (strip + ahead).prefetch(level=2)
                    vectors = [self.read(strip + lane) for lane in range(0, width, lanes)]
                    for row, own in enumerate(lefts):
                        sums.add_products(row, (own + term * term_pitch).load(), vectors)
                totals.add(sums)
            for row, own_totals in enumerate(totals.rows):
                for number, total in enumerate(own_totals):
                    place = result + ((first + row) * result_pitch + column + number * lanes)
                    place.store(convert(total.get(), place.element))
