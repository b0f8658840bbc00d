"""Draw the README's chart from the tables of the races, as docs/performance.md has them."""

import re
import statistics
from html import escape
from math import log2
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"

# The heading above a table whose last column is a ratio, and the label of its line.
LINES = {
    "Pooling": "Pooling, against the best peer",
    "Convolution": "Convolution, against the best peer",
    "Images": "Image filters, against the best peer",
    "Training: pooling": "Pooling and its gradient, against PyTorch",
    "Training: convolution": "Convolution and its gradients, against PyTorch",
}
_LEFT, _OCTAVE, _LINE, _TOP = 320, 62, 36, 44
_LEAST, _MOST = 0.5, 32


def ratios(page: str, heading: str) -> list[float]:
    section = re.split(r"\n#+ ", page.partition(f"# {heading}\n")[2])[0]
    return [float(ratio) for ratio in re.findall(r"\| ([\d.]+) \|$", section, re.MULTILINE)]


def _x(ratio: float) -> int:
    return round(_LEFT + _OCTAVE * log2(min(max(ratio, _LEAST), _MOST) / _LEAST))


def draw(page: str) -> str:
    width, bottom = _x(_MOST) + 70, _TOP + _LINE * len(LINES)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 28}" width="{width}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="22">Times as fast. A dot is a workload, and a bar their geometric mean.</text>',
    ]
    for tick in (2.0**power for power in range(-1, 6)):
        colour, label = "#222" if tick == 1 else "#ddd", f"{tick:g}" + "+" * (tick == _MOST)
        parts.append(f'<path d="M{_x(tick)} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{_x(tick)}" y="{bottom + 18}" text-anchor="middle">{label}</text>')
    for number, (heading, label) in enumerate(LINES.items()):
        found, y = ratios(page, heading), _TOP + _LINE * number + _LINE // 2
        mean = statistics.geometric_mean(found)
        parts.append(f'<text x="10" y="{y + 4}">{escape(label)}</text>')
        parts += [f'<circle cx="{_x(ratio)}" cy="{y}" r="4" fill="#2a6fb0" opacity=".4"/>' for ratio in found]
        parts.append(f'<path d="M{_x(mean)} {y - 12}v24" stroke="#c8402a" stroke-width="4"/>')
        parts.append(f'<text x="{width - 12}" y="{y + 4}" text-anchor="end" font-weight="bold">{mean:.1f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def run() -> None:
    (DOCS / "pictures/speed.svg").write_text(draw((DOCS / "performance.md").read_text()))
