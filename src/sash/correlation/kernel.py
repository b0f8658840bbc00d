"""The generated code of a correlation. Each task stages the cells under one tile, and sums them there in place.

Staging sees to the type, the border and the stride, so the sums know none of those. A sum is written over the cell of
its first tap, which no later sum reads. A kernel that is an outer product makes one such pass for each axis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import NamedTuple

from sash.codegen.borders import is_inside, repeated_cell
from sash.codegen.schedule import Arguments, Schedule
from sash.correlation.tiles import TiledAxis
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.products import Products, multiply_add
from sash.jit.types import F64, I64, U64, Type
from sash.jit.values import Index, Value, as_value, clamp, constant, divide_up, maximum, minimum


class _Taps(NamedTuple):
    """The taps of one pass, without those whose weight is zero."""

    offsets: Pointer
    weights: Pointer
    number: Value


@dataclass(frozen=True)
class Correlating(Schedule):
    axes: tuple[TiledAxis, ...]  # They are in the order of memory, and both arrays are dense.
    depth: int  # A cell of the last axis has so many elements, as a pixel has colours.
    passes: tuple[tuple[int, ...], ...]  # Each sums along these axes, with the next of the weights.
    fill: float  # Padding that repeats no cell holds this number.
    source: Type
    working: Type
    result: Type
    lanes: int
    vectors: int  # So many are summed side by side in a row.
    rows: int  # So many are summed together, and share their loads. More than one need a kernel without zeros.

    def tasks(self) -> Sequence[Index]:
        return [divide_up(axis.outputs, axis.tile) for axis in self.axes]

    def _staged_bytes(self) -> Index:
        return self.axes[0].runs * self.axes[0].run_pitch * self.working.bytes

    def _row_pitch(self) -> Index:
        return self.axes[-1].runs * self.axes[-1].run_pitch

    def _taps_in(self, numbers: Sequence[int]) -> Index:
        return _product([self.axes[number].kernel for number in numbers])

    def scratch_bytes(self) -> Index:
        """The staged cells, and then a word for each tap's offset and one for its weight."""
        return self._staged_bytes() + 16 * sum(map(self._taps_in, self.passes))

    def emit(self, code: Builder, arguments: Arguments) -> None:
        source, destination = arguments.operands["source"].of(self.source), arguments.operands["destination"]
        staged = arguments.scratch.of(self.working)
        taps = [*self._listed(code, arguments.operands["weights"], arguments.scratch + self._staged_bytes())]
        with code.grid(arguments.begin, arguments.end, self.tasks()) as tile:
            firsts = [number * axis.tile for number, axis in zip(tile, self.axes, strict=True)]
            counts = [minimum(axis.outputs - first, axis.tile) for first, axis in zip(firsts, self.axes, strict=True)]
            self._stage(code, source, staged, firsts, counts)
            last, summed = self.axes[-1], set[int]()
            for numbers, own in zip(self.passes[:-1], taps, strict=False):
                summed.update(numbers)
                for row, _ in self._each_group(code, staged, counts, summed):
                    with code.loop(0, last.runs) as run:
                        self._sum(code, row + run * last.run_pitch, (counts[-1] + last.extra) * self.depth, own)
            for row, place in self._each_group(code, staged, counts, set(range(len(self.axes)))):
                self._sum(code, row, counts[-1] * self.depth, taps[-1])
                offset: Index = 0
                for axis, first, step in zip(self.axes, firsts, [*place, 0], strict=True):
                    offset = offset * axis.outputs + first + step
                with code.loop(0, minimum(counts[-2] - place[-1], self.rows) if place else 1) as below:
                    output = destination.of(self.result) + (offset + below * last.outputs) * self.depth
                    self._store(code, row + below * self._row_pitch(), output, counts[-1] * self.depth)

    def _listed(self, code: Builder, weights: Pointer, room: Pointer) -> Iterator[_Taps]:
        weights, words = weights.of(self.working), room.of(I64)
        for numbers in self.passes:
            total, kept = self._taps_in(numbers), code.variable(0)
            offsets, listed = words, (words + total).of(self.working)
            with code.loop(0, total) as tap:
                weight = (weights + tap).load()
                with code.when(~weight.equals(0)):
                    offset, rest = as_value(code, 0), tap
                    for axis in (self.axes[number] for number in reversed(numbers)):
                        offset, rest = offset + axis.offset_of(rest % axis.kernel), rest // axis.kernel
                    (offsets + kept.get()).store(offset)
                    (listed + kept.get()).store(weight)
                    kept.set(kept.get() + 1)
            yield _Taps(offsets, listed, kept.get())
            weights, words = weights + total, words + 2 * total

    def _each_group(
        self, code: Builder, row: Pointer, counts: Sequence[Index], summed: set[int], place: tuple[Index, ...] = ()
    ) -> Iterator[tuple[Pointer, tuple[Index, ...]]]:
        """Loop over the groups of staged rows. Along an axis that is summed, only those of the outputs are left."""
        if (number := len(place)) == len(self.axes) - 1:
            yield row, place
            return
        axis, is_summed = self.axes[number], number in summed
        runs, cells = (1, counts[number]) if is_summed else (axis.runs, counts[number] + axis.extra)
        step = self.rows if number == len(self.axes) - 2 else 1
        with code.loop(0, runs) as run, code.loop(0, cells, step) as cell:
            yield from self._each_group(
                code, row + run * axis.run_pitch + cell * axis.pitch, counts, summed, (*place, cell)
            )

    def _sum(self, code: Builder, row: Pointer, length: Index, taps: _Taps) -> None:
        """Past the tile's last row or cell, it sums whatever lies in the scratch. Nothing reads those results."""
        zero, pitch = constant(code, self.working.by(self.lanes), 0), self._row_pitch()
        with code.loop(0, length, self.lanes * self.vectors) as start:
            sums = [[code.variable(zero) for _ in range(self.vectors)] for _ in range(self.rows)]
            for tap, first_row, sharing_rows in self._loads(code, taps):
                cells = row + start + first_row * pitch + (taps.offsets + tap).load()
                loaded = [(cells + number * self.lanes).load(self.lanes) for number in range(self.vectors)]
                for other in sharing_rows:
                    weight = (taps.weights + tap + (first_row - other) * self.axes[-1].kernel).load().splat(self.lanes)
                    for own, total in zip(loaded, sums[other], strict=True):
                        total.set(multiply_add(Products.plain(self.working), own, weight, total.get()))
            for below, totals in enumerate(sums):
                for number, total in enumerate(totals):
                    (row + start + below * pitch + number * self.lanes).store(total.get())

    def _loads(self, code: Builder, taps: _Taps) -> Iterator[tuple[Index, int, range]]:
        """Loop over what a group of rows reads. Give a tap, the first row that takes it, and all that share its cells.

        staged row          0  1  2  3      A kernel has three rows here, and a group two. Staged row 1 is loaded
        output row 0 takes  0  1  2         once. Output row 0 weighs it with the kernel's row 1, and output row 1
        output row 1 takes     0  1  2      with the kernel's row 0. Every sum still takes its taps in order.
        """
        if self.rows == 1:
            with code.loop(0, taps.number) as tap:
                yield tap, 0, range(1)
            return
        width, plane = self.axes[-1].kernel, self.axes[-2].kernel * self.axes[-1].kernel
        top = [(row * width, (row + 1) * width, 0, range(row + 1)) for row in range(self.rows - 1)]
        middle = (self.rows - 1) * width, plane, 0, range(self.rows)
        bottom = [(plane - width, plane, row, range(row, self.rows)) for row in range(1, self.rows)]
        with code.loop(0, taps.number, plane) as first:
            for begin, end, first_row, sharing_rows in (*top, middle, *bottom):
                with code.loop(first + begin, first + end) as tap:
                    yield tap, first_row, sharing_rows

    def _store(self, code: Builder, row: Pointer, destination: Pointer, length: Index) -> None:
        for start, lanes in _pieces(code, length, self.lanes):
            sums = (row + start).load(lanes)
            wraps = self.result == I64 or self.source == self.result == U64
            if self.working.is_integer and not wraps:  # From floats, `convert` saturates.
                digits = min(self.result.bits - (self.result.kind == "int"), 63)
                sums = minimum(maximum(sums, -(2**digits) * (self.result.kind == "int")), 2**digits - 1)
            (destination + start).store(convert(sums, self.result))

    def _stage(
        self,
        code: Builder,
        source: Pointer,
        staged: Pointer,
        firsts: Sequence[Index],
        counts: Sequence[Index],
        is_real: Index = 1,
    ) -> None:
        """From the axis that `firsts` begins with. `is_real` is false within a constant border of an earlier axis."""
        number = len(self.axes) - len(firsts)
        axis, cells = self.axes[number], counts[0] + self.axes[number].extra
        with code.loop(0, axis.runs) as run:
            start, row = firsts[0] * axis.stride + run * axis.dilation - axis.left, staged + run * axis.run_pitch
            if not firsts[1:]:
                self._stage_run(code, source, row, start, cells, is_real)
                return
            with code.loop(0, cells) as cell:
                position: Index = start + cell * axis.stride
                if axis.border:
                    position = repeated_cell(code, axis.border, position, axis.size)
                else:
                    is_real = is_inside(code, position, axis.size) & is_real
                pitch = _product([later.size for later in self.axes[number + 1 :]]) * self.depth
                self._stage(code, source + position * pitch, row + cell * axis.pitch, firsts[1:], counts[1:], is_real)

    def _stage_run(
        self, code: Builder, source: Pointer, row: Pointer, start: Index, cells: Index, is_real: Index
    ) -> None:
        axis, depth = self.axes[-1], self.depth

        def filler(lanes: int) -> Value:
            """The constant is a cell of the input's type, and is rounded as those are."""
            number = constant(code, (self.source if self.source.is_integer else F64).by(lanes), self.fill)
            return convert(convert(number, self.source), self.working)

        for holds in code.cases(is_real):
            if not holds:
                for element, lanes in _pieces(code, cells * depth, self.lanes):
                    (row + element).store(filler(lanes))
                continue
            low = minimum(divide_up(0 - start, axis.stride), cells)
            high = clamp(divide_up(axis.size - start, axis.stride), low, cells)
            self._copy(code, source + (start + low * axis.stride) * depth, row + low * depth, high - low)
            with code.loop(0, cells - (high - low)) as edge:
                cell = edge + (edge >= low).to(I64) * (high - low)
                value = filler(depth)
                if axis.border:
                    position = repeated_cell(code, axis.border, start + cell * axis.stride, axis.size)
                    value = convert((source + position * depth).load(depth), self.working)
                (row + cell * depth).store(value)

    def _copy(self, code: Builder, source: Pointer, row: Pointer, cells: Index) -> None:
        """Real cells, a stride apart. A short stride is compiled in, and then a shuffle picks them from a vector."""
        stride, depth = self.axes[-1].stride, self.depth
        if isinstance(stride, int) and stride == 1:
            for start, lanes in _pieces(code, cells * depth, self.lanes):
                (row + start).store(convert((source + start).load(lanes), self.working))
            return
        step = stride if isinstance(stride, int) else 0
        for start, count in _pieces(code, cells, max(self.lanes // depth, 1) if step else 1):
            spanned = (source + start * stride * depth).load(((count - 1) * step + 1) * depth)
            picked = spanned.shuffle([cell * step * depth + part for cell in range(count) for part in range(depth)])
            (row + start * depth).store(convert(picked, self.working))


def _pieces(code: Builder, length: Index, lanes: int) -> Iterator[tuple[Index, int]]:
    """Loop over [0, length) in whole vectors, of which the last may overlap another, or else one by one."""
    for is_long in code.cases(length >= lanes) if lanes > 1 else [False]:
        if is_long:
            yield from ((chunk.start, lanes) for chunks in code.sweep(length, lanes) for chunk in chunks)
        else:
            with code.loop(0, length) as start:
                yield start, 1


def _product(factors: Sequence[Index]) -> Index:
    return reduce(mul, factors, 1)
