"""The public names are a promise: names.txt holds them, and docs/api.md lists them."""

import re
from pathlib import Path

import pytest

from tests import ROOT
from tests.public import surface

PINNED = Path(__file__).with_name("names.txt").read_text()
SECTIONS = {title: body.splitlines() for title, body in re.findall(r"^\[(.+)\]\n((?:.+\n)+)", PINNED, re.MULTILINE)}
REFERENCE = (ROOT / "docs/api.md").read_text(encoding="utf-8")


def test_the_interface_is_the_pinned_one():
    advice = "To add a name: python -m tests.public.surface > tests/public/names.txt. Do not change or remove one."
    assert surface.text().splitlines() == PINNED.splitlines(), advice


@pytest.mark.parametrize("title", SECTIONS)
def test_the_reference_lists_every_name(title):
    """Under the heading of its module, and with its signature unless that is a framework's or a plain function's."""
    heading = f"`{title}`" if title.startswith("sash") else title.capitalize()
    (section,) = re.findall(rf"^##+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", REFERENCE, re.MULTILINE | re.DOTALL)
    listed = set(re.findall(r"`([^`]+)`", section.replace(r"\|", "|")))
    by_name = title.startswith(("sash.dialects.", "sash.torch.functional")) and not title.endswith("onednn")
    entries = {line.partition("(" if by_name else ": subclass")[0] for line in SECTIONS[title]}
    if title == "objects":  # an attribute stands alone, in the row of its object
        rows = re.findall(r"^\| `(\w+)` \|(.*)", section, re.MULTILINE)
        listed |= {f"{name}.{member}" for name, row in rows for member in re.findall(r"`([^`]+)`", row)}
        entries = {entry.replace("sizes.__contains__(size)", "size in sizes") for entry in entries}
    assert not entries - listed


def test_only_public_modules_declare_names():
    """And `sash.functional`, which hands the plain functions on to `sash`."""
    source = ROOT / "src"
    paths = [path for path in source.rglob("*.py") if re.search(r"^__all__", path.read_text("utf-8"), re.MULTILINE)]
    modules = {".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__") for path in paths}
    assert modules == {*surface.MODULES, "sash.functional"}
