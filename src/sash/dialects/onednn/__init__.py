"""oneDNN's primitives, with explicit left and right padding and dilation counted from zero."""

from sash.dialects.onednn.convolution import convolution, deconvolution
from sash.dialects.onednn.pooling import pooling

__all__ = ["convolution", "deconvolution", "pooling"]
