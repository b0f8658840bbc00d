"""Where two operations first differ on one shape, from their geometry and policies. No array is computed."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, product
from math import isclose, prod
from typing import NamedTuple

from sash.errors import SashError
from sash.explaining import words
from sash.explaining.facts import counted
from sash.geometry.axes import AdaptiveAxis, Axis, Shape, Windows, inside
from sash.geometry.pads import AxisPad
from sash.geometry.policies import Extremum, Reduction, Total
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool
from sash.porting.compare_sides import Placement, Side
from sash.porting.input_pad import is_neutral

MOST_VISITED = 2**18  # windows of one axis
MOST_KINDS = 2**16  # of windows over all axes


@dataclass(frozen=True, slots=True)
class Difference:
    kind: str
    subject: str
    first: str
    second: str
    position: Shape | None = None  # of the first window that differs, in the first call's order of axes

    def lines(self) -> list[str]:
        return [self.subject, f"  first   {self.first}", f"  second  {self.second}"]


class _Stretch(NamedTuple):
    """One axis of one window."""

    cells: range
    counted: int
    first_tap: int  # which weight meets the first cell; 0 in pooling
    extras: tuple[object, ...] = ()  # This is what it takes from a pad before the call, where that affects the result.

    @property
    def reads(self) -> tuple[object, ...]:
        return self.cells, self.first_tap, self.extras


class _Along(NamedTuple):
    """One side, along one axis."""

    windows: Windows
    reduction: Reduction | None
    pad: AxisPad
    has_neutral_pad: bool


_Pair = tuple[int, _Stretch, _Stretch]


def differences(first: Side, second: Side, shape: Shape, placed: tuple[Placement, Placement]) -> Iterator[Difference]:
    """Of the results for finite values. Both sides are of one kind."""
    one, other = placed
    for axis, sizes in enumerate(zip(one.output_shape, other.output_shape, strict=True)):
        if sizes[0] != sizes[1]:
            yield Difference("output_size", f"the output's size on axis {axis}", str(sizes[0]), str(sizes[1]))
    if one.pads_of_features != other.pads_of_features:
        yield Difference("padding", "what comes before it", str(first.pad or "nothing"), str(second.pad or "nothing"))
    elif 0 not in one.output_shape:
        yield from _first_window(first, second, shape, placed)
    if (one.index_steps is None) != (other.index_steps is None):
        ours, theirs = ("are returned" if side.index_steps else "are not returned" for side in placed)
        yield Difference("indices", "indices", ours, theirs)
    elif one.index_steps != other.index_steps and 0 not in one.output_shape:
        yield Difference("indices", "an index's step along each axis", str(one.index_steps), str(other.index_steps))


def _first_window(first: Side, second: Side, shape: Shape, placed: tuple[Placement, Placement]) -> list[Difference]:
    axes = sorted({*placed[0].windows, *placed[1].windows})
    kinds = [axis_kinds(first, second, shape, placed, axis) for axis in axes]
    if prod(map(len, kinds)) > MOST_KINDS:
        raise SashError(f"windows over {len(axes)} axes have too many kinds of edge to compare. Pool fewer axes.")
    for window in product(*kinds) if axes else ():
        indices, ones, others = zip(*window, strict=True)
        if found := _contrast(reduction_of(first), ones, reduction_of(second), others):
            at = dict(zip(axes, indices, strict=True))
            position = tuple(at.get(axis, 0) for axis in range(len(shape)))
            place = "input" if isinstance(first.op, Convolve) and first.op.transposed else "output"
            kind, subject, ours, theirs = found
            return [Difference(kind, f"{subject} of the window for {place} {list(position)}", ours, theirs, position)]
    return []


def reduction_of(side: Side) -> Reduction | None:
    return side.op.reduction if isinstance(side.op, Pool) else None


def axis_kinds(
    first: Side, second: Side, shape: Shape, placed: tuple[Placement, Placement], axis: int
) -> tuple[_Pair, ...]:
    one, other = (side.windows.get(axis) or Axis(shape[axis], kernel=1) for side in placed)
    pads = [side.pads.get(axis, AxisPad()) for side in placed]
    neutral = [bool(side.pad and is_neutral(side.pad, side.op)) for side in (first, second)]
    return _kinds(
        _Along(one, reduction_of(first), pads[0], neutral[0]), _Along(other, reduction_of(second), pads[1], neutral[1])
    )


@functools.lru_cache(maxsize=2048)  # the axes of a square window meet the same sizes
def _kinds(one: _Along, other: _Along) -> tuple[_Pair, ...]:
    """The first window of each kind. Windows of one kind agree or differ alike, whatever the other axes hold."""
    found: dict[tuple[bool, ...], _Pair] = {}
    usual = None  # the ratio of the two counts in the first window with cells
    for visited, index in enumerate(_telling(one, other)):
        if visited > MOST_VISITED:
            raise SashError(f"over {MOST_VISITED} windows of one axis are cut or irregular. Compare a smaller case.")
        a, b = _stretch(one, index), _stretch(other, index)
        alike = a.reads == b.reads
        ratio = Fraction(a.counted, b.counted) if a.cells and alike else None
        usual = usual or ratio
        kind = (
            alike,
            not a.cells,
            not b.cells,
            len(a.cells) == 1,
            not a.extras,
            not b.extras,
            not a.counted,
            not b.counted,
            ratio in (None, usual),
        )
        found.setdefault(kind, (index, a, b))
        if not alike and a.cells and b.cells and AdaptiveAxis in (type(one.windows), type(other.windows)):
            break
    return tuple(found.values())


def _telling(first: _Along, second: _Along) -> Iterable[int]:
    """Indices of windows that show every kind, in ascending order."""
    one, other, padded = first.windows, second.windows, max(*first.pad[:2], *second.pad[:2])
    count = max(0, min(one.outputs, other.outputs))
    if isinstance(one, AdaptiveAxis) or isinstance(other, AdaptiveAxis):
        if one == other and count and not padded:  # they can differ only in whether they hold one cell or more
            return sorted({0, min(count - 1, count // one.size)})
        return range(count)
    # Between the edges no window is cut, so where two in a row are alike, all are.
    head = 3 + max((max(0, axis.left) + padded) // axis.stride for axis in (one, other))
    tail = min(_last_uncut(one, padded), _last_uncut(other, padded))
    return chain(range(min(head, count)), range(max(head, tail), count))


def _last_uncut(axis: Axis, padded: int) -> int:
    """Negative padding cuts what an average counts, too."""
    return (axis.size - padded + min(0, axis.left, axis.right) + axis.left - axis.span) // axis.stride


def _stretch(along: _Along, index: int) -> _Stretch:
    axis, reduction, (left, right, _), _ = along
    taps, size = axis.window(index), axis.size - left - right
    taps = range(taps.start - left, taps.stop - left, taps.step)
    cells = inside(taps, 0, size)
    count = counted(reduction, axis, index) if isinstance(reduction, Total) else 1
    first_tap = taps.index(cells[0]) if reduction is None and cells else 0
    return _Stretch(cells, count, first_tap, _taken_from_pad(along, taps, size))


def _taken_from_pad(along: _Along, taps: range, size: int) -> tuple[object, ...]:
    """In words that are equal where the effect is."""
    left, right, border = along.pad
    on_pad = [own for own in (inside(taps, -left, 0), inside(taps, size, size + right)) if own]
    if border is None or not on_pad or along.has_neutral_pad:
        return ()
    is_extremum, numbers = isinstance(along.reduction, Extremum), [taps.index(own[0]) for own in on_pad]
    where = ("from taps", numbers) if along.reduction is None else ()
    if not border.repeats_cells:
        return (border.contents,) if is_extremum else (border.contents, "times", sum(map(len, on_pad)), *where)
    cells = border.sources(chain(*on_pad), size)
    if is_extremum:  # A copy of a cell that the window has anyway cannot change it.
        cells = [cell for cell in set(cells) if cell not in taps]
    return ("cells", cells if where else sorted(cells), *where) if cells else ()


def _contrast(
    ours: Reduction | None, ones: tuple[_Stretch, ...], theirs: Reduction | None, others: tuple[_Stretch, ...]
) -> tuple[str, str, str, str] | None:
    sizes = [prod(len(stretch.cells) for stretch in window) for window in (ones, others)]
    if any(sizes):
        if [stretch.cells for stretch in ones] != [stretch.cells for stretch in others]:
            return "cells", "the cells", _cells(ones), _cells(others)
        taps = [[stretch.first_tap for stretch in window] for window in (ones, others)]
        if taps[0] != taps[1]:
            return "cells", "the tap on the first cell", str(taps[0]), str(taps[1])
    extras = [[stretch.extras for stretch in window] for window in (ones, others)]
    if extras[0] != extras[1]:
        return "padding", "what is taken from the padding", _extras(ones), _extras(others)
    sizes = [size + 2 * any(extras[0]) for size in sizes]  # Such a window is never empty, nor a single cell.
    if ours is None or theirs is None:
        return None
    counts = [prod(stretch.counted for stretch in window) for window in (ones, others)]
    if not any(sizes):
        values = words.empty_value(ours, counts[0]), words.empty_value(theirs, counts[1])
        return ("empty_window", "the value, with no real cell,", *values) if values[0] != values[1] else None
    (function, divisor), (their_function, their_divisor) = (
        _formula(reduction, count, is_single=sizes[0] == 1)
        for reduction, count in zip((ours, theirs), counts, strict=True)
    )
    if function != their_function:
        return "reduction", "the function", words.function(ours), words.function(theirs)
    if not isclose(divisor, their_divisor, rel_tol=1e-12):  # one may be a count times a rounded reciprocal
        return "divisor", "the divisor", f"{divisor:.12g}", f"{their_divisor:.12g}"
    return None


def _formula(reduction: Reduction, count: int, *, is_single: bool) -> tuple[tuple[object, ...], float]:
    """What is computed, in a form that is equal for equal functions, and the divisor."""
    if isinstance(reduction, Extremum):
        return (("cell", reduction.absolute) if is_single else (reduction.largest, reduction.absolute)), 1
    divisor, power = reduction.divisor * count, reduction.power
    absolute = reduction.absolute or power % 2 == 0
    keeps_sign = not absolute and (power == 1 or reduction.signed_root)  # else a negative root is NaN
    if is_single and (power == 1 or isclose(divisor, 1)):
        return ("cell", absolute) if absolute or keeps_sign else ("cell, or NaN if negative",), divisor
    return ("sum", power, absolute, keeps_sign), divisor


def _cells(window: tuple[_Stretch, ...]) -> str:
    if not all(stretch.cells for stretch in window):
        return "none"
    return " by ".join(_span(stretch.cells) for stretch in window)


def _extras(window: tuple[_Stretch, ...]) -> str:
    taken = dict.fromkeys(" ".join(map(str, stretch.extras)) for stretch in window if stretch.extras)
    return ", and ".join(taken) or "nothing"


def _span(cells: range) -> str:
    return f"{cells[0]}..{cells[-1]}{f' in steps of {cells.step}' * (cells.step > 1)}" if cells[1:] else str(cells[0])
