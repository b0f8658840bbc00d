from pathlib import Path

import click

from sash.cli.calls import parse_layer
from sash.cli.failures import tell
from sash.cli.saving import save
from sash.ops.convolution import Convolve
from sash.ops.viewed import as_viewed
from sash.porting.targets import NAMES


@click.command("translate")
@click.argument("call")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    required=True,
    help="The input's shape, with None for any size. Repeat it for a weight and a bias.",
)
@click.option("--to", "target", required=True, type=click.Choice(NAMES, case_sensitive=False), help="The target.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write to this file in place of the terminal. For onnx it gets the model itself.",
)
@click.option("--module", "as_module", is_flag=True, help="For torch, write an nn.Module in place of a function.")
def command(call: str, shapes: tuple[str, ...], target: str, output: Path | None, as_module: bool) -> None:
    """Say CALL exactly in another framework.

    \b
    sash translate 'nn.MaxPool2d(3, 2, ceil_mode=True)' --shape 1,64,112,112 --to tensorflow
    sash translate 'nn.AdaptiveAvgPool2d(7)' --shape 1,512,10,10 --to onnx -o pool.onnx
    sash translate 'layers.Conv2D(64, 7, 2, "same")' --shape None,None,None,3 --to torch --module
    """
    from sash.porting.translation import translate

    if as_module and target != "torch":
        raise click.BadParameter("only torch has modules. Pass --to torch.", param_hint="--module")
    op, input_shapes, notes, adds_bias = parse_layer(call, shapes, takes_open_sizes=True)
    if adds_bias and len(input_shapes) == 2 and isinstance(core := as_viewed(op).core, Convolve):
        input_shapes += (core.bias_shape(input_shapes[1]),)
    translation = translate(op, *input_shapes, to=target)
    text = translation.module if as_module and translation.module else str(translation)
    if output:
        save(output, text.encode() if translation.model is None else translation.model.SerializeToString())
    else:
        click.echo(text, nl=False)
    tell(*notes)
