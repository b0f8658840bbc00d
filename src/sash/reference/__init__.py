"""The oracle: every operation in plain NumPy, one window at a time. Slow, and written to be read."""

from collections.abc import Callable
from typing import Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from sash.problems import Array, Convolution, Correlation, Pooling, Problem
from sash.quantisation import QuantisedCall
from sash.reference.convolution import Arranged, convolve, convolve_bytes
from sash.reference.correlation import correlate
from sash.reference.pooling import pool, unpool

__all__ = ["evaluate"]


class Resolvable(Protocol):
    def resolve(self, *inputs: Array) -> Problem: ...


@runtime_checkable
class MayTakeBytes(Protocol):
    convolve: Arranged

    def resolve_bytes(self, *inputs: ArrayLike | None) -> QuantisedCall | None: ...


@runtime_checkable
class Rearranging(Protocol):
    core: Resolvable

    def run_with(self, run: Callable[..., Array], /, *inputs: ArrayLike | None) -> Array: ...


def evaluate(op: Resolvable, *inputs: ArrayLike | None) -> Array | tuple[Array, Array]:
    """What `op(*inputs)` returns, computed without generated code. Sums are taken in float64 or int64."""
    if isinstance(op, Rearranging):
        return op.run_with(lambda *arrays: cast(Array, evaluate(op.core, *arrays)), *inputs)
    if isinstance(op, MayTakeBytes) and (call := op.resolve_bytes(*inputs)):
        return convolve_bytes(op.convolve, call)
    arrays = [np.asanyarray(value) for value in inputs if value is not None]
    problem = op.resolve(*arrays)
    if isinstance(problem, Convolution):
        return convolve(cast(Arranged, op), problem, *map(np.asarray, arrays))
    if isinstance(problem, Correlation):
        return correlate(problem, *map(np.asarray, arrays))
    if isinstance(problem, Pooling):
        return pool(problem, np.asarray(arrays[0]))
    return unpool(problem, np.asarray(arrays[0]), np.asarray(arrays[1]))
