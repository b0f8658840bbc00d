from benchmarks import chart
from tests import ROOT


def test_the_chart_shows_the_published_tables():
    page = (ROOT / "docs/performance.md").read_text()
    assert len(chart.ratios(page, "Pooling")) == 40
    assert (ROOT / "docs/pictures/speed.svg").read_text() == chart.draw(page)
