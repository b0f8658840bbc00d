"""The `sash` command."""

from pathlib import Path

import click

from sash.cli import demo
from sash.cli.calls import parse_call
from sash.cli.failures import OneLineGroup
from sash.cli.files import load, save_all
from sash.cli.report import machine, show
from sash.errors import SashError
from sash.jit import cache

_FILE = click.Path(path_type=Path, readable=False)  # `files` does the checking


@click.group(cls=OneLineGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sash", message="sash %(version)s")
def main() -> None:
    """Sliding-window operators for the CPU, with each framework's exact answer."""


@main.command("demo")
def run_demo() -> None:
    """Pool a built-in batch, check the result and time it."""
    demo.run()


@main.command()
def info() -> None:
    """Show the CPU target, the threads and the code cache."""
    entries, size = cache.usage()
    show({**machine(), "cache": f"{cache.directory()} (entries: {entries}, {size / 1024:.0f} KiB)"})


@main.command()
@click.argument("call")
@click.argument("inputs", nargs=-1, required=True, type=_FILE)
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    required=True,
    type=_FILE,
    help="The .npy file to write. Give a second for indices.",
)
def run(call: str, inputs: tuple[Path, ...], outputs: tuple[Path, ...]) -> None:
    """Apply CALL to the .npy files INPUTS.

    \b
    sash run 'torch.max_pool2d(3, stride=2, ceil_mode=True)' in.npy -o out.npy
    sash run 'avg_pool((2, 2), axes=(0, 1))' image.npy -o half.npy
    sash run 'conv(stride=2, padding="same")' in.npy weight.npy bias.npy -o out.npy
    """
    op = parse_call(call)
    result = op(*map(load, inputs))
    arrays = result if isinstance(result, tuple) else (result,)
    if len(arrays) != len(outputs):
        advice = "values and indices. Pass -o twice" if len(arrays) == 2 else "one array. Pass -o once"
        raise SashError(f"{op} gives {advice}, in place of the {len(outputs)} given.")
    save_all(outputs, arrays)
