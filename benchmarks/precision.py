"""Whole networks in bfloat16 and in int8: speed and error. Needs torch, transformers and onnxruntime."""

import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from importlib.metadata import distributions
from math import inf
from pathlib import Path

import numpy as np

from . import report
from .measure import fresh_process, in_fresh_process, median_seconds
from .models import ROUNDS, SECONDS_TO_FALL_IDLE, save

PEERS = "ONNX Runtime", "OpenVINO"
CONTENDERS = {"bfloat16": ("OpenVINO", "sash"), "int8": (*PEERS, "sash"), "float32": ("sash",)}
MOST_ERROR = 1.5  # A peer's time counts if its error is at most so many times sash's, which rounds as the model says.

_loaded: dict = {}


def quantise(stem: Path) -> None:
    """As ONNX Runtime advises for x86: QDQ, unsigned activations, and signed weights with a scale for each channel."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": np.load(f"{stem}.npz")["x"]}])

        def get_next(self):
            return next(self.feeds, None)

    path = shutil.copy(f"{stem}.onnx", f"{stem}-int8.onnx")
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    quantization.quantize_static(path, path, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8)


def start(name: str, precision: str, stem: Path) -> float:
    """Load the network in this process, and give its error as a share of the float32 answer's norm."""
    from sash.onnx import InferenceSession, peers

    path, saved = Path(f"{stem}-int8.onnx" if precision == "int8" else f"{stem}.onnx"), np.load(f"{stem}.npz")
    feed = {"x": saved["x"]}
    if name == "sash":
        run = partial(InferenceSession(path, precision="float32" if precision == "int8" else precision).run, None)
    else:
        run = (
            peers.onnxruntime(path)
            if name == "ONNX Runtime"
            else peers.openvino(path, in_bfloat16=precision == "bfloat16")
        )
    _loaded["call"] = partial(run, feed)
    return float(np.linalg.norm(run(feed)[0] - saved["y"]) / np.linalg.norm(saved["y"]))


def turn() -> float:
    time.sleep(SECONDS_TO_FALL_IDLE)
    return median_seconds(_loaded["call"])


def race(network: str, stem: Path, precisions: list[str]) -> tuple[dict, dict]:
    """The seconds and the error of each contender in each precision."""
    in_fresh_process(save, network, stem)
    in_fresh_process(quantise, stem)
    processes, errors = {}, {}
    with ExitStack() as stack:
        for key in [(name, precision) for precision in precisions for name in CONTENDERS[precision]]:
            process = stack.enter_context(fresh_process({}))
            try:
                errors[key], processes[key] = process(start, *key, stem), process
            except Exception as error:
                if key[0] not in PEERS:
                    raise
                print(f"{key[0]} fails on {network}: {error!r:.200}", file=sys.stderr)
        rounds = [{key: process(turn) for key, process in processes.items()} for _ in range(ROUNDS)]
    return {key: min(times[key] for times in rounds) for key in processes}, errors


def run() -> None:
    from sash.jit.target import current_target

    from .networks import NETWORKS

    report.print_setup({own.name: own.version for name in PEERS for own in distributions(name=name.replace(" ", ""))})
    reduced, results = ["bfloat16", "int8"], {}
    if not current_target().multiplies_bfloat16:
        print("\nThis CPU cannot multiply bfloat16, so sash would use float32. That table is left out.")
        reduced.remove("bfloat16")
    for network in NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            results[network] = race(network, Path(folder) / "network", [*reduced, "float32"])

    for precision in reduced:
        keys, ours, rows, ratios = [(name, precision) for name in CONTENDERS[precision]], ("sash", precision), [], {}
        for network, (seconds, errors) in results.items():
            right = [key for key in keys[:-1] if errors.get(key, inf) <= MOST_ERROR * errors[ours]]
            ratios[network] = min([seconds[key] for key in right], default=np.nan) / seconds[ours]
            cells = [f"{seconds[key] * 1e3:.1f} ({errors[key]:.1%})" if key in seconds else "-" for key in keys]
            gain = seconds["sash", "float32"] / seconds[ours]
            rows.append([network, *cells, f"{ratios[network]:.2f}", f"{gain:.2f}"])
        caption = (
            f"Milliseconds for one input in {precision}, the median in the best round of {ROUNDS}, and in brackets the "
            "error as a share of the float32 answer's norm."
        )
        report.print_table(
            caption, ["Network", *CONTENDERS[precision], "Best peer / sash", "Speed-up over sash in float32"], rows
        )
        known = {network: ratio for network, ratio in ratios.items() if ratio > 0}
        report.print_summary(f"Best peer / sash in {precision}", known)
