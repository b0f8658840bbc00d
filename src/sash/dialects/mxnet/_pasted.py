"""MXNet's operators, on arrays or on symbols."""

from sash.dialects._pasting import Spelling, functions_of, own_prefix

_PREFIX = rf"{own_prefix('mxnet')}|((mx|mxnet)\.)?(nd|ndarray|sym|symbol)(\.contrib)?|mx"

SPELLINGS = [Spelling(_PREFIX, functions_of("mxnet"), input=("data",))]
