from pathlib import Path

import click

from sash.cli.calls import parse_layer
from sash.cli.failures import tell
from sash.cli.models import names_file, read_shapes
from sash.cli.saving import save


@click.command("explain")
@click.argument("call")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    help="The input's shape. Repeat it for a weight and a bias, or a model's other inputs.",
)
@click.option("--json", "as_json", is_flag=True, help="Print data in place of text.")
@click.option(
    "-o", "--svg", type=click.Path(dir_okay=False, writable=True, path_type=Path), help="Also draw into this SVG file."
)
def command(call: str, shapes: tuple[str, ...], as_json: bool, svg: Path | None) -> None:
    """Show where the windows of CALL fall. In its place, a .onnx, .keras or .pt2 file gives a table of its layers.

    \b
    sash explain model.keras
    sash explain 'nn.MaxPool2d(3, 2, ceil_mode=True)' --shape 1,64,112,112
    sash explain 'tf.nn.avg_pool2d(x, 3, 2, "SAME")' --shape 1x8x8x3 --svg pool.svg
    sash explain 'F.conv2d(x, w, stride=2)' --shape 1,3,224,224 --shape 64,3,7,7
    """
    if svg and svg.suffix.lower() != ".svg":
        raise click.BadParameter(f"the picture is SVG, so end the name {svg.name!r} with .svg.", param_hint="--svg")
    if names_file(call):
        from sash.porting.models.reading import layers

        if svg:
            raise click.BadParameter("a picture shows one call. Pass one from the model's table.", param_hint="--svg")
        table = layers(call, *read_shapes(shapes))
        click.echo(table.to_json() if as_json else str(table))
        return
    op, input_shapes, notes, _ = parse_layer(call, shapes)
    explanation = op.explain(*input_shapes)
    if svg:
        save(svg, explanation.to_svg().encode())
    tell(*notes)
    click.echo(explanation.to_json() if as_json else str(explanation))
