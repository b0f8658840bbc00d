"""Whole networks through both ways in, beside the peers. Needs torch, transformers and onnx, and a C++ compiler."""

import copy
import subprocess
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
from .measure import fresh_process, in_fresh_process, median_seconds, threads, timed

ROUNDS = 4
TOLERANCE = 1e-4  # This is a share of the answer's norm.
SECONDS_TO_FALL_IDLE = 0.1  # A library's threads spin after a call, and would slow the next library.


def eager(stem: Path) -> list:
    import torch

    from .networks import load

    model, x = load(stem)
    formats = [copy.deepcopy(model).to(memory_format=torch.channels_last)] if x.ndim == 4 else []
    return [partial(own, x) for own in (model, *formats)]


def inductor(stem: Path) -> list:
    import torch._inductor.config

    torch._inductor.config.freezing = True
    return _changed(stem, torch.compile)


def accelerate(stem: Path) -> list:
    import sash.torch

    return _changed(stem, partial(sash.torch.accelerate, frozen=True))


def backend(stem: Path) -> list:
    import torch

    return _changed(stem, partial(torch.compile, backend="sash", options={"frozen": True}))


def _changed(stem: Path, change) -> list:
    from .networks import load

    model, x = load(stem)
    return [partial(change(model), x)]


def session(stem: Path) -> list:
    from sash.onnx import InferenceSession

    return _fed(stem, partial(InferenceSession(f"{stem}.onnx").run, None))


def runtime(name: str, stem: Path) -> list:
    from sash.onnx import peers

    return _fed(stem, getattr(peers, name)(Path(f"{stem}.onnx")))


def _fed(stem: Path, run) -> list:
    feed = {"x": np.load(f"{stem}.npz")["x"]}
    return [lambda: run(feed)[0]]


def ncnn(stem: Path) -> list:
    import ncnn
    import pnnx

    subprocess.run([pnnx.EXEC_PATH, f"{stem.name}.onnx", "fp16=0"], cwd=stem.parent, capture_output=True, check=True)
    net, (image,) = ncnn.Net(), np.load(f"{stem}.npz")["x"]
    net.opt.num_threads, net.opt.use_bf16_storage, net.opt.use_fp16_storage = threads(), False, False
    net.load_param(f"{stem}.ncnn.param")
    net.load_model(f"{stem}.ncnn.bin")

    def call():
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image).clone())
            return np.array(extractor.extract("out0")[1])[np.newaxis]

    return [call]


PEERS = {
    "PyTorch": eager,
    "Inductor": inductor,
    "ONNX Runtime": partial(runtime, "onnxruntime"),
    "OpenVINO": partial(runtime, "openvino"),
    "ncnn": ncnn,
}
WAYS_IN = {'`backend="sash"`': backend, "Session": session}
CONTENDERS = PEERS | {"`accelerate`": accelerate} | WAYS_IN
# These share PyTorch's threads, and so a process. sash's back end is the first to compile, and pays for loading Dynamo.
IN_PYTORCH = "PyTorch", '`backend="sash"`', "`accelerate`", "Inductor"

_calls: dict[str, list] = {}


def start(name: str, stem: Path) -> float:
    """Load the network in this process, check its answer, and give the seconds until that."""
    loading, calls = timed(partial(CONTENDERS[name], stem))
    expected = np.load(f"{stem}.npz")["y"]
    for call in calls:
        first, got = timed(call)
        if got.shape != expected.shape or not np.linalg.norm(np.asarray(got) - expected) <= TOLERANCE * np.linalg.norm(
            expected
        ):
            raise ValueError("its answer is wrong")
    _calls[name] = calls
    return loading + first


def turn(name: str) -> float:
    time.sleep(SECONDS_TO_FALL_IDLE)
    return min(map(median_seconds, _calls[name]))


def save(network: str, stem: Path) -> None:
    from . import networks

    networks.save(network, stem)


def race(network: str, folder: Path) -> tuple[dict[str, float], dict[str, float]]:
    """For each contender that gives the right answer, the seconds for a warm call and those until its first answer."""
    stem, processes, first = folder / "network", {}, {}
    session_cache = {"SASH_CACHE_DIR": str(folder / "session")}
    with ExitStack() as stack:
        pytorch = stack.enter_context(fresh_process({"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}))
        pytorch(save, network, stem)
        for name in dict.fromkeys([*IN_PYTORCH, *CONTENDERS]):
            process = pytorch if name in IN_PYTORCH else stack.enter_context(fresh_process(session_cache))
            try:
                first[name], processes[name] = process(start, name, stem), process
            except Exception as error:
                if name not in PEERS:
                    raise
                print(f"{name} fails on {network}: {error!r:.200}", file=sys.stderr)
        rounds = [{name: process(turn, name) for name, process in processes.items()} for _ in range(ROUNDS)]
    first["Session, warm"] = in_fresh_process(start, "Session", stem, environment=session_cache)
    return {name: min(times[name] for times in rounds) for name in processes}, first


def run(match: str) -> None:
    from .networks import NETWORKS

    wanted = "torch", "transformers", "onnxruntime", "openvino", "ncnn"
    report.print_setup({own.name: own.version for name in wanted for own in distributions(name=name)})
    warm, first = {}, {}
    for network in (name for name in NETWORKS if match in name):
        with tempfile.TemporaryDirectory() as folder:
            warm[network], first[network] = race(network, Path(folder))

    def cells(seconds: dict[str, float], names, scale: float) -> list[str]:
        return [f"{seconds[name] * scale:.1f}" if name in seconds else "-" for name in names]

    ratios = {
        way: {network: min(own.get(peer, inf) for peer in PEERS) / own[way] for network, own in warm.items()}
        for way in WAYS_IN
    }
    caption = (
        f"Milliseconds for one input, float32: the median in the best round of {ROUNDS}. "
        "A dash means that the library is missing, or failed."
    )
    rows = [
        [network, *cells(own, CONTENDERS, 1e3), *(f"{ratios[way][network]:.2f}" for way in WAYS_IN)]
        for network, own in warm.items()
    ]
    report.print_table(caption, ["Network", *CONTENDERS, *(f"Best peer / {way}" for way in WAYS_IN)], rows)
    for way, own in ratios.items():
        report.print_summary(f"Best peer / {way}", own)

    names = "Inductor", '`backend="sash"`', "ONNX Runtime", "OpenVINO", "Session", "Session, warm"
    caption = (
        "Seconds from loading to the first answer. Every cache is empty, except in the last column. "
        "A runtime's figure includes importing it."
    )
    report.print_table(caption, ["Network", *names], [[name, *cells(own, names, 1)] for name, own in first.items()])
