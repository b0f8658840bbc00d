"""The input sizes of one axis at which something holds."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Sizes:
    """Those `listed`, and from `start` on those whose remainder by `period` is in `remainders`."""

    axis: int
    listed: tuple[int, ...]
    start: int = 1
    period: int = 1
    remainders: tuple[int, ...] = ()

    def __contains__(self, size: int) -> bool:
        return size in self.listed or (size >= self.start and size % self.period in self.remainders)

    def __str__(self) -> str:
        parts = [f"size{'s' * (len(self.listed) > 1)} {_runs(self.listed)}"] if self.listed else []
        if self.remainders:
            rule = "every size" if self.period == 1 else f"every size n with n % {self.period} in {{}}"
            parts.append(rule.format(f"{{{_runs(self.remainders)}}}") + f" from {self.start}" * (self.start > 1))
        return f"axis {self.axis} at {' and '.join(parts)}"


def pattern(axis: int, holds: dict[int, bool], stride: int) -> Sizes:
    """From a run of sizes whose last `stride` repeat for ever."""
    first, last = min(holds), max(holds)
    tail = [holds[size] for size in range(last - stride + 1, last + 1)]
    period = next(n for n in range(1, stride + 1) if stride % n == 0 and tail[n:] == tail[:-n])
    start = last - period + 1
    while start > first and holds[start - 1] == holds[start - 1 + period]:
        start -= 1
    remainders = tuple(sorted(size % period for size in range(start, start + period) if holds[size]))
    listed = tuple(size for size in range(first, start) if holds[size])
    return Sizes(axis, listed, start, period, remainders) if remainders else Sizes(axis, listed)


def _runs(numbers: Sequence[int]) -> str:
    present = set(numbers)
    starts, ends = ([number for number in numbers if number + step not in present] for step in (-1, 1))
    return ", ".join(
        f"{start} to {end}" if end > start + 1 else ", ".join(map(str, range(start, end + 1)))
        for start, end in zip(starts, ends, strict=True)
    )
