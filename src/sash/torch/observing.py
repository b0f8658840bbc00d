"""Showing sash's work to those who watch it: `torch.profiler`, and `report`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.autograd import profiler

from sash.graph.profile import Profile
from sash.torch.calls import Call
from sash.torch.private import is_profiling

# While `report` runs, the last of each list is told of every window that is called, or every network that is run.
calls: list[Callable[[Call, tuple[Any, ...]], None]] = []
networks: list[Callable[[Profile], None]] = []
_readers: list[None] = []


@contextmanager
def on_pytorchs_operators() -> Iterator[None]:
    """Meanwhile, sash leaves each window to PyTorch wherever a function mode is on, so that the mode sees it."""
    _readers.append(None)
    try:
        yield
    finally:
        _readers.pop()


def is_being_read() -> bool:
    return bool(_readers)


def profiled(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Naming a range takes ten microseconds, so that is done only while the profiler is on."""
    if not is_profiling():
        return function(*args)
    with profiler.record_function(name):
        return function(*args)
