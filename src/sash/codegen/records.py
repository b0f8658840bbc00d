"""Records: named tuples that lie in memory as 64-bit words, such as the rows of a table or the arguments of a call.

A field is an `Index`, a `Pointer`, another record, or a tuple of fixed length of those.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, Generic, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sash.codegen.parameters import Address
from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64
from sash.jit.values import Index, as_value
from sash.runtime.memory import address

Record = TypeVar("Record", bound=tuple[Any, ...])


def record_table(records: Sequence[tuple[Any, ...]]) -> Address:
    """Put records that hold other records into memory."""
    return table([[*_flattened(record)] for record in records])


def table(rows: ArrayLike | Sequence[Any], dtype: DTypeLike = np.int64) -> Address:
    """Put numbers, or flat records of numbers, into memory. Addresses among them stay alive with the table."""
    words = np.ascontiguousarray(rows, dtype)
    return Address(address(words), words, rows)


class Records(Generic[Record]):
    """Generated code's view of consecutive records."""

    def __init__(self, code: Builder, kind: type[Record], start: Pointer | Index) -> None:
        self._code, self._kind = code, kind
        self._words = start.of(I64) if isinstance(start, Pointer) else code.pointer(start, I64)

    def __getitem__(self, number: Index) -> Record:
        words = self._words + number * _length(self._kind)
        record: Record = self._read(self._kind, ((words + word).load() for word in count()))
        return record

    def _read(self, kind: Any, words: Iterator[Index]) -> Any:
        if fields := _fields(kind):
            values = [self._read(field, words) for field in fields]
            return tuple(values) if get_origin(kind) is tuple else kind(*values)
        return self._code.pointer(next(words)) if kind is Pointer else next(words)


def on_stack(code: Builder, record: tuple[Any, ...]) -> Pointer:
    """Write a record where another function can read it."""
    values = list(_flattened(record))
    words = code.stack(len(values))
    for word, value in enumerate(values):
        (words + word).store(value.as_integer() if isinstance(value, Pointer) else as_value(code, value))
    return words


def _flattened(record: tuple[Any, ...]) -> Iterator[Any]:
    for field in record:
        yield from _flattened(field) if isinstance(field, tuple) else [field]


def _fields(kind: Any) -> tuple[Any, ...]:
    if get_origin(kind) is tuple:
        return get_args(kind)
    return tuple(kind.__annotations__.values()) if hasattr(kind, "_fields") else ()


@functools.cache
def _length(kind: Any) -> int:
    return sum(map(_length, _fields(kind))) or 1
