"""The plain functions, which take arrays and return arrays."""

from sash.functional.convolution import conv, conv_transpose
from sash.functional.correlation import correlate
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
    "correlate",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "sum_pool",
]
