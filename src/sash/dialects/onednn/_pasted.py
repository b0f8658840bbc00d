"""oneDNN has no Python of its own, so its calls are written as the dialect has them."""

from sash.dialects._pasting import Spelling, functions_of, own_prefix

SPELLINGS = [Spelling(own_prefix("onednn"), functions_of("onednn"))]
