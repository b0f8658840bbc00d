from contextlib import nullcontext

import click

from sash.cli.calls import parse_module, shapes_for
from sash.cli.failures import tell
from sash.cli.models import failing_with_2, names_file, read_shapes
from sash.errors import SashError


@click.command("compare")
@click.argument("first")
@click.argument("second")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    help="The input's shape, in the layout of FIRST. Repeat it for a weight and a bias, or a model's other inputs.",
)
@click.option("--json", "as_json", is_flag=True, help="Print data in place of text.")
@click.option("--check", is_flag=True, help="Exit with 1 if they differ, and with 2 if they cannot be compared.")
def command(first: str, second: str, shapes: tuple[str, ...], as_json: bool, check: bool) -> int:
    """Tell whether two models or two calls agree, where they differ, and what would make them agree.

    A model is a .onnx, .keras or .pt2 file.

    \b
    sash compare model.keras port.pt2
    sash compare 'nn.MaxPool2d(3, 2, 1)' 'tf.nn.max_pool2d(x, 3, 2, "SAME")' --shape 1,64,112,112
    """
    from sash.porting.compare import compare, compare_calls

    with failing_with_2() if check else nullcontext():
        if names_file(first) != names_file(second):
            raise SashError("one of the two is a model's file, and the other a call. Pass two of one kind.")
        if names_file(first):
            comparison = compare(first, second, *read_shapes(shapes))
        else:
            one, other = parse_module(first), parse_module(second)
            given = shapes_for(one, shapes, may_lack_weight=True)
            comparison = compare_calls(one.op, other.op, given, other.shapes)
            tell(*dict.fromkeys(one.notes + other.notes))
    click.echo(comparison.to_json() if as_json else str(comparison))
    if not check or comparison.agree:
        return 0
    return 2 if names_file(first) and not comparison.differ else 1
