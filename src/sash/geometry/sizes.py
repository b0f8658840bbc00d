"""Sets of the sizes that an axis may have. Window rules repeat with the stride, and so do these sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_MOST_NAMED = 8


@dataclass(frozen=True, slots=True)
class Sizes:
    """Those `listed`, and from `start` on those whose remainder by `period` is in `remainders`."""

    listed: tuple[int, ...] = ()
    start: int = 1
    period: int = 1
    remainders: tuple[int, ...] = ()
    axis: int | None = None  # It is given where nothing around the set says which axis is meant.

    def __contains__(self, size: int) -> bool:
        return size in self.listed or (size >= self.start and size % self.period in self.remainders)

    def __str__(self) -> str:
        parts = [f"size{'s' * (len(self.listed) > 1)} {_runs(self.listed, 'and')}"] if self.listed else []
        parts += [_pattern(self)] if self.remainders else []
        text = ", and ".join(parts) or "no size"
        if self.axis is not None:
            return f"axis {self.axis} at {text}"
        return text + " only" * bool(self.listed and not self.remainders)


def from_on(least: int) -> Sizes:
    return Sizes(start=least, remainders=(0,))


def share(sizes: Sizes) -> float:
    """Which part of all long axes the set holds."""
    return len(sizes.remainders) / sizes.period


def least(sizes: Sizes) -> int:
    return min([*sizes.listed, *(sizes.start + (rest - sizes.start) % sizes.period for rest in sizes.remainders)])


def repeating(holds: Mapping[int, bool], period: int, axis: int | None = None) -> Sizes:
    """From a verdict for each of a run of sizes, of which the last `period` repeat for ever."""
    first, stop = max(min(holds), 1), max(holds) + 1
    cycle = [holds[size] for size in range(stop - period, stop)]
    period = next(own for own in range(1, period + 1) if period % own == 0 and cycle[own:] == cycle[:-own])
    start = stop - period
    remainders = tuple(sorted(size % period for size in range(start, stop) if holds[size]))
    while start > first and (holds[start - 1] or (start - 1) % period not in remainders):
        start -= 1
    pattern = Sizes(start=start, period=period, remainders=remainders)
    listed = tuple(size for size, held in holds.items() if held and size not in pattern)
    return Sizes(listed, least(pattern) if remainders else 1, period, remainders, axis)


def condition(sizes: Sizes, name: str) -> str:
    """A Python expression that is true where the variable `name` is in the set."""
    options = [f"{name} == {size}" for size in sizes.listed]
    if sizes.remainders:
        rest = f"== {sizes.remainders[0]}" if len(sizes.remainders) == 1 else f"in {sizes.remainders}"
        options.append(f"{name} >= {sizes.start}" + f" and {name} % {sizes.period} {rest}" * (share(sizes) < 1))
    return " or ".join(options)


def _pattern(sizes: Sizes) -> str:
    period, remainders = sizes.period, sizes.remainders
    if period == 1:
        text = "every size"
    elif period == 2:
        text = "odd sizes" if remainders[0] else "even sizes"
    elif remainders == (0,):
        text = f"multiples of {period}"
    else:
        text = f"sizes that leave {_runs(remainders, 'or')} when divided by {period}"
    is_late = sizes.start > min(rest or period for rest in remainders)
    return text + f"{',' * (period > 2)} from {sizes.start}" * is_late


def _runs(numbers: Sequence[int], joint: str) -> str:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    *named, last = [name for run in runs for name in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run))]
    named = [*named[: _MOST_NAMED - 2], "..."] if len(named) >= _MOST_NAMED else named
    return f"{', '.join(named)} {joint} {last}" if named else last
