"""Draw the chart of the summary that opens docs/performance.md."""

import re
from html import escape
from math import log2
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"

_LEFT, _OCTAVE, _LINE, _TOP = 320, 62, 30, 44
_LEAST, _MOST = 0.5, 32


def summary(page: str) -> dict[str, list[float]]:
    """The geometric mean, the worst and the best ratio of each line, by the text of its link."""
    rows = re.findall(r"^\| \[(.+?)\].* \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", page.split("\n## ")[0], re.MULTILINE)
    return {label.replace("`", ""): [*map(float, ratios)] for label, *ratios in rows}


def _x(ratio: float) -> int:
    return round(_LEFT + _OCTAVE * log2(min(max(ratio, _LEAST), _MOST) / _LEAST))


def draw(page: str) -> str:
    lines = summary(page)
    width, bottom = _x(_MOST) + 70, _TOP + _LINE * len(lines)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 28}" width="{width}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="22">Times as fast as the best peer: the geometric mean, and the range from the worst '
        "workload to the best.</text>",
    ]
    for tick in (2.0**power for power in range(-1, 6)):
        colour, label = "#222" if tick == 1 else "#ddd", f"{tick:g}" + "+" * (tick == _MOST)
        parts.append(f'<path d="M{_x(tick)} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{_x(tick)}" y="{bottom + 18}" text-anchor="middle">{label}</text>')
    for number, (label, (mean, worst, best)) in enumerate(lines.items()):
        y = _TOP + _LINE * number + _LINE // 2
        parts.append(f'<text x="10" y="{y + 4}">{escape(label)}</text>')
        parts.append(f'<path d="M{_x(worst)} {y}H{_x(best)}" stroke="#2a6fb0" stroke-width="8" opacity=".4"/>')
        parts.append(f'<path d="M{_x(mean)} {y - 10}v20" stroke="#c8402a" stroke-width="4"/>')
        parts.append(f'<text x="{width - 12}" y="{y + 4}" text-anchor="end" font-weight="bold">{mean:.1f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def run() -> None:
    (DOCS / "pictures/speed.svg").write_text(draw((DOCS / "performance.md").read_text()))
