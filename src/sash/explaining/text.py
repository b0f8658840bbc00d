"""Explanations for a terminal, in ASCII so that any encoding can hold them."""

from collections.abc import Iterator, Mapping, Sequence

from sash.explaining.facts import AxisFacts, Divisors
from sash.explaining.sketch import Mark, legend, sketches

_GLYPHS = {
    Mark.NOTHING: " ",
    Mark.CELL: "#",
    Mark.PADDING: "p",
    Mark.OVERHANG: "+",
    Mark.TAP: "x",
    Mark.IDLE_TAP: "o",
    Mark.DROPPED_TAP: "?",
    Mark.BETWEEN_TAPS: "-",
    Mark.ELIDED: "~",
}


def table(facts: Mapping[str, str]) -> list[str]:
    width = max(map(len, facts), default=0)
    return [f"  {label:<{width}}  {fact}" for label, fact in facts.items()]


def divisors(found: Divisors) -> str:
    return f"{found.first:.10g} in the first window, {found.middle:.10g} in the middle, {found.last:.10g} in the last"


def drawings(axes: Sequence[AxisFacts], transposed: bool) -> Iterator[str]:
    used: set[Mark] = set()
    for sketch in sketches(axes, transposed):
        yield from ("", sketch.heading, *(f"  {remark}" for remark in sketch.remarks))
        width = max((len(row.label) for row in sketch.rows), default=0)
        for row in sketch.rows:
            used.update(row.marks)
            yield f"  {row.label:>{width}}  {' '.join(_GLYPHS[mark] for mark in row.marks)}  {row.note}".rstrip()
    if used:
        yield ""
        yield "  ".join(f"{_GLYPHS[mark]} {name}" for mark, name in legend(transposed).items() if mark in used)
