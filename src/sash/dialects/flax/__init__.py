"""Flax's pools and layers, named and spelled as in `flax.linen`. An operation takes the input, then the weights."""

from sash.dialects.flax.convolution import Conv, ConvTranspose
from sash.dialects.flax.pooling import avg_pool, max_pool, min_pool

__all__ = ["Conv", "ConvTranspose", "avg_pool", "max_pool", "min_pool"]
