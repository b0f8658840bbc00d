"""The first pass of the separable strategy: reduce every axis but the last, from the input into lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sash.jit.values import Index, select
from sash.pooling.axes import AxisWindows, SlidingWindows, Taps
from sash.pooling.frame import Source
from sash.pooling.line_buffers import LineBuffer
from sash.pooling.windows import RunningStates, WindowTaps, window_cases


class InputBand(NamedTuple):
    """What one task reduces: some output rows, across part of the input's width."""

    source: Source
    above: Sequence[Taps]  # These are the windows of the axes before the rows' own.
    axis: AxisWindows
    pitch: Index  # This leads from one row of the input to the next.
    first: Index
    rows: Index
    base: Index  # The part starts here in an input row,
    length: Index  # and has so many elements in a line.
    depth: int  # A cell has so many channels in a line,
    inner: Index | None  # and so many in the input, if that has more.
    lines: LineBuffer
    line_pitch: Index

    def blocks(self, vectors: int, tail: int = 1) -> Iterator[tuple[list[Index], list[Index]]]:
        """Loop across the part. Gives the offsets of a few vectors in the input and in a line."""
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

    def emit(self, band: InputBand) -> None:
        with band.source.code.loop(0, band.rows) as row:
            line = band.lines + row * band.line_pitch
            taps = [*band.above, band.axis.taps(band.first + row, band.pitch)]
            for window in window_cases(band.source, taps, self.most_unrolled):
                few = len(window.listed) > 4
                for offsets, places in band.blocks(1 if few else self.vectors, tail=2 if window.looped else 1):
                    states = window.reduce(offsets)
                    for place, state in zip(places, states, strict=True):
                        (line + place).store(state)


@dataclass(frozen=True)
class Scans:
    """The method of van Herk, and of Gil and Werman: three operations an output, however tall the window.

    All the windows of a band hold the row where the last one starts. Each is therefore a suffix of the rows before
    that one, combined with a prefix of the rest, and both are running results. Nothing is ever subtracted, so a NaN
    or a huge value stays inside its own windows.
    """

    vectors: int

    def emit(self, band: InputBand) -> None:
        source, axis = band.source, band.axis
        assert isinstance(axis, SlidingWindows)
        code, reducer, last = source.code, source.reducer, band.rows - 1
        pivot = axis.start(band.first + last)

        def scan(running: RunningStates, offsets: list[Index], start: Index, stop: Index) -> None:
            window = WindowTaps(source, [*band.above, axis.between(start, stop, band.pitch)])
            window.reduce_into(running, offsets)

        for offsets, places in band.blocks(self.vectors, tail=min(self.vectors, 2)):
            nothing = [reducer.empty(code, source.lanes)] * len(offsets)
            suffixes, prefixes = RunningStates(code, reducer, nothing), RunningStates(code, reducer, nothing)
            with code.loop(0, band.rows) as step:
                for place, state in zip(places, suffixes.get(), strict=True):
                    (band.lines + (last - step) * band.line_pitch + place).store(state)
                stop = axis.start(band.first + last - step)
                scan(suffixes, offsets, select(step < last, stop - axis.stride, stop), stop)
            with code.loop(0, band.rows) as row:
                stop = axis.stop(band.first + row)
                scan(prefixes, offsets, select(row > 0, stop - axis.stride, pivot), stop)
                lines = [band.lines + row * band.line_pitch + place for place in places]
                # All before any store: the last two may overlap.
                stored = [line.load_to_replace(source.lanes) for line in lines]
                for line, state in zip(lines, map(reducer.combine, stored, prefixes.get()), strict=True):
                    line.store(reducer.shifted(state, -axis.start(band.first + row) * axis.key_step))
