"""The plain functions as people write them, and NumPy's pad."""

from sash.dialects._pasting import NUMPY_PAD, Spelling, functions_of, own_prefix

SPELLINGS = [
    Spelling(f"{own_prefix('plain')}|sash|", functions_of("plain")),
    Spelling("np|numpy", pads={"pad": NUMPY_PAD}),
]
