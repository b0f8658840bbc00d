"""Sliding-window operators for the CPU: each framework's exact answer, from vector code generated at run time."""

import importlib
from typing import TYPE_CHECKING

from sash.errors import SashError
from sash.jit.binding import lock as _lock

__all__ = [
    "SashError",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "compare",
    "conv",
    "conv_transpose",
    "correlate",
    "get_num_threads",
    "layers",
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
    from sash import reference
    from sash.functional import (
        adaptive_avg_pool,
        adaptive_max_pool,
        avg_pool,
        conv,
        conv_transpose,
        correlate,
        lp_pool,
        max_pool,
        max_unpool,
        min_pool,
        sum_pool,
    )
    from sash.ops.convolution import set_winograd
    from sash.porting.compare import compare
    from sash.porting.models.reading import layers
    from sash.porting.translation import translate
    from sash.runtime.threads import get_num_threads, set_num_threads
else:
    # A name's module is imported when it is first used, so a program pays only for the parts that it needs.
    _HOMES = {
        "compare": "porting.compare",
        "get_num_threads": "runtime.threads",
        "layers": "porting.models.reading",
        "set_num_threads": "runtime.threads",
        "set_winograd": "ops.convolution",
        "translate": "porting.translation",
    }

    def _load(module):
        with _lock:  # or a child forked meanwhile would wait for ever for the import to end
            return importlib.import_module(f"sash.{module}")

    def __getattr__(name):
        if name in ("dialects", "reference"):
            return _load(name)
        if name not in __all__:
            raise AttributeError(f"module 'sash' has no attribute {name!r}")
        value = globals()[name] = getattr(_load(_HOMES.get(name, "functional")), name)
        return value

    def __dir__():
        return __all__
