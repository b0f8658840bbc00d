"""JAX's convolutions, named and spelled as in `jax.lax`, with the arrays left out."""

from sash.dialects.jax.convolution import conv_general_dilated, conv_transpose

__all__ = ["conv_general_dilated", "conv_transpose"]
