"""Each framework as a target: the calls that it offers, those that it gets wrong, and how it spells a step."""

NAMES = ("torch", "onnx", "tensorflow", "keras", "jax", "paddle", "mxnet", "onednn")
