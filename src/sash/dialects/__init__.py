"""Each framework's own words for an operation. None imports its framework, and each loads only when asked for."""

from importlib import import_module
from types import ModuleType

NAMES = ("torch", "onnx", "tensorflow", "keras", "jax", "flax", "mxnet", "paddle", "onednn", "plain")


def __getattr__(name: str) -> ModuleType:
    """So that `import sash` is enough for `sash.dialects.plain`, whatever has been called before."""
    if name not in NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
