"""The plain functions as people write them, and NumPy's pad."""

from sash.dialects._pasting import NUMPY_PAD, Spelling, functions_of, own_prefix

# The commands are about the layers of networks, and know no correlation.
SPELLINGS = [
    Spelling(
        f"{own_prefix('plain')}|sash|",
        {name: own for name, own in functions_of("plain").items() if name != "correlate"},
    ),
    Spelling("np|numpy", pads={"pad": NUMPY_PAD}),
]
