import click

from sash.cli.calls import parse_layer, parse_module
from sash.cli.failures import tell
from sash.ops.convolution import Convolve


@click.command("compare")
@click.argument("first")
@click.argument("second")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    required=True,
    help="The input's shape, in the layout of FIRST. Repeat it for a weight and a bias.",
)
@click.option("--json", "as_json", is_flag=True, help="Print data in place of text.")
def command(first: str, second: str, shapes: tuple[str, ...], as_json: bool) -> None:
    """Tell whether two calls agree, where they first differ, and for which sizes.

    \b
    sash compare 'nn.MaxPool2d(3, 2, 1)' 'tf.nn.max_pool2d(x, 3, 2, "SAME")' --shape 1,64,112,112
    """
    from sash.porting.compare import compare
    from sash.porting.compare_sides import parameters_for

    (op, own, _, _), (other, parameters, second_pad, second_notes) = parse_module(first), parse_module(second)
    if isinstance(op, Convolve) and isinstance(other, Convolve) and parameters and not own and len(shapes) == 1:
        lent = parameters_for(op, other.weights.read(parameters[0], None), has_bias=len(parameters) > 1)
        shapes = (*shapes, *map(str, lent))
    op, input_shapes, pad, notes = parse_layer(first, shapes)
    comparison = compare(op, other, *input_shapes, second_parameters=parameters, pads=(pad, second_pad))
    tell(*dict.fromkeys(notes + second_notes))
    click.echo(comparison.to_json() if as_json else str(comparison))
