"""Markdown for the docs."""

import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path

from .measure import threads


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return found[1] if found else platform.processor() or "unnamed CPU"


def print_setup(peer_versions: dict[str, str] | None = None) -> None:
    versions = {"Python": platform.python_version()} | {name: version(name) for name in ("sash", "numpy", "llvmlite")}
    software = ", ".join(f"{name} {number}" for name, number in (versions | (peer_versions or {})).items())
    print(f"{processor()} ({platform.system()} {platform.machine()}), threads: {threads()}. {software}.")


def print_table(caption: str, header: list[str], rows: list[list[str]], labels: int = 1) -> None:
    """The first `labels` columns are text; the others are numbers, aligned right."""
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    print(f"\n{caption}\n")
    for row in (header, rule, *rows):
        print(f"| {' | '.join(row)} |")


def print_summary(label: str, ratios: dict[str, float]) -> None:
    """The three figures of a line in the summary, from each row's ratio by its name."""
    worst, best = (pick(ratios, key=ratios.get) for pick in (min, max))
    print(
        f"\n{label}: geometric mean {statistics.geometric_mean(ratios.values()):.2f}, "
        f"worst {ratios[worst]:.2f} ({worst}), best {ratios[best]:.2f} ({best})."
    )


def spell(shape) -> str:
    return "x".join(map(str, shape))
