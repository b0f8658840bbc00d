"""Sliding-window operators for the CPU: each framework's exact answer, from vector code generated at run time."""

from typing import TYPE_CHECKING

from sash import reference
from sash.errors import SashError
from sash.functional import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    conv,
    conv_transpose,
    lp_pool,
    max_pool,
    max_unpool,
    min_pool,
    sum_pool,
)
from sash.ops.convolution import set_winograd
from sash.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "SashError",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "conv",
    "conv_transpose",
    "get_num_threads",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "reference",
    "set_num_threads",
    "set_winograd",
    "sum_pool",
    "translate",
]

if TYPE_CHECKING:
    from sash.porting.translation import translate
else:

    def __getattr__(name):
        if name != "translate":
            raise AttributeError(f"module 'sash' has no attribute {name!r}")
        from sash.porting.translation import translate

        return translate
