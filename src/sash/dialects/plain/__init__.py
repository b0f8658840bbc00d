"""The plain functions as operations: the same arguments, with the arrays left out."""

from sash.dialects.plain.convolution import conv, conv_transpose
from sash.dialects.plain.correlation import correlate
from sash.dialects.plain.pooling import (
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
