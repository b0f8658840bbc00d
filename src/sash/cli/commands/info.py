import click

from sash.cli.report import machine, show
from sash.jit import cache


@click.command("info")
def command() -> None:
    """Show the CPU target, the threads and the code cache."""
    entries, size = cache.usage()
    show({**machine(), "cache": f"{cache.directory()} (entries: {entries}, {size / 1024:.0f} KiB)"})
