"""Where the cells of a tile's line come from: the real ones in its middle, and the padding or border at its ends."""

from collections.abc import Iterator
from typing import NamedTuple

from sash.codegen.borders import repeated_once
from sash.jit.builder import Builder
from sash.jit.values import Index, clamp, maximum, minimum, select
from sash.pooling.frame import RowBorder, Source
from sash.pooling.line_buffers import LineBuffer


class RowPart(NamedTuple):
    """Consecutive elements that the vertical pass reduces. There is at least a vector of them."""

    start: Index  # They start here in a row,
    place: Index  # and here in a line.
    length: Index


class Line:
    """The positions [start, stop) of a row of `size` cells. Elements are counted as if each cell had `depth`."""

    def __init__(
        self, start: Index, stop: Index, size: Index, depth: int, lanes: int, border: RowBorder | None
    ) -> None:
        self._start, self._stop, self._size, self._depth, self._lanes = start, stop, size, depth, lanes
        self._border = border
        self.left, self._right, self._width = start * depth, stop * depth, size * depth
        first = clamp(self.left, 0, self._width - lanes)
        self.real = RowPart(first, first - self.left, maximum(minimum(self._right, self._width) - first, lanes))

    def fill_padding(self, line: LineBuffer, source: Source) -> None:
        """Empty padding and a constant border are the same under every row, so one filling serves a whole tile."""
        if self._border and self._border.mode != "constant":
            return
        state = source.constant_column(self._border, line.lanes) if self._border else None
        length = self._right - self.left
        line.fill(0, minimum(-self.left, length), state)
        line.fill(maximum(self._width - self.left, 0), length, state)

    def each_part(self, code: Builder) -> Iterator[RowPart]:
        """Loop over what must be read from the input. A wrapped border lies at the row's other end."""
        left, right, width = self.left, self._right, self._width
        if not (self._border and self._border.mode == "wrap"):
            with code.when((left < width) & (right > 0)):
                yield self.real
            return
        length = maximum(-left, self._lanes)
        before, after = (
            RowPart(width - length, -left - length, length),
            RowPart(0, width - left, maximum(right - width, self._lanes)),
        )
        with code.loop(0, 3) as turn:
            is_real, is_before = turn.equals(0), turn.equals(1)
            with code.when(is_real | (select(is_before, -left, right - width) > 0)):
                fields = zip(self.real, before, after, strict=True)
                yield RowPart(*(select(is_real, real, select(is_before, *others)) for real, *others in fields))

    def copy_border(self, lines: LineBuffer, count: Index, pitch: Index) -> None:
        """Any other border repeats cells that each line has by now."""
        if not self._border or self._border.mode in ("constant", "wrap"):
            return
        code, depth, lanes = lines.code, self._depth, min(self._depth, lines.lanes)
        with code.loop(0, count) as number:
            row = lines + (number * pitch - self.left)
            for begin, end, edge, inward in (self._start, 0, 0, 1), (self._size, self._stop, self._size - 1, -1):
                with code.loop(begin, end) as position:
                    cell = repeated_once(self._border.mode, position, edge, inward, self._size)
                    for ((channel, _),) in code.sweep(depth, lanes):
                        (row + (position * depth + channel)).store((row + (cell * depth + channel)).load(lanes))
