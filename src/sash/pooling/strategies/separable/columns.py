"""The windows of one tile along the last axis. What takes divisions to work out is kept in small tables."""

from sash.jit.builder import Builder, Chunk
from sash.jit.memory import Pointer
from sash.jit.types import I32, I64
from sash.jit.values import Index, as_value, clamp
from sash.pooling.axes import AdaptiveWindows, AxisWindows, SlidingWindows
from sash.pooling.frame import Place
from sash.pooling.reducers import Reducer

TABLE_BYTES = 16  # Each entry is a count, a start and a length.


class Columns:
    """Positions count from the first tap of the tile's first window, which is where its lines begin.

    The tables have `spread` entries for each output, so that a vector of a row can load its own.
    """

    def __init__(
        self,
        code: Builder,
        axis: AxisWindows,
        tile: Chunk,
        number: Index,
        spread: int,
        reducer: Reducer,
        tables: Pointer,
        capacity: Index,
    ) -> None:
        self.code, self.axis, self.number, self.spread = code, axis, number, spread
        self.count_type, self.key_type = reducer.count_type, reducer.key_type
        self.first, self.repeated = tile.start, tile.fresh - tile.start
        self.start, self.stop = axis.start(self.first), axis.stop(self.first + number - 1)
        self._counts = tables.of(self.count_type or I64)
        self._starts = (tables + 8 * capacity).of(I32)
        self._lengths = self._starts + capacity

    def fill_tables(self, lanes: int) -> None:
        code, axis = self.code, self.axis
        if isinstance(axis, AdaptiveWindows):
            with code.loop(0, self.number) as column:
                start, length = axis.start(self.first + column) - self.start, axis.count(self.first + column)
                for table, entry in (self._starts, start), (self._lengths, length), (self._counts, length):
                    (table + column).store(as_value(code, entry, table.element))
        elif self.count_type and axis.counted:
            edges = [clamp(edge - self.start, 0, self.stop - self.start) for edge in axis.counted]
            with code.loop(0, self.number * self.spread, lanes) as entry:
                starts = (code.iota(lanes) + entry) // self.spread * axis.stride
                low, high = (axis.taps_before(starts, starts.like(edge)) for edge in edges)
                (self._counts + entry).store(as_value(code, high - low, self.count_type.by(lanes)))

    def window(self, column: Index) -> tuple[Index, Index]:
        """Give the start of the column's window, and its number of taps."""
        if isinstance(self.axis, SlidingWindows):
            return column * self.axis.stride, self.axis.kernel
        return (self._starts + column).load().to(I64), (self._lengths + column).load().to(I64)

    def place(self, row: Place, column: Index) -> Place:
        return self._place(row, column, 0, self.window(column)[0])

    def places(self, row: Place, entry: Index, lanes: int) -> Place:
        """Give a place that has a count and an origin for each lane."""
        if isinstance(self.axis, AdaptiveWindows):
            return self._place(row, entry, lanes, (self._starts + entry).load(lanes))
        return self._place(row, entry, lanes, (self.code.iota(lanes) + entry) // self.spread * self.axis.stride)

    def _place(self, row: Place, entry: Index, lanes: int, start: Index) -> Place:
        counted, origin = row.counted, row.origin
        if self.count_type:
            own = self.axis.kernel if self.axis.uniform else (self._counts + entry).load(lanes)
            counted = as_value(self.code, counted, self.count_type) * own
        if self.key_type:
            step = self.axis.index_step
            origin = as_value(self.code, start, self.key_type) * step + (origin + self.start * step)
        return row._replace(counted=counted, origin=origin)
