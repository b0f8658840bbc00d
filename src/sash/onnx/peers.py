"""The other runtimes, set up as `sash bench` and the benchmarks race them: on sash's number of threads."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sash.runtime.threads import get_num_threads

Run = Callable[[Mapping[str, Any]], Sequence[Any]]


def onnxruntime(model: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = get_num_threads(), 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def openvino(model: Path, *, in_bfloat16: bool = False) -> Run:
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # Importing it would send telemetry.
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if in_bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def installed() -> dict[str, Callable[[Path], Run]]:
    peers: dict[str, Callable[[Path], Run]] = {"ONNX Runtime": onnxruntime, "OpenVINO": openvino}
    return {name: load for name, load in peers.items() if find_spec(load.__name__)}
