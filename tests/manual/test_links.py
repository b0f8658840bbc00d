"""Every relative link of the manual leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests import ROOT

LINK = re.compile(r"""(?:\]\(<?|^\[[^\]]+\]: +|\b(?:src|srcset|href)=["'])([^\s)>"']+)""", re.MULTILINE)


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: in lower case, without punctuation, and numbered if they repeat."""
    headings = re.findall(r"^#+ +(.+?) *$", re.sub(r"\]\(.*?\)", "]", prose(page)), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def broken_links(page):
    for link in LINK.findall(re.sub(r"`[^`\n]+`", "", prose(page))):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        if not parts.scheme and not (target.exists() and (not parts.fragment or parts.fragment in anchors(target))):
            yield link


@pytest.mark.parametrize(
    "page",
    [page for pattern in ("README.md", "docs/**/*.md", "tests/**/README.md") for page in sorted(ROOT.glob(pattern))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links(page):
    assert not list(broken_links(page))


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## `a` b's\n## `a` b's\n```\n# c\n[x](code)\n```\n[x](#a-bs) [`x`](page.md#a-bs-1) [x](https://example.org)\n"
        '`f[0](x)` [x](#c) [x](page.md#a-bs-2) ![x](lost.svg) <img src="lost.png">\n[x]: lost.md'
    )
    assert list(broken_links(page)) == ["#c", "page.md#a-bs-2", "lost.svg", "lost.png", "lost.md"]
