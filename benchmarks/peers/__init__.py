"""The libraries that sash is raced against. Each is imported late: any may be missing, and each has its own process."""

from importlib.metadata import PackageNotFoundError, version

# The runtimes are fed a model, which takes the onnx package to build.
DISTRIBUTIONS = {"PyTorch": ["torch"], "ONNX Runtime": ["onnxruntime", "onnx"], "OpenVINO": ["openvino", "onnx"]}


def installed() -> dict[str, str]:
    """The version of each Python peer that can run here."""
    found = {}
    for name, distributions in DISTRIBUTIONS.items():
        try:
            found[name], *_ = map(version, distributions)
        except PackageNotFoundError:
            continue
    return found
