"""Operations on Dask arrays. Nothing imports `graphs`, or what is built on it, before it meets one."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from sash.geometry.axes import Shape
from sash.problems import Array, DType

Region = tuple[slice, ...]

_MOST_AXES = 64  # NumPy's


class Store(Protocol):
    """An array of which any region can be read, from any process."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    def read(self, region: Region, /) -> Array: ...


def any_lazy(values: Iterable[Any]) -> bool:
    """Whether reading one of them as an array would have Dask compute it."""
    for value in values:
        if type(value) is np.ndarray or value is None:
            continue
        for _ in range(_MOST_AXES):  # a list of planes is told by its first
            if not (isinstance(value, list | tuple) and value):
                break
            value = value[0]
        if hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None:
            return True
    return False
