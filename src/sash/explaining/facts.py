"""What there is to say about each axis of a problem."""

from dataclasses import dataclass, replace

from sash.geometry.axes import AdaptiveAxis, Axis, Windows, inside
from sash.geometry.pads import AxisPad
from sash.geometry.policies import Total

_ALL_LISTED = 8  # up to so many windows, none is left out
_AT_EACH_END = 3


@dataclass(frozen=True, slots=True)
class WindowFacts:
    index: int
    first: int  # the positions of its first and last taps; the axis's first cell is at 0
    last: int
    cells: int  # taps on real cells
    divisor: int | None  # this axis's factor, if taps are counted


@dataclass(frozen=True, slots=True)
class Divisors:
    first: float
    middle: float
    last: float


@dataclass(frozen=True, slots=True)
class AxisFacts:
    """Irregular adaptive windows have no kernel or stride, and nor has an unpooling."""

    axis: int
    size: int
    output_size: int
    kernel: int | None = None
    stride: int | None = None
    dilation: int = 1
    padding_left: int = 0  # transposed: cropped from the output
    padding_right: int = 0
    overhang: int = 0
    dropped_window: WindowFacts | None = None
    unread_cells: int = 0  # after the last window
    divisors: Divisors | None = None
    windows: tuple[WindowFacts, ...] = ()  # those at the two ends


def counted(total: Total, axis: Windows, index: int) -> int:
    """One axis's factor of a window's divisor."""
    return 1 if total.counted is None else len(inside(axis.window(index), *total.counted_range(axis)))


def sliding(number: int, axis: Windows, total: Total | None = None, *, ceil_mode: bool = False) -> AxisFacts:
    count, total = axis.outputs, total if total and total.counted else None
    ends = range(count) if count <= _ALL_LISTED else (*range(_AT_EACH_END), *range(count - _AT_EACH_END, count))
    facts = AxisFacts(number, axis.size, count, windows=tuple(_window(axis, index, total) for index in ends))
    if total and count:
        facts = replace(facts, divisors=Divisors(*(counted(total, axis, at) for at in (0, count // 2, count - 1))))
    if isinstance(axis, AdaptiveAxis):
        return facts
    following = _window(axis, count, None)
    # One that would start after the input is worth a word only to someone who asked to round up.
    is_dropped = axis.end < axis.size + axis.right and (following.first < axis.size or ceil_mode)
    return replace(
        facts,
        kernel=axis.kernel,
        stride=axis.stride,
        dilation=axis.dilation,
        padding_left=axis.left,
        padding_right=axis.right,
        overhang=axis.overhang,
        dropped_window=following if is_dropped else None,
        unread_cells=axis.size - min(axis.size, max(0, axis.end if count else 0)),
    )


def spreading(number: int, axis: Axis) -> AxisFacts:
    """A transposed convolution has a window for each input cell, over its output."""
    return replace(sliding(number, axis), size=axis.outputs, output_size=axis.size, dropped_window=None)


def over_real_cells(facts: AxisFacts, pad: AxisPad) -> AxisFacts:
    size = facts.size - pad.left - pad.right

    def moved(window: WindowFacts) -> WindowFacts:
        first, last = window.first - pad.left, window.last - pad.left
        return replace(
            window, first=first, last=last, cells=len(inside(range(first, last + 1, facts.dilation), 0, size))
        )

    return replace(
        facts,
        size=size,
        padding_left=facts.padding_left + pad.left,
        padding_right=facts.padding_right + pad.right,
        dropped_window=facts.dropped_window and moved(facts.dropped_window),
        unread_cells=min(max(facts.unread_cells - pad.right, 0), size),
        windows=tuple(map(moved, facts.windows)),
    )


def _window(axis: Windows, index: int, total: Total | None) -> WindowFacts:
    taps = axis.window(index)
    divisor = counted(total, axis, index) if total else None
    return WindowFacts(index, taps[0], taps[-1], len(inside(taps, 0, axis.size)), divisor)
