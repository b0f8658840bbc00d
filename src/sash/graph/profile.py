"""The steps that a network became, with their times."""

from collections.abc import Sequence
from dataclasses import dataclass

_MOST_NAMES = 4


@dataclass(frozen=True)
class ProfiledStep:
    runner: str  # This is "sash", or the host's name.
    operation: str  # It lists all that was fused into the step.
    nodes: tuple[str, ...]  # These are the model's own nodes that the step stands for.
    shape: tuple[int, ...] | None  # A part that the engine does not run has no single result.
    seconds: float
    reason: str | None = None  # This says why the engine does not run it.


@dataclass(frozen=True, repr=False)
class Profile:
    steps: tuple[ProfiledStep, ...]
    note: str | None = None  # This says why the precision is not the one that was asked for.

    def __repr__(self) -> str:
        table = [("Runs on", "Step", "Result", "µs", "Nodes", "Outside the engine because")]
        for step in self.steps:
            others = len(step.nodes) - _MOST_NAMES
            names = ", ".join(step.nodes[:_MOST_NAMES]) + (f" and {others} more" if others > 0 else "")
            shape = "x".join(map(str, step.shape or ()))
            table.append((step.runner, step.operation, shape, f"{step.seconds * 1e6:,.0f}", names, step.reason or ""))
        table.append(("Total", "", "", f"{sum(step.seconds for step in self.steps) * 1e6:,.0f}", "", ""))
        return aligned(table, "<<<><<") + (f"\n{self.note}" if self.note else "")


def aligned(table: Sequence[Sequence[str]], sides: str) -> str:
    """Set rows of text in columns. Each of `sides` is "<" or ">"."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(layout.format(*line).rstrip() for line in table)
