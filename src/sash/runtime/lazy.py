"""Attributes that are computed when first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


class cached_property(Generic[Result]):
    """As in functools from Python 3.12. That of 3.11 holds a lock, which a child forked meanwhile never gets."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        result: Result = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return result
