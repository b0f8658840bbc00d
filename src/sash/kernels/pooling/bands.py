"""The rows that the fused strategy reads for one or two rows of its output."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from operator import and_
from typing import NamedTuple

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import POINTER
from sash.jit.values import Index, as_value, clamp, divide_up, minimum, select
from sash.kernels.pooling.axes import Slide, Tap
from sash.kernels.pooling.frame import Frame, Place, Sink, Source
from sash.kernels.schedule import table_start

Layer = list[tuple[Pointer, Tap]]  # where each row starts, and its key


class Band(NamedTuple):
    """The output rows that are computed together."""

    source: Source
    sink: Sink
    layers: list[Layer]  # the rows under them, for each tap of the axes above
    places: list[Place]
    repeats: Index  # whether the band before has written the first of them


@dataclass(frozen=True)
class Bands:
    frame: Frame  # with two axes or more, all of small windows that hold a real cell
    height: int  # 1, or 2 that share the rows under both
    rows: Index  # of a task; a multiple of the height
    zeros: Index  # a table that stands in for the rows of padding under a sum
    ahead: int  # prefetch so many elements past what is read

    def slide(self, number: int) -> tuple[Slide, int, int]:
        """The axis, its kernel and its stride."""
        axis = self.frame.axes[number]
        assert isinstance(axis, Slide) and isinstance(axis.kernel, int) and isinstance(axis.stride, int)
        return axis, axis.kernel, axis.stride

    def each(
        self, source: Source, sink: Sink, plane: Index, above: Sequence[Index], part: Index, segment: Index
    ) -> Iterator[Band]:
        """Loop over the bands of a task."""
        code, frame, down = source.code, self.frame, len(above)
        cells, place, outputs = (
            source.cells + plane * frame.pitch(-1),
            frame.place(plane, above),
            frame.axes[down].outputs,
        )
        if self._shared_rows and frame.reducer.watches_nan:
            with code.when(part + segment <= 0):
                self._watch_first_rows(source, self._rows(code, cells, [*above, 0], [])[0])
        with code.loop(part * self.rows, minimum((part + 1) * self.rows, outputs), self.height) as fresh:
            first = fresh if self.height == 1 else minimum(fresh, outputs - self.height)
            places = [frame.advance(place, down, first + number) for number in range(self.height)]
            # A repeated row is summed in another order than before. It goes where the next row will cover it.
            places[0] = places[0]._replace(offset=select(first < fresh, places[-1].offset, places[0].offset))
            yield Band(source, sink, *self._rows(code, cells, [*above, first], places), first < fresh)

    @property
    def _shared_rows(self) -> int:
        """The first rows under a band, which lie under the band before it too."""
        down, kernel, stride = self.slide(-2)
        return max(kernel - stride, 0) if down.dilation == 1 else 0

    def _watch_first_rows(self, source: Source, layers: list[Layer]) -> None:
        """Each band looks for NaN in its new rows alone, and so the first needs this."""
        rows = [row for layer in layers for row, _ in layer[: self._shared_rows]]
        with source.code.loop(0, width := self.frame.pitch(len(self.frame.axes) - 2), source.lanes) as start:
            source.read_rows([(row + minimum(start, width - source.lanes), Tap()) for row in rows])
            source.watch()

    def _rows(
        self, code: Builder, plane: Pointer, outputs: Sequence[Index], places: list[Place]
    ) -> tuple[list[Layer], list[Place]]:
        """Clear of the edges, the rows and the divisors take little arithmetic. Only that is written twice."""
        slides = [self.slide(number) for number in range(len(outputs))]
        counts = [kernel for _, kernel, _ in slides]
        whole, counts[-1] = prod(counts), counts[-1] + slides[-1][2] * (self.height - 1)
        clear: Index = True
        for (axis, *_), output, count in zip(slides, outputs, counts, strict=True):
            if count > 1:
                clear &= (axis.start(output) >= 0) & (axis.start(output) + (count - 1) * axis.dilation < axis.size)

        def find(is_clear: bool) -> list[Index]:
            axes = [self._taps(number, output, counts[number], is_clear) for number, output in enumerate(outputs)]
            found: list[Index] = []
            for parts in product(*axes):
                tap, real = reduce(Tap.then, (tap for tap, _ in parts)), reduce(and_, (real for _, real in parts))
                found += [select(real, (plane + tap.offset).address, table_start(code, self.zeros).address), tap.key]
            return found + [whole if is_clear and self.frame.reducer.count_type else own.counted for own in places]

        found = iter(code.either(clear, find))

        def row(number: int) -> tuple[Pointer, Tap]:
            cells = Pointer(as_value(code, next(found), POINTER), plane.element)
            return cells, Tap(key=next(found), seen=number < self._shared_rows)

        layers = [[*map(row, range(counts[-1]))] for _ in range(prod(counts[:-1]))]
        return layers, [place._replace(counted=next(found)) for place in places]

    def _taps(self, number: int, output: Index, count: int, is_clear: bool) -> list[tuple[Tap, Index]]:
        """Each with whether to read it. None is left out: padding is the nearest real row, or for a sum zeros."""
        axis, pitch, taps = self.slide(number)[0], self.frame.pitch(number), list[Index](range(count))
        start, real = axis.start(output), list[Index]([True] * count)
        if not is_clear and count > 1 and self.frame.reducer.idempotent:
            lowest, highest = divide_up(-start, axis.dilation), (axis.size - 1 - start) // axis.dilation
            taps = [clamp(tap, lowest, highest) for tap in taps]
        elif not is_clear and count > 1:
            real = [(at >= 0) & (at < axis.size) for at in (start + tap * axis.dilation for tap in taps)]
        own = [Tap(start * pitch + tap * (axis.dilation * pitch), tap * axis.key_step) for tap in taps]
        return list(zip(own, real, strict=True))

    def prefetch(self, band: Band, offsets: list[Index]) -> None:
        """In the rows that no earlier output has read."""
        layers = band.layers[-self.slide(-3)[2] :] if len(band.layers) > 1 else band.layers
        for layer, offset in product(layers, offsets if self.ahead else []):
            for row, _ in layer[-self.slide(-2)[2] * self.height :]:
                (row + (offset + self.ahead)).prefetch()
