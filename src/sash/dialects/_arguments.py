"""Reading arguments. `operation` has already made them plain values, with tuples for all sequences."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from sash.errors import SashError
from sash.geometry.axes import Shape

Ints = int | Sequence[int]
OutputSize = int | Sequence[int | None]  # None keeps an axis as it is
Padding = str | int | Sequence[int | Sequence[int]]
Pairs = tuple[tuple[int, int], ...]

LARGEST = 2**63 - 1

Entry = TypeVar("Entry")


def refusal(name: str, value: object, complaint: str) -> SashError:
    return SashError(f"{name}={value!r:.80} {complaint}")


def alternatives(options: Iterable[object]) -> str:
    *others, last = map(repr, options)
    return f"{', '.join(others)} or {last}" if others else last


def counted(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def choice(name: str, value: object, options: Iterable[Entry]) -> Entry:
    for option in options:
        if option == value:
            return option
    raise refusal(name, value, f"is not allowed here. Pass {alternatives(options)}.")


def flag(name: str, value: object) -> bool:
    return choice(name, value, (True, False))


def entries(value: object) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _require_whole(name: str, value: object, numbers: Iterable[object], least: int) -> None:
    for number in numbers:
        if type(number) is not int:
            raise refusal(name, value, f"has {number!r:.40} where a whole number belongs. Pass an int there.")
        if number < least:
            raise refusal(name, value, f"is too small. Pass {least} or more in place of {number}.")
        if number > LARGEST:
            raise refusal(name, value, "does not fit in 64 bits. Pass a smaller number.")


def whole(name: str, value: Any, least: int = 1) -> int:
    _require_whole(name, value, [value], least)
    return int(value)


def wholes(name: str, value: object, least: int = 1) -> Shape:
    """A number or a list of numbers, as a tuple."""
    _require_whole(name, value, entries(value), least)
    return entries(value)


def listed(name: str, value: object, least: int = 1) -> Shape:
    """A list of numbers that is not empty, for frameworks in which a bare number will not do."""
    if not isinstance(value, tuple) or not value:
        raise refusal(name, value, "is not a list with an entry for each axis. Pass one, such as [2, 2] in 2-D.")
    return wholes(name, value, least)


def spread(name: str, value: object, parsed: tuple[Entry, ...], count: int) -> tuple[Entry, ...]:
    """The parsed entries of a list of the right length, or those of a bare value repeated."""
    if not isinstance(value, tuple):
        return parsed * count
    if len(parsed) != count:
        example = (value * count)[:count] or (1,) * count
        raise refusal(name, value, f"has {counted(len(parsed), 'entry', 'entries')}. Pass {count}, as in {example}.")
    return parsed


def per_axis(name: str, value: object, count: int, least: int = 1) -> Shape:
    """One number for all axes, or one for each."""
    return spread(name, value, wholes(name, value, least), count)


def unwrapped(value: object) -> object:
    """For frameworks that take a list of one entry as that entry."""
    return value[0] if isinstance(value, tuple) and len(value) == 1 and type(value[0]) is int else value


def sizes(name: str, value: object, least: int) -> tuple[int | None, ...]:
    """The sizes that adaptive pooling is asked for. Only in a list may one be None."""
    _require_whole(name, value, [size for size in entries(value) if size is not None or value is None], least)
    return entries(value)


def nonzero(name: str, value: Any, *, infinite: bool = False) -> float:
    """An exponent or a divisor."""
    if type(value) is int:
        whole(name, value, -LARGEST)
    if type(value) not in (int, float) or value == 0 or math.isnan(value) or (math.isinf(value) and not infinite):
        raise refusal(name, value, f"is not a {'' if infinite else 'finite '}number other than 0. Pass one, such as 2.")
    return float(value)


def pairs(name: str, value: object, least: int = 0) -> Pairs:
    """A list of (left, right) paddings."""
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in entries(value)):
        raise refusal(name, value, "is not a list of pairs. Pass [left, right] for each axis.")
    _require_whole(name, value, [side for pair in entries(value) for side in pair], least)
    return entries(value)


def both_sides(padding: Shape) -> Pairs:
    return tuple((side, side) for side in padding)
