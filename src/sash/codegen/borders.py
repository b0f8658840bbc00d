"""Finding the real cell that a position in a border repeats."""

from sash.geometry.borders import Border, Mode
from sash.jit.builder import Builder
from sash.jit.types import U64
from sash.jit.values import Index, Value, as_value, clamp, maximum, select


def is_inside(code: Builder, position: Index, size: Index) -> Value:
    return as_value(code, position, U64) < size


def repeated_cell(code: Builder, border: Border, position: Index, size: Index) -> Index:
    """Any position will do, however far outside the axis. A real cell gives itself."""
    if border.mode == "edge":
        return clamp(position, 0, size - 1)
    cell = code.variable(position)
    with code.when(~is_inside(code, position, size)):
        start = cell.get()
        if border.mode == "wrap":
            cell.set(select(start < 0, size - 1 - _within(code, -1 - start, size), _within(code, start - size, size)))
        else:
            # Both mirrors are symmetric about the start of the axis. Only "symmetric" repeats the cell at the edge.
            twice = int(border.mode == "symmetric")
            period = maximum(2 * (size - 1 + twice), 1)
            phase = _within(code, select(start < 0, -start - twice, start), period)
            cell.set(select(phase < size, phase, period - twice - phase))
    return cell.get()


def repeated_once(mode: Mode, position: Index, edge: Index, inward: int, size: Index) -> Index:
    """The cell that a position repeats, found with no branch. The axis must fill the border in one turn.

    `edge` is the real cell nearest to the position, and a step of `inward` leads from there into the axis.
    """
    if mode == "wrap":
        return position + inward * size
    return edge if mode == "edge" else 2 * edge - position - inward * (mode == "symmetric")


def _within(code: Builder, position: Value, period: Index) -> Value:
    """The remainder of a position from 0 on. Most borders are narrower than the axis, and so cost no division."""
    rest = code.variable(position)
    with code.when(position >= period):
        rest.set(position % period)
    return rest.get()
