"""The plain functions, which take arrays and return arrays."""

from sash.functional.convolution import conv, conv_transpose
from sash.functional.pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    max_unpool,
    min_pool,
    sum_pool,
)

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "conv",
    "conv_transpose",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "sum_pool",
]
