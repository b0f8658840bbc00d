"""Time sash and its peers on the same workloads. A time counts only once its result has been verified."""

import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

from . import peers, report
from .arrays import CHANNELS_FIRST, LAYOUTS
from .measure import in_fresh_process, median_seconds
from .peers import pytorch
from .peers.onednn import onednn_environment, onednn_version
from .workload import Contender, Entry, Workload

TOLERANCE = 1e-4  # as a share of the largest expected value

Times = dict[tuple[str, str], float]  # seconds, by workload name and layout


def sash_training(entry: Entry):
    op, inputs = entry.workload.operation(), entry.workload.make_inputs(entry.layout)

    def step():
        output, pullback = op.vjp(*inputs)
        return [output, *pullback(output)]

    return step


def reference(entry: Entry):
    from sash.reference import evaluate

    return lambda: [evaluate(entry.workload.operation(), *entry.workload.make_inputs(entry.layout))]


def save_answers(oracle: Contender, workloads: list[Workload], folder: Path) -> None:
    for workload in workloads:
        entry = Entry(workload, CHANNELS_FIRST, workload.operation().output_shape(*workload.shapes))
        np.savez(folder / f"{workload.name}.npz", *oracle(entry)())


def verify(results: list, answers: list[np.ndarray]) -> None:
    for result, answer in zip(map(np.asarray, results), answers, strict=True):
        if result.shape != answer.shape:
            raise ValueError(f"the shape is {result.shape}, not {answer.shape}")
        error = np.abs(result - answer).max()
        if not error <= TOLERANCE * np.abs(answer).max():  # written so that NaN fails
            raise ValueError(f"the result is off by {error:.3g}")


def time_contender(name: str, contender: Contender, workloads: list[Workload], folder: Path) -> Times:
    times = {}
    for workload in workloads:
        with np.load(folder / f"{workload.name}.npz") as archive:
            answers = list(archive.values())
        for layout in LAYOUTS:
            try:
                if call := contender(Entry(workload, layout, answers[0].shape)):
                    verify(call(), answers)
                    times[workload.name, layout] = median_seconds(call)
            except Exception as error:  # each library has its own exceptions, and one row must not cost the rest
                print(f"{name}, {workload.name}, {layout}: {error!r}", file=sys.stderr)
    return times


def time_all(contenders, oracle, workloads, rounds: int, environments: dict[str, dict]) -> dict[str, Times]:
    best = {name: {} for name in contenders}
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(save_answers, oracle, workloads, Path(folder))
        for _ in range(rounds):  # contenders take turns, so a noisy minute does not fall on one of them
            for name, contender in contenders.items():
                try:
                    times = in_fresh_process(
                        time_contender, name, contender, workloads, Path(folder), environment=environments.get(name)
                    )
                except BrokenProcessPool:
                    sys.exit(f"{name} crashed. Narrow the workloads with --match to find where.")
                for row, seconds in times.items():
                    best[name][row] = min(seconds, best[name].get(row, seconds))
    return best


def print_results(times: dict[str, Times], rows: list[tuple[str, str]], caption: str) -> None:
    ratios, table = {}, []
    for row in rows:
        rivals = [found[row] for name, found in times.items() if name != "sash" and row in found]
        if rivals and row in times["sash"]:
            ratios[row] = min(rivals) / times["sash"][row]
        cells = [f"{found[row] * 1e6:,.0f}" if row in found else "-" for found in times.values()]
        table.append([*row, *cells, f"{ratios[row]:.2f}" if row in ratios else "-"])
    report.print_table(caption, ["Workload", "Layout", *times, "Best peer / sash"], table, labels=2)
    if ratios:
        label = f"Best peer / sash, over {len(ratios)} of {len(rows)} rows"
        report.print_summary(label, {", ".join(row): ratio for row, ratio in ratios.items()})


def run(workloads: list[Workload], contenders: dict[str, Contender], *, train, match, rounds, onednn) -> int:
    """Exits with 1 if sash fails any row."""
    chosen = [workload for workload in workloads if match in workload.name]
    if not chosen:
        sys.exit(f"No workload's name contains {match!r}. They are: {', '.join(each.name for each in workloads)}.")
    versions, environments = peers.installed(), {}
    if train:
        if "PyTorch" not in versions:
            sys.exit("--train verifies gradients against PyTorch, which is not installed.")
        contenders = {"PyTorch": pytorch.training, "sash": sash_training}
    elif onednn:
        environments["oneDNN"] = onednn_environment(onednn)
        try:
            versions["oneDNN"] = in_fresh_process(onednn_version, environment=environments["oneDNN"])
        except OSError as error:
            sys.exit(f"Cannot load oneDNN: {error}")
    contenders = {name: contender for name, contender in contenders.items() if name == "sash" or name in versions}

    times = time_all(contenders, contenders.get("PyTorch", reference), chosen, rounds, environments)

    rows = [(workload.name, layout) for workload in chosen for layout in LAYOUTS]
    report.print_setup({name: number for name, number in versions.items() if name in contenders})
    caption = (
        f"Microseconds for {'forward and backward' if train else 'a call'}, float32: the median in the best round of "
        f"{rounds}. A dash means that the library lacks the operation, or failed it."
    )
    print_results(times, rows, caption)
    return int(len(times["sash"]) < len(rows))
