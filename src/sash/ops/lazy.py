"""What operations do about Dask arrays before they hand them over. Dask is imported only once one has come."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sash.chunked import any_lazy
from sash.errors import SashError
from sash.ops.operation import Operation, Out, blaming


def outlined(op: Operation, inputs: Sequence[Any]) -> Sequence[Any]:
    """With each Dask array replaced by zeros of its shape and type that take no memory, for the usual checks."""
    if not any_lazy(inputs):
        return inputs
    from sash.chunked.graphs import as_lazy

    with blaming(op):
        return [
            np.broadcast_to(np.zeros((), as_lazy(value).dtype), value.shape) if any_lazy([value]) else value
            for value in inputs
        ]


def operands(op: Operation, inputs: Sequence[Any], out: Out, accumulate: bool) -> list[Any]:
    """Inputs that have passed the checks, all as Dask arrays."""
    from sash.chunked.graphs import as_lazy

    if out is not None or accumulate:
        raise SashError(
            f"{op}: the result for a Dask array is lazy, so out= and accumulate= do not apply. "
            "Write result.store(out), or total + result."
        )
    return [as_lazy(value if any_lazy([value]) else np.array(value)) for value in inputs if value is not None]


def result(array: Any) -> Any:
    from sash.chunked.graphs import for_user

    return for_user(array)


def refuse(op: Operation, values: Sequence[Any], what: str) -> None:
    """Where a Dask array would otherwise be computed, whatever its size."""
    if any_lazy(values):
        raise SashError(f"{op}: {what} cannot take a Dask array. If it fits in memory, pass x.compute().")
