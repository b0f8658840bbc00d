"""MXNet's operators, named and spelled as in `mxnet.nd`, with the tensors left out."""

from sash.dialects.mxnet.convolution import Convolution, Deconvolution
from sash.dialects.mxnet.pooling import AdaptiveAvgPooling2D, Pooling

__all__ = ["AdaptiveAvgPooling2D", "Convolution", "Deconvolution", "Pooling"]
