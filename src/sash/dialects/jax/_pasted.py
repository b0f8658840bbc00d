"""The convolutions of `lax` as people write them, and JAX's pad."""

from typing import Any

from sash.dialects._pasting import NUMPY_PAD, Spelling, bound, functions_of, own_prefix
from sash.dialects.jax.convolution import UNREAD, conv_general_dilated


def _with_arguments(*names: str) -> Any:
    """A function of `lax` that takes only these of the general one's arguments."""
    order = ("window_strides", "padding", *names, "precision", "preferred_element_type")
    return lambda *args, **keywords: conv_general_dilated(**bound(order, args, keywords, 2))


SPELLINGS = [
    Spelling(
        rf"{own_prefix('jax')}|(jax\.)?lax",
        functions_of("jax")
        | {"conv": _with_arguments(), "conv_with_general_padding": _with_arguments("lhs_dilation", "rhs_dilation")},
        input=("lhs",),
        weight=("rhs",),
        bias=(),
        unread=UNREAD,
        effects="preferred_element_type",
    ),
    Spelling(r"jnp|jax\.numpy", pads={"pad": NUMPY_PAD}),
]
