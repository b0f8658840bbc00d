"""What the commands that take a model share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sash.cli.failures import tell
from sash.cli.shapes import read_shape
from sash.errors import SashError

if TYPE_CHECKING:
    from sash.onnx import Finding

MODEL = click.Path(path_type=Path, readable=False)  # `sash.onnx` does the checking
JSON = click.option("--json", "as_json", is_flag=True, help="Print the same as data.")
RUNTIME = click.option(
    "--runtime",
    "runtimes",
    multiple=True,
    type=click.Choice(["onnxruntime", "openvino", "onnx.reference"], case_sensitive=False),
    help="Heed only this runtime. It may be repeated. By default, all of them and shape inference.",
)


def names_file(text: str) -> bool:
    """Whether an argument is a model's file, and not a call."""
    from sash.porting.models.reading import SUFFIXES

    return text.rstrip("/").lower().endswith(SUFFIXES) or ("(" not in text and os.path.isfile(text))


def read_shapes(texts: Sequence[str]) -> list[tuple[int, ...]]:
    return [read_shape(text)[0] for text in texts]


@contextmanager
def failing_with_2() -> Iterator[None]:
    """These commands keep 1 for findings and differences."""
    try:
        yield
    except SashError as error:
        tell(str(error))
        raise click.exceptions.Exit(2) from None


def as_data(findings: Sequence["Finding"]) -> list[dict[str, Any]]:
    return [asdict(finding) | {"affected": finding.affected} for finding in findings]


def as_text(findings: Sequence["Finding"]) -> str:
    lines = []
    for place, group in groupby(findings, lambda finding: finding.place):
        lines.append(place)
        for finding in group:
            lines += [f"  {finding.runtime} {finding.version}: {finding.cause}", f"    Affects {finding.affected}."]
    return "\n".join(lines)


def counted(findings: Sequence["Finding"]) -> str:
    return f"{len(findings)} finding{'s' * (len(findings) != 1)}"
