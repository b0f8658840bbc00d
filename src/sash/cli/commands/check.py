import json
from pathlib import Path

import click

from sash.cli.models import JSON, MODEL, RUNTIME, as_data, as_text, counted, failing_with_2


@click.command("check")
@click.argument("model", type=MODEL)
@RUNTIME
@JSON
def command(model: Path, runtimes: tuple[str, ...], as_json: bool) -> int:
    """Find the pooling and convolution nodes of the ONNX file MODEL that a runtime gets wrong or refuses.

    Exits with 0 if there are none, with 1 if there are, and with 2 if MODEL cannot be read.
    """
    with failing_with_2():
        from sash.onnx import check

        findings = check(model, runtimes=runtimes or None)
    if as_json:
        click.echo(json.dumps({"model": str(model), "findings": as_data(findings)}, indent=2))
    elif findings:
        can_be_fixed = any(finding.departure != "not-judged" for finding in findings)
        click.echo(f"{as_text(findings)}\n{counted(findings)}." + " 'sash fix' rewrites such nodes." * can_be_fixed)
    elif runtimes:
        click.echo(f"No findings: every window is right in {' and '.join(dict.fromkeys(runtimes))}.")
    else:
        click.echo("No findings: ONNX Runtime, OpenVINO and onnx.reference agree on every window.")
    return 1 if findings else 0
