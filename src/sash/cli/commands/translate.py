from pathlib import Path

import click

from sash.cli.calls import parse_layer
from sash.cli.failures import tell
from sash.cli.saving import save
from sash.porting.targets import NAMES


@click.command("translate")
@click.argument("call")
@click.option(
    "--shape", "shapes", multiple=True, required=True, help="The input's shape. Repeat it for a weight and a bias."
)
@click.option("--to", "target", required=True, type=click.Choice(NAMES, case_sensitive=False), help="The target.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write to this file in place of the terminal. For onnx it gets the model itself.",
)
def command(call: str, shapes: tuple[str, ...], target: str, output: Path | None) -> None:
    """Say CALL exactly in another framework.

    \b
    sash translate 'nn.MaxPool2d(3, 2, ceil_mode=True)' --shape 1,64,112,112 --to tensorflow
    sash translate 'nn.AdaptiveAvgPool2d(7)' --shape 1,512,10,10 --to onnx -o pool.onnx
    sash translate 'tf.nn.conv2d(x, w, 2, "SAME")' --shape 1,224,224,3 --shape 7,7,3,64 --to torch
    """
    from sash.porting.translation import translate_padded

    op, input_shapes, pad, notes = parse_layer(call, shapes)
    translation = translate_padded(op, pad, input_shapes, target)
    if output:
        model = translation.model
        save(output, str(translation).encode() if model is None else model.SerializeToString())
    else:
        click.echo(str(translation), nl=False)
    tell(*notes)
