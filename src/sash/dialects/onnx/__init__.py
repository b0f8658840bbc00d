"""ONNX's operators, with their attributes as keywords."""

from sash.dialects.onnx.convolution import Conv, ConvTranspose
from sash.dialects.onnx.pooling import (
    AveragePool,
    GlobalAveragePool,
    GlobalLpPool,
    GlobalMaxPool,
    LpPool,
    MaxPool,
    MaxUnpool,
)
from sash.dialects.onnx.quantised import ConvInteger, QLinearConv

__all__ = [
    "AveragePool",
    "Conv",
    "ConvInteger",
    "ConvTranspose",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "QLinearConv",
]
