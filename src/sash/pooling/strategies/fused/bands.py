"""Finding the input rows under a *band*, which is one row of the output, or two that are computed together.

    input rows   0 | first      A 3-row window at stride 1. The two output rows share input rows 1 and 2, which are
                 1 | | second   therefore read and combined once.
                 2 | |
                 3   |

A row of padding is never left out, so that the code is the same for every band. A maximum reads the nearest real row
again in its place, and a sum reads a row of zeros.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from operator import and_
from typing import NamedTuple

from sash.codegen.schedule import known
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import POINTER
from sash.jit.values import Index, as_value, clamp, divide_up, minimum, select
from sash.pooling.axes import SlidingWindows, Tap
from sash.pooling.frame import Frame, Place, Sink, Source


class SmallWindow(NamedTuple):
    """An axis of the fused strategy, whose window is compiled in."""

    axis: SlidingWindows
    kernel: int
    stride: int


class InputRow(NamedTuple):
    start: Pointer
    tap: Tap


class Band(NamedTuple):
    source: Source
    sink: Sink
    # A 2-D pool has one slice of input rows. With more axes, there is one for each tap of the axes before the rows.
    slices: list[list[InputRow]]
    places: list[Place]  # Each output row starts at one of these.
    repeats_a_row: Index  # The last band is moved back, and then the band before has written its first row.


@dataclass(frozen=True)
class Bands:
    frame: Frame  # It has two axes or more, and every window is small and holds a real cell.
    height: int  # A band has so many output rows.
    rows_a_task: Index  # This is a multiple of the height.
    zeros: Index  # This is the address of the row of zeros.
    ahead: int  # The kernel prefetches so many elements past what it reads.

    def window(self, number: int) -> SmallWindow:
        axis = self.frame.axes[number]
        assert isinstance(axis, SlidingWindows)
        return SmallWindow(axis, known(axis.kernel), known(axis.stride))

    def each(
        self, source: Source, sink: Sink, plane: Index, above: Sequence[Index], part: Index, segment: Index
    ) -> Iterator[Band]:
        """Loop over the bands of one task. `above` has its coordinates along the axes before the rows."""
        code, frame, down = source.code, self.frame, len(above)
        cells, outputs = source.cells + plane * frame.pitch(-1), frame.axes[down].outputs
        if self._shared_rows and frame.reducer.watches_nan:
            with code.when(part + segment <= 0):
                self._watch_first_rows(source, self._input_rows(code, cells, [*above, 0], [])[0])
        place, end = frame.place(plane, above), minimum((part + 1) * self.rows_a_task, outputs)
        with code.loop(part * self.rows_a_task, end, self.height) as fresh:
            first = fresh if self.height == 1 else minimum(fresh, outputs - self.height)
            places = [frame.advance(place, down, first + number) for number in range(self.height)]
            # A repeated row is summed in another order than before, and must not replace what was written. So it goes
            # to the place of the next row, which then covers it.
            places[0] = places[0]._replace(offset=select(first < fresh, places[-1].offset, places[0].offset))
            yield Band(source, sink, *self._input_rows(code, cells, [*above, first], places), first < fresh)

    @property
    def _shared_rows(self) -> int:
        """So many of the first rows under a band lie under the band before it too."""
        down = self.window(-2)
        return max(down.kernel - down.stride, 0) if down.axis.dilation == 1 else 0

    def _watch_first_rows(self, source: Source, slices: list[list[InputRow]]) -> None:
        """A band looks for NaN only in the rows that it does not share, so the plane's first rows need a pass."""
        code, frame, last = source.code, self.frame, len(self.frame.axes) - 1
        rows = [row.start for own in slices for row in own[: self._shared_rows]]
        has_gaps = frame.pitches.source is not None and frame.pitch(last) != frame.inner
        runs, length = (frame.axes[last].size, frame.inner) if has_gaps else (1, frame.axes[last].size * frame.inner)
        for run in code.each(0, runs):
            with code.loop(0, length, source.lanes) as start:
                offset = run * frame.pitch(last) + minimum(start, length - source.lanes)
                source.read_rows([(row + offset, Tap()) for row in rows])
                source.watch()

    def _input_rows(
        self, code: Builder, plane: Pointer, outputs: Sequence[Index], places: list[Place]
    ) -> tuple[list[list[InputRow]], list[Place]]:
        """Find the rows under a band, and give its places their factors of an average's divisor.

        Away from the edges that takes little arithmetic. So it is written twice, under a branch, and the code that
        reads the rows is written once.
        """
        windows = [self.window(number) for number in range(len(outputs))]
        lengths = [window.kernel for window in windows]
        lengths[-1] += windows[-1].stride * (self.height - 1)
        is_interior: Index = True
        for (axis, _, _), output, length in zip(windows, outputs, lengths, strict=True):
            if length > 1:
                start = axis.start(output)
                is_interior &= (start >= 0) & (start + (length - 1) * axis.dilation < axis.size)

        def find(interior: bool) -> list[Index]:
            """A branch can give only a flat list: the rows' addresses, then their keys, then the places' counts."""
            axes = [self._taps(number, output, lengths[number], interior) for number, output in enumerate(outputs)]
            addresses, keys = list[Index](), list[Index]()
            for parts in product(*axes):
                tap, is_real = reduce(Tap.then, (tap for tap, _ in parts)), reduce(and_, (real for _, real in parts))
                addresses.append(select(is_real, (plane + tap.offset).address, code.pointer(self.zeros).address))
                keys.append(tap.key)
            counts_all = interior and self.frame.reducer.count_type
            counts = [prod(window.kernel for window in windows) if counts_all else own.counted for own in places]
            return [*addresses, *keys, *counts]

        found, count, height = code.either(is_interior, find), prod(lengths), lengths[-1]
        addresses, keys, counts = found[:count], found[count : 2 * count], found[2 * count :]
        rows = []
        for number, (address, key) in enumerate(zip(addresses, keys, strict=True)):
            row = Pointer(as_value(code, address, POINTER), plane.element)
            rows.append(InputRow(row, Tap(key=key, seen=number % height < self._shared_rows)))
        slices = [rows[first : first + height] for first in range(0, count, height)]
        return slices, [place._replace(counted=own) for place, own in zip(places, counts, strict=True)]

    def _taps(self, number: int, output: Index, length: int, is_interior: bool) -> list[tuple[Tap, Index]]:
        """List so many taps of one axis, each with whether it is real. If it is not, the row of zeros is read."""
        axis, pitch, taps = self.window(number).axis, self.frame.pitch(number), list[Index](range(length))
        start, are_real = axis.start(output), list[Index]([True] * length)
        if not is_interior and length > 1 and self.frame.reducer.idempotent:
            lowest, highest = divide_up(-start, axis.dilation), (axis.size - 1 - start) // axis.dilation
            taps = [clamp(tap, lowest, highest) for tap in taps]
        elif not is_interior and length > 1:
            are_real = [(cell >= 0) & (cell < axis.size) for cell in (start + tap * axis.dilation for tap in taps)]
        own = [Tap(start * pitch + tap * (axis.dilation * pitch), tap * axis.key_step) for tap in taps]
        return list(zip(own, are_real, strict=True))

    def prefetch(self, band: Band, offsets: list[Index]) -> None:
        """Prefetch ahead of these offsets, in the rows that no earlier output has read."""
        slices = band.slices[-self.window(-3).stride :] if len(band.slices) > 1 else band.slices
        for rows, offset in product(slices, offsets if self.ahead else []):
            for row in rows[-self.window(-2).stride * self.height :]:
                (row.start + (offset + self.ahead)).prefetch()
