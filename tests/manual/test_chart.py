from benchmarks import chart
from tests import ROOT


def test_the_chart_shows_the_summary():
    page = (ROOT / "docs/performance.md").read_text()
    lines = chart.summary(page)
    assert len(lines) == page.split("\n## ")[0].count("\n| [") > 0
    assert all(worst <= mean <= best for mean, worst, best in lines.values())
    assert (ROOT / "docs/pictures/speed.svg").read_text() == chart.draw(page)
