import json
from pathlib import Path

import click

from sash.cli.models import JSON, MODEL, as_data, as_text, counted, failing_with_2


@click.command("check")
@click.argument("model", type=MODEL)
@JSON
def command(model: Path, as_json: bool) -> int:
    """Find the pooling and convolution nodes of the ONNX file MODEL that a runtime gets wrong or refuses.

    Exits with 0 if there are none, with 1 if there are, and with 2 if MODEL cannot be read.
    """
    with failing_with_2():
        from sash.onnx import check

        findings = check(model)
    if as_json:
        click.echo(json.dumps({"model": str(model), "findings": as_data(findings)}, indent=2))
    elif findings:
        click.echo(f"{as_text(findings)}\n{counted(findings)}. 'sash fix' rewrites such nodes.")
    else:
        click.echo("No findings: ONNX Runtime, OpenVINO and onnx.reference agree on every window.")
    return 1 if findings else 0
