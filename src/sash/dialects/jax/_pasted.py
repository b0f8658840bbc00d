"""The convolutions of `lax` as people write them, and JAX's pad."""

from typing import Any

from sash.dialects._pasting import NUMPY_PAD, Spelling, functions_of, own_prefix
from sash.dialects.jax.convolution import UNREAD, conv_general_dilated


def _conv(window_strides: Any, padding: Any, **others: Any) -> Any:
    return conv_general_dilated(window_strides, padding, **others)


SPELLINGS = [
    Spelling(
        rf"{own_prefix('jax')}|(jax\.)?lax",
        functions_of("jax") | {"conv": _conv, "conv_with_general_padding": conv_general_dilated},
        input=("lhs",),
        weight=("rhs",),
        bias=(),
        unread=UNREAD,
        effects="preferred_element_type",
    ),
    Spelling(r"jnp|jax\.numpy", pads={"pad": NUMPY_PAD}),
]
