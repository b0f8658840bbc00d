import json
from pathlib import Path

import click

from sash.cli.models import JSON, MODEL, RUNTIME, as_data, as_text, counted, failing_with_2


@click.command("fix")
@click.argument("model", type=MODEL)
@click.option("-o", "--output", required=True, type=MODEL, help="The file to write. It may not be MODEL itself.")
@RUNTIME
@JSON
def command(model: Path, output: Path, runtimes: tuple[str, ...], as_json: bool) -> int:
    """Rewrite what 'sash check' finds in the ONNX file MODEL into forms that every runtime agrees on.

    Exits with 0 if the output checks clean, with 1 if findings remain in it, and with 2 if nothing was written.
    """
    with failing_with_2():
        from sash.onnx import fix

        fixed = fix(model, output, runtimes=runtimes or None)
    if as_json:
        findings = {"mended": as_data(fixed.mended), "remaining": as_data(fixed.remaining)}
        click.echo(json.dumps({"model": str(model), "output": str(output), **findings}, indent=2))
    else:
        for place in dict.fromkeys(finding.place for finding in fixed.mended):
            click.echo(f"Mended {place}")
        if fixed.remaining:
            click.echo(as_text(fixed.remaining))
        state = f"{counted(fixed.remaining)} could not be mended" if fixed.remaining else "it checks clean"
        click.echo(f"Wrote {click.format_filename(output)}: {state}.")
    return 1 if fixed.remaining else 0
