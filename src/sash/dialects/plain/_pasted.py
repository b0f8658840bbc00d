"""The plain functions as people write them, and NumPy's pad."""

from typing import Any

from sash.dialects._pasting import NUMPY_PAD, Spelling, functions_of, own_prefix
from sash.errors import SashError


def _refuse_correlation(*args: Any, **keywords: Any) -> Any:
    raise SashError("the commands take no correlate. Call sash.correlate in Python, where it takes Dask arrays too.")


SPELLINGS = [
    Spelling(
        f"{own_prefix('plain')}|sash|",
        functions_of("plain") | {"correlate": _refuse_correlation},
    ),
    Spelling("np|numpy", pads={"pad": NUMPY_PAD}),
]
