"""Each framework's own words for an operation. None imports its framework, and each loads only when asked for."""

NAMES = ("torch", "onnx", "tensorflow", "mxnet", "paddle", "onednn", "plain")
