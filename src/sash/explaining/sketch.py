"""What a drawing of an axis holds, whatever it is drawn with. Long stretches are left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

from sash.explaining import words
from sash.explaining.facts import AxisFacts, WindowFacts

MOST_COLUMNS = 30


class Mark(Enum):
    NOTHING = auto()
    CELL = auto()
    PADDING = auto()
    OVERHANG = auto()
    TAP = auto()
    IDLE_TAP = auto()  # on no real cell
    DROPPED_TAP = auto()
    BETWEEN_TAPS = auto()
    ELIDED = auto()


@dataclass(frozen=True, slots=True)
class SketchLine:
    label: str
    marks: tuple[Mark, ...] = ()  # none: it stands for the windows left out
    note: str = ""


@dataclass(frozen=True, slots=True)
class Sketch:
    heading: str
    remarks: tuple[str, ...]
    rows: tuple[SketchLine, ...]  # the cells, then the windows


def sketches(axes: Sequence[AxisFacts], transposed: bool) -> Iterator[Sketch]:
    """Axes that are alike share one."""
    alike: dict[AxisFacts, list[int]] = {}
    for axis in axes:
        alike.setdefault(replace(axis, axis=0), []).append(axis.axis)
    for axis, numbers in alike.items():
        heading = f"{words.axes(numbers)}: {axis.size} -> {axis.output_size}"
        yield Sketch(heading, tuple(_remarks(axis, transposed)), tuple(_rows(axis, transposed)))


def legend(transposed: bool) -> dict[Mark, str]:
    padding = "cropped" if transposed else "padding"
    return {
        Mark.CELL: "cell",
        Mark.PADDING: padding,
        Mark.OVERHANG: "overhang",
        Mark.TAP: "tap",
        Mark.IDLE_TAP: "tap on no cell",
        Mark.DROPPED_TAP: "dropped",
        Mark.ELIDED: "left out",
    }


def _remarks(axis: AxisFacts, transposed: bool) -> Iterator[str]:
    if axis.kernel is None:
        if axis.windows:
            yield "adaptive windows, which no single kernel and stride give; no padding"
        return
    unread = "cell" if axis.unread_cells == 1 else f"{axis.unread_cells} cells"
    window = f"kernel {axis.kernel}, stride {axis.stride}, dilation {axis.dilation}"
    if transposed:
        yield f"{window}, cropped {axis.padding_left} left and {max(0, axis.padding_right)} right"
        if axis.unread_cells:
            yield f"no tap reaches the last {unread}"
        return
    yield f"{window}, padding {axis.padding_left} left and {axis.padding_right} right, overhang {axis.overhang}"
    if dropped := axis.dropped_window:
        reason = "it would start after the input" if dropped.first >= axis.size else "it would be partial"
        yield f"a last window is dropped: {reason}"
    if axis.unread_cells:
        yield f"no window reads the last {unread}"


def _rows(axis: AxisFacts, transposed: bool) -> Iterator[SketchLine]:
    size, count = (axis.output_size, axis.size) if transposed else (axis.size, axis.output_size)
    if not axis.windows:
        return
    windows, columns = _fitted(axis, size)
    cells = tuple(_cell(axis, size, column) for column in columns)
    yield SketchLine("output" if transposed else "input", cells, f"0..{size - 1}")
    following = 0
    for window in windows:
        if window.index > following:
            yield SketchLine("...")
        following = window.index + 1
        note = f"{window.first}..{window.last}" + ("" if window.divisor is None else f", counts {window.divisor}")
        is_dropped = window.index == count
        marks = tuple(_tap(window, axis.dilation, size, column, is_dropped) for column in columns)
        yield SketchLine("dropped" if is_dropped else str(window.index), marks, note)


def _fitted(axis: AxisFacts, size: int) -> tuple[list[WindowFacts], list[range]]:
    """As many windows as fit, and the positions that each column stands for: one, or a stretch left out."""
    for kept in range(len(axis.windows), 0, -1):
        windows = list(dict.fromkeys([*axis.windows[:kept], *axis.windows[-kept:]]))
        windows += [axis.dropped_window] if axis.dropped_window else []
        padded = size + axis.padding_right
        spans = [(-axis.padding_left, padded + axis.overhang - 1), (0, size - 1)]
        spans += [(window.first, window.last) for window in windows] + [(padded - 1, padded)] * (axis.overhang > 0)
        ends = {end for span in spans for end in span}
        # A stretch that is left out must not swallow the few taps of a dilated window.
        is_sparse = axis.dilation > 1 and (axis.kernel or 0) <= MOST_COLUMNS // 2
        taps = {tap for own in windows for tap in range(own.first, own.last, axis.dilation)} if is_sparse else set()
        landmarks = sorted(ends | taps)
        for longest in (MOST_COLUMNS, 8, 4, 2):
            columns = [range(landmarks[0], landmarks[0] + 1)]
            for before, after in pairwise(landmarks):
                if after - before > longest:
                    columns.append(range(before + 1, after))
                    before = after - 1
                columns += [range(position, position + 1) for position in range(before + 1, after + 1)]
            if len(columns) <= MOST_COLUMNS:
                return windows, columns
    return windows, columns


def _cell(axis: AxisFacts, size: int, column: range) -> Mark:
    if len(column) > 1:
        return Mark.ELIDED
    if 0 <= column.start < size:
        return Mark.CELL
    if column.start < size + axis.padding_right:
        return Mark.PADDING
    return Mark.OVERHANG if column.start < size + axis.padding_right + axis.overhang else Mark.NOTHING


def _tap(window: WindowFacts, dilation: int, size: int, column: range, is_dropped: bool) -> Mark:
    if not window.first <= column.start <= window.last:
        return Mark.NOTHING
    if len(column) > 1:
        return Mark.ELIDED
    if (column.start - window.first) % dilation:
        return Mark.BETWEEN_TAPS
    return Mark.DROPPED_TAP if is_dropped else Mark.TAP if 0 <= column.start < size else Mark.IDLE_TAP
