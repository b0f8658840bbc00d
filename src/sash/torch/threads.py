"""PyTorch's own threads. Its idle OpenMP workers spin, so a second pool beside them would fight for the cores."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from sash.machine import is_forked
from sash.runtime.threads import Borrowed, Team, lent, pool
from sash.torch.private import native_library

_FOUNDER = None if is_forked() else os.getpid()


@functools.cache
def _borrowed() -> Borrowed | None:
    """libgomp hangs in a forked child, so there our own pool serves."""
    if os.getpid() != _FOUNDER:
        return None
    runtime = native_library and ctypes.CDLL(native_library)  # A lookup here finds the libraries that PyTorch loaded.
    if not runtime or not torch.backends.openmp.is_available() or not hasattr(runtime, "GOMP_parallel"):  # type: ignore[no-untyped-call]
        return None
    entries = runtime.GOMP_parallel, runtime.omp_get_thread_num
    return Borrowed(*(ctypes.cast(entry, ctypes.c_void_p).value or 0 for entry in entries))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_borrowed.cache_clear)


def _team() -> Team:
    return _borrowed() or pool(), torch.get_num_threads()


def on_pytorchs_threads(function: Callable[..., Any], *args: Any) -> Any:
    before, lent.team = lent.team, _team
    try:
        return function(*args)
    finally:
        lent.team = before
