"""What `demo` and `info` print."""

from collections.abc import Mapping

import click

from sash.jit.target import current_target
from sash.runtime.threads import get_num_threads


def machine() -> dict[str, str]:
    target = current_target()
    return {
        "target": f"{target.name} ({target.cpu}, {8 * target.vector_bytes}-bit vectors)",
        "threads": str(get_num_threads()),
    }


def show(facts: Mapping[str, str]) -> None:
    for label, text in facts.items():
        click.echo(f"{label:<10} {text}")
