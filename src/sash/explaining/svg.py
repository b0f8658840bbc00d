"""Explanations as SVG. Shape tells the marks apart as well as colour does."""

import textwrap
from collections.abc import Mapping, Sequence
from html import escape

from sash.explaining.facts import AxisFacts
from sash.explaining.sketch import Mark, SketchLine, legend, sketches

_PITCH, _BOX, _MARGIN = 18, 14, 12  # pixels
_LETTER = 7.3  # the advance of a 12-pixel monospaced font, rounded up
_LINE_LETTERS = 88
_INK, _FAINT, _BLUE, _AMBER, _RED = "#1f2328", "#59636e", "#0969da", "#bf8700", "#cf222e"
_BOXES = {
    Mark.CELL: f'fill="#afb8c1" stroke="{_FAINT}"',
    Mark.PADDING: f'fill="#fff" stroke="{_FAINT}"',
    Mark.OVERHANG: f'fill="#fff8c5" stroke="{_AMBER}" stroke-dasharray="3 2"',
}
_DOTS = {
    Mark.TAP: f'r="5" fill="{_BLUE}"',
    Mark.IDLE_TAP: f'r="4.5" fill="#fff" stroke="{_BLUE}"',
    Mark.DROPPED_TAP: f'r="4.5" fill="#fff" stroke="{_RED}" stroke-dasharray="2 2"',
}


class _Page:
    """Filled a line at a time. `y` is the middle of the current line."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.y, self.right = _MARGIN + _PITCH // 2, 0

    def write(self, x: int, text: str, colour: str = _INK, *, bold: bool = False) -> int:
        weight = ' font-weight="bold"' * bold
        self.parts.append(f'<text x="{x}" y="{self.y + 4}" fill="{colour}"{weight}>{escape(text, False)}</text>')
        self.right = max(self.right, x + _width(text))
        return x + _width(text)

    def paragraph(self, x: int, text: str, colour: str = _INK, *, bold: bool = False) -> None:
        for line in textwrap.wrap(text, _LINE_LETTERS - int(x / _LETTER)):
            self.write(x, line, colour, bold=bold)
            self.y += _PITCH

    def mark(self, x: int, mark: Mark) -> None:
        if mark in _BOXES:
            corner = f'x="{x - _BOX // 2}" y="{self.y - _BOX // 2}"'
            self.parts.append(f'<rect {corner} width="{_BOX}" height="{_BOX}" {_BOXES[mark]}/>')
        elif mark in _DOTS:
            self.parts.append(f'<circle cx="{x}" cy="{self.y}" {_DOTS[mark]}/>')
        elif mark is Mark.ELIDED:
            self.parts += [f'<circle cx="{x + step}" cy="{self.y}" r="1.2" fill="{_INK}"/>' for step in (-4, 0, 4)]

    def row(self, left: int, row: SketchLine, *, is_window: bool) -> None:
        self.write(left - _PITCH - _width(row.label), row.label, _FAINT)
        covered = [left + _PITCH * column for column, mark in enumerate(row.marks) if mark is not Mark.NOTHING]
        if is_window and covered:
            fill = "#ffebe9" if Mark.DROPPED_TAP in row.marks else "#ddf4ff"
            place = f'x="{covered[0] - 8}" y="{self.y - 8}" width="{covered[-1] - covered[0] + 16}" height="16"'
            self.parts.append(f'<rect {place} rx="8" fill="{fill}"/>')
        for column, mark in enumerate(row.marks):
            self.mark(left + _PITCH * column, mark)
        if row.note:
            self.write(left + _PITCH * len(row.marks), row.note, _FAINT)
        self.y += _PITCH


def picture(title: str, summary: Mapping[str, str], axes: Sequence[AxisFacts], transposed: bool) -> str:
    page, used = _Page(), set[Mark]()
    page.paragraph(_MARGIN, title, bold=True)
    for label, fact in summary.items():
        page.write(_MARGIN, label, _FAINT)
        page.paragraph(_MARGIN + max(map(_width, summary)) + _BOX, fact)
    for sketch in sketches(axes, transposed):
        page.y += _PITCH // 2
        page.paragraph(_MARGIN, sketch.heading, bold=True)
        for remark in sketch.remarks:
            page.paragraph(_MARGIN, remark)
        page.y += _PITCH // 3
        left = _MARGIN + _PITCH + max((_width(row.label) for row in sketch.rows), default=0)
        for number, row in enumerate(sketch.rows):
            page.row(left, row, is_window=number > 0)
            used.update(row.marks)
    page.y += _PITCH // 2
    x = _MARGIN + _BOX // 2
    for mark, name in legend(transposed).items():
        if mark in used:
            page.mark(x, mark)
            x = page.write(x + _BOX, name, _FAINT) + _PITCH + _BOX // 2
    width, height = page.right + _MARGIN, page.y + (_PITCH // 2 + _MARGIN) * bool(used)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'role="img" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12">'
    )
    background = f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>'  # legible on a dark page too
    return "\n".join([head, f"<title>{escape(title, False)}</title>", background, *page.parts, "</svg>\n"])


def _width(text: str) -> int:
    return round(_LETTER * len(text))
