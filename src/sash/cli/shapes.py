"""Shapes as people paste them."""

import re
from typing import Any

from sash.cli.syntax import tidied
from sash.errors import SashError

LONGEST_SHAPE = 500  # characters
MOST_AXES = 32

# As in torch.Size(...), float32[...], shape=(...) and shape: torch.Size(...).
_WRAPPED = re.compile(r"(?:\w+ ?[=:] ?)?(?:[A-Za-z_][\w.]* ?)?(?:\((.*)\)|\[(.*)\])")
_SIZE = re.compile(r"0|[1-9][0-9]{0,17}")  # no leading zero: 1,024 is no shape
_SYMBOL = re.compile(r"""-1|\?|(['"]?)[A-Za-z_]\w*\1""")
_EXAMPLE = "Write it like 1,64,112,112 or 1x3x224x224."


def read_shape(text: str, *, takes_open_sizes: bool = False) -> tuple[tuple[Any, ...], bool]:
    """The shape, and whether its first size was left open, as N, None or -1. That counts as 1.

    Other sizes that are left open, if they may be, are None.
    """
    if len(text) > LONGEST_SHAPE:
        raise SashError(f"the shape has {len(text)} characters. Shorten it to at most {LONGEST_SHAPE}.")
    body = " ".join(tidied(text).split()).removesuffix(",")
    while wrapped := _WRAPPED.fullmatch(body):
        body = (wrapped[1] or wrapped[2] or "").strip()
    separator = " ?, ?" if "," in body else " ?[xX\u00d7*] ?| "
    words = re.split(separator, body.removesuffix(",").strip())
    if len(words) > MOST_AXES:
        raise SashError(f"the shape has {len(words)} axes. Pass at most {MOST_AXES}.")
    is_open = len(words) > 1 and bool(_SYMBOL.fullmatch(words[0]))
    for word in words[is_open:]:
        if not _SIZE.fullmatch(word) and not (takes_open_sizes and len(words) > 1 and _SYMBOL.fullmatch(word)):
            reason = "is not a size"
            if len(words) > 1 and _SYMBOL.fullmatch(word):
                reason = "needs a number, as only the batch may be left open"
            raise SashError(f"cannot read the shape {text!r:.80}: {word!r:.30} {reason}. {_EXAMPLE}")
    return (1,) * is_open + tuple(int(word) if word.isdigit() else None for word in words[is_open:]), is_open
