"""The oracle: every operation in plain NumPy, one window at a time. Slow, and written to be read."""

from typing import Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from sash.problems import Array, Convolution, Pooling, Problem
from sash.reference.convolution import Arranged, convolve
from sash.reference.pooling import pool, unpool

__all__ = ["evaluate"]


class Resolvable(Protocol):
    def resolve(self, *inputs: Array) -> Problem: ...


def evaluate(op: Resolvable, *inputs: ArrayLike | None) -> Array | tuple[Array, Array]:
    """What `op(*inputs)` returns, computed without generated code. Sums are taken in float64."""
    arrays = [np.asanyarray(value) for value in inputs if value is not None]
    problem = op.resolve(*arrays)
    if isinstance(problem, Convolution):
        return convolve(cast(Arranged, op), problem, *map(np.asarray, arrays))
    if isinstance(problem, Pooling):
        return pool(problem, np.asarray(arrays[0]))
    return unpool(problem, np.asarray(arrays[0]), np.asarray(arrays[1]))
