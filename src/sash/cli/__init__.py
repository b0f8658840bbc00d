"""The `sash` command."""

import importlib
import pkgutil

import click

from sash.cli import commands
from sash.cli.failures import OneLineGroup


@click.group(
    cls=OneLineGroup,
    commands=[
        importlib.import_module(f"{commands.__name__}.{module.name}").command
        for module in pkgutil.iter_modules(commands.__path__)
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="sash", message="sash %(version)s")
def main() -> None:
    """Sliding-window operators for the CPU, with each framework's exact answer."""
