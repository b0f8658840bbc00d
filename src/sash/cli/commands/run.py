from pathlib import Path

import click

from sash.cli.calls import parse_call
from sash.cli.files import load, save_all
from sash.errors import SashError

_FILE = click.Path(path_type=Path, readable=False)  # `files` does the checking


@click.command("run")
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
def command(call: str, inputs: tuple[Path, ...], outputs: tuple[Path, ...]) -> None:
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
