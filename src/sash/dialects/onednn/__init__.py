"""oneDNN's primitives, with explicit left and right padding and dilation counted from zero."""

from sash.dialects.onednn.pooling import pooling

__all__ = ["pooling"]
