import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import click
import numpy as np

from sash.cli.feeds import made_up_feed
from sash.cli.models import MODEL, failing_with_2
from sash.cli.report import machine, show

_TOLERANCE = 1e-3  # This is a share of an output's largest size. Rounding alone gives about a hundredth of it.
_ROUNDS, _SECONDS_A_TURN, _FEWEST_CALLS = 3, 0.3, 3
_SECONDS_TO_FALL_IDLE = 0.1  # A runtime's threads spin after a call, and would slow the next runtime.


@click.command("bench")
@click.argument("model", type=MODEL)
@click.option("--shape", "shapes", multiple=True, help="An input's shape, as 1,3,224,224 or with several as NAME=1,80.")
@click.option("--steps", is_flag=True, help="Also list the steps that the model becomes in sash, with their times.")
def command(model: Path, shapes: Sequence[str], steps: bool) -> int:
    """Time the ONNX file MODEL in sash and in the runtimes that are installed, and compare their answers.

    Exits with 0 if they agree, with 1 if they differ, and with 2 if sash cannot run MODEL.
    """
    with failing_with_2():
        from sash.onnx import InferenceSession, peers

        session = InferenceSession(model)
        feed = made_up_feed(session.get_inputs(), shapes)
        ours = session.run(None, feed)
    inputs = ", ".join(f"{name} {array.dtype} {array.shape}" for name, array in feed.items())
    show({**machine(), "inputs": inputs or "none"})

    calls: dict[str, Callable[[], object]] = {"sash": partial(session.run, None, feed)}
    differences, failures = {}, {}
    for name, load in peers.installed().items():
        try:
            call = partial(load(model), feed)
            differences[name], calls[name] = _difference(ours, call()), call
        except Exception as error:  # Their errors have no common class.
            failures[name] = " ".join(str(error).split())

    seconds = _race(calls)
    click.echo(f"\n{'sash':<12} {seconds['sash'] * 1e3:10.3f} ms")
    for name, difference in differences.items():
        verdict = f"{'agrees' if difference <= _TOLERANCE else 'DIFFERS'} (by {difference:.1e} of the largest output)"
        click.echo(
            f"{name:<12} {seconds[name] * 1e3:10.3f} ms  {seconds[name] / seconds['sash']:.2f} times as long, {verdict}"
        )
    for name, failure in failures.items():
        click.echo(f"{name:<12} fails: {failure:.200}")
    if not differences and not failures:
        click.echo("Neither ONNX Runtime nor OpenVINO is installed, so nothing was compared.")
    if steps:
        click.echo(f"\n{session.report(feed)}")
    if differs := max(differences.values(), default=0) > _TOLERANCE:
        click.echo("\n'sash check' lists the windows that a runtime gets wrong. Random nodes also make answers differ.")
    return int(differs)


def _race(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The runtimes take turns, and each gets the median of its best turn."""
    best = dict.fromkeys(calls, inf)
    for name, call in [*calls.items()] * _ROUNDS:
        time.sleep(_SECONDS_TO_FALL_IDLE)
        clock = [time.perf_counter()]
        while len(clock) <= _FEWEST_CALLS or clock[-1] - clock[0] < _SECONDS_A_TURN:
            call()
            clock.append(time.perf_counter())
        best[name] = min(best[name], statistics.median(np.diff(clock)))
    return best


def _difference(ours: Any, theirs: Any) -> float:
    """The largest difference, as a share of the largest finite element of its output."""
    if isinstance(ours, list):
        return max(map(_difference, ours, theirs), default=0.0) if len(ours) == len(theirs) else inf
    if isinstance(ours, dict):
        return _difference([*ours.values()], [theirs.get(key) for key in ours])
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape or ours.dtype.kind != "f":
        return 0.0 if np.array_equal(ours, theirs) else inf
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return inf
    pair = np.array([ours[finite], theirs[finite]], np.float64)
    return float(np.abs(pair[0] - pair[1]).max(initial=0) / (np.abs(pair).max(initial=0) or 1))
