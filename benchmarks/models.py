"""Whole PyTorch models, with and without sash.torch.accelerate. Needs torch, transformers, onnx and onnxruntime."""

import copy
import statistics
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

from . import report
from .measure import in_fresh_process, median_seconds, threads, timed

ROUNDS = 8


def assert_same(got, expected) -> None:
    import torch

    torch.testing.assert_close(torch.as_tensor(got), expected, rtol=0, atol=1e-3 * float(expected.abs().max()))


def fastest(*calls) -> list[float]:
    """In turns, so that a busy moment of the machine falls on all alike."""
    return [
        min(times) for times in zip(*([median_seconds(call) for call in calls] for _ in range(ROUNDS)), strict=True)
    ]


def time_sash(name: str, *, only_first: bool = False) -> list[float]:
    """Seconds for the first call on sash, then for a warm call in PyTorch and on sash. The two share threads."""
    import torch

    import sash.torch

    from .networks import build

    model, x = build(name)
    accelerated = sash.torch.accelerate(copy.deepcopy(model), frozen=True)
    with torch.inference_mode():
        expected = model(x)
        first, got = timed(partial(accelerated, x))
        assert_same(got, expected)
        return [first] if only_first else [first, *fastest(partial(model, x), partial(accelerated, x))]


def time_others(name: str) -> list[float]:
    """Seconds for a warm call under torch.compile, and in ONNX Runtime."""
    import onnxruntime
    import torch

    from .networks import build

    model, x = build(name)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        expected, compiled, path = model(x), torch.compile(model), str(Path(folder, "model.onnx"))
        assert_same(compiled(x), expected)
        (inductor,) = fastest(partial(compiled, x))
        torch.onnx.export(model, (x,), path, dynamo=False, input_names=["x"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads()
        run = partial(onnxruntime.InferenceSession(path, options).run, None, {"x": x.numpy()})
        assert_same(run()[0], expected)
        return [inductor, *fastest(run)]


def run(match: str, peers: bool) -> None:
    from .networks import NETWORKS

    report.print_setup({name: version(name) for name in ("torch", "transformers", "onnxruntime")})
    rows, ratios = [], []
    for name in (name for name in NETWORKS if match in name):
        with tempfile.TemporaryDirectory() as cache:
            in_process = partial(in_fresh_process, environment={"SASH_CACHE_DIR": cache})
            cold, eager, ours = in_process(time_sash, name)
            (warm,) = in_process(partial(time_sash, only_first=True), name)
        others = [f"{seconds * 1e3:.1f}" for seconds in in_fresh_process(time_others, name)] if peers else []
        ratios.append(eager / ours)
        times = f"{eager * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{ratios[-1]:.2f}"
        rows.append([name, *times, *others, f"{cold * 1e3:,.0f}", f"{warm * 1e3:,.0f}"])
    others = ["torch.compile", "ONNX Runtime"] * peers
    header = ["Model", "PyTorch", "sash", "Ratio", *others, "First call, cold", "First call, warm"]
    caption = "Milliseconds for one 224x224 image, with `frozen=True`. Cold and warm refer to the code cache."
    report.print_table(caption, header, rows)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.")
