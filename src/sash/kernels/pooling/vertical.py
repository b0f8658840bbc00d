"""The first pass of the separable strategy: reduce every axis but the last, from the input into strips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.jit.values import Index, select
from sash.kernels.pooling.axes import Slide, Slider, Taps
from sash.kernels.pooling.frame import Source
from sash.kernels.pooling.strips import Strips
from sash.kernels.pooling.windows import Accumulators, Window, window_cases


class Band(NamedTuple):
    """What one task reduces: some output rows, across part of the input's width."""

    source: Source
    above: Sequence[Taps]  # the windows of the axes before the rows' own
    axis: Slider
    pitch: Index  # of the input's rows
    first: Index
    rows: Index
    base: Index  # where the part starts in an input row
    length: Index  # its elements in a strip
    depth: int  # channels of a cell in a strip
    inner: Index | None  # and in the input, where that has more
    strips: Strips
    strip_pitch: Index

    def blocks(self, vectors: int, tail: int = 1) -> Iterator[tuple[list[Index], list[Index]]]:
        """Loop across the part. Gives the offsets of a few vectors in the input and in a strip."""
        code, lanes = self.source.code, self.source.lanes
        if self.inner is None:
            for chunks in code.sweep(self.length, lanes, vectors, tail):
                yield [self.base + chunk.start for chunk in chunks], [chunk.start for chunk in chunks]
            return
        with code.loop(0, self.length // self.depth) as cell:
            channels = range(0, self.depth, lanes)
            yield [self.base + cell * self.inner + at for at in channels], [cell * self.depth + at for at in channels]


@dataclass(frozen=True)
class EachRow:
    """Every output row reads all of its taps."""

    vectors: int
    most_unrolled: int

    def emit(self, band: Band) -> None:
        with band.source.code.loop(0, band.rows) as row:
            strip = band.strips + row * band.strip_pitch
            taps = [*band.above, band.axis.taps(band.first + row, band.pitch)]
            for window in window_cases(band.source, taps, self.most_unrolled):
                few = len(window.listed) > 4
                for offsets, places in band.blocks(1 if few else self.vectors, tail=2 if window.looped else 1):
                    states = window.reduce(offsets)
                    for place, state in zip(places, states, strict=True):
                        (strip + place).store(state)


@dataclass(frozen=True)
class Scans:
    """The method of van Herk, and of Gil and Werman: three operations an output, however tall the window.

    All the windows of a band hold the row where the last one starts. Each is therefore a suffix of the rows before
    that one, combined with a prefix of the rest, and both are running results. Nothing is ever subtracted, so a NaN
    or a huge value stays inside its own windows.
    """

    vectors: int

    def emit(self, band: Band) -> None:
        source, axis = band.source, band.axis
        assert isinstance(axis, Slide)
        code, reducer, last = source.code, source.reducer, band.rows - 1
        pivot = axis.start(band.first + last)

        def scan(running: Accumulators, offsets: list[Index], start: Index, stop: Index) -> None:
            window = Window(source, [*band.above, axis.between(start, stop, band.pitch)])
            window.reduce_into(running, offsets)

        for offsets, places in band.blocks(self.vectors, tail=min(self.vectors, 2)):
            nothing = [reducer.empty(code, source.lanes)] * len(offsets)
            suffixes, prefixes = Accumulators(code, reducer, nothing), Accumulators(code, reducer, nothing)
            with code.loop(0, band.rows) as step:
                for place, state in zip(places, suffixes.get(), strict=True):
                    (band.strips + (last - step) * band.strip_pitch + place).store(state)
                stop = axis.start(band.first + last - step)
                scan(suffixes, offsets, select(step < last, stop - axis.stride, stop), stop)
            with code.loop(0, band.rows) as row:
                stop = axis.stop(band.first + row)
                scan(prefixes, offsets, select(row > 0, stop - axis.stride, pivot), stop)
                strips = [band.strips + row * band.strip_pitch + place for place in places]
                # All before any store: the last two may overlap.
                stored = [strip.load_to_replace(source.lanes) for strip in strips]
                for strip, state in zip(strips, map(reducer.combine, stored, prefixes.get()), strict=True):
                    strip.store(reducer.shifted(state, -axis.start(band.first + row) * axis.key_step))
