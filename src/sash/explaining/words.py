"""Policies in words."""

from collections.abc import Sequence

import numpy as np

from sash.geometry.policies import Extremum, Numbering, Reduction, Total
from sash.problems import starting_value

_COUNTED = {
    "real": "the real cells",
    "padded": "the cells and the padding, but no overhang",
    "mirrored": "the cells and, on each side, as much padding as the left has",
    "all": "every tap, the overhang too",
}
_SCOPES = {"plane": "the pooled axes", "sample": "one sample, channels included", "tensor": "the whole tensor"}


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listing(items: Sequence[object], joint: str = "and") -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} {joint} {last}" if others else last


def axes(numbers: Sequence[int]) -> str:
    return f"{'axis' if len(numbers) == 1 else 'axes'} {listing(numbers)}"


def function(reduction: Reduction) -> str:
    if isinstance(reduction, Extremum):
        return f"the {'largest' if reduction.largest else 'smallest'} {'magnitude' if reduction.absolute else 'cell'}"
    term = "|x|" if reduction.absolute else "x"
    if reduction.power != 1:
        root = "signed root" if reduction.signed_root else "root"
        return f"the {root} of the {'mean' if reduction.counted else 'sum'} of {term}^{reduction.power:g}"
    return f"the {'mean' if reduction.counted else 'sum'}{' of |x|' * reduction.absolute}"


def divisor(total: Total, *, has_border: bool) -> str:
    if total.counted is None:
        return f"{total.divisor:g} for every window"
    counted = "the cells and their border" if has_border else _COUNTED[total.counted]
    return f"counts {counted}" + (f", times {total.divisor:g}" if total.divisor != 1 else "")


def nan(reduction: Reduction) -> str:
    if reduction.skip_nan:
        return "is skipped"
    return (
        "never wins, nor does -inf" if isinstance(reduction, Extremum) and reduction.floor else "spreads to its windows"
    )


def indices(numbering: Numbering) -> str:
    order = "column" if numbering.column_major else "row"
    return f"{numbering.dtype}, {order}-major within {_SCOPES[numbering.scope]}"


def empty_value(reduction: Reduction, count: int) -> str:
    """What a float32 window with no real cell gives, if so many of its taps are counted."""
    if isinstance(reduction, Extremum):
        value = starting_value(reduction, np.dtype(np.float32))
    elif count or reduction.empty_is_zero:
        value = 0 if reduction.power > 0 else np.inf
    else:
        value = np.nan
    return f"{value:g}".replace("nan", "NaN")
