"""Operations on Dask arrays. The other modules here import Dask, so nothing imports them before it meets one."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def any_lazy(values: Iterable[Any]) -> bool:
    """Whether reading one of them as an array would have Dask compute it."""
    for value in values:
        if type(value) is np.ndarray or value is None:
            continue
        if hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None:
            return True
    return False
