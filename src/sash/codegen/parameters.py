"""Run-time parameters: the numbers of a schedule that its code reads when it runs. All else is compiled in."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

Dataclass = TypeVar("Dataclass")


def _staying_run_time(operation: Callable[..., Any]) -> Any:
    def method(*operands: Any) -> Any:
        result = operation(*operands)
        return result if result is NotImplemented else RunTime(result)

    return method


class RunTime(int):
    """A run-time parameter. Arithmetic on one gives another, so no size is compiled in by accident."""

    __slots__ = ()

    __add__, __radd__, __sub__, __rsub__, __mul__, __rmul__, __floordiv__, __rfloordiv__, __mod__, __rmod__, __neg__ = (
        _staying_run_time(getattr(int, f"__{name}__"))
        for name in ("add", "radd", "sub", "rsub", "mul", "rmul", "floordiv", "rfloordiv", "mod", "rmod", "neg")
    )


class Address(RunTime):
    """The address of something that the planner made, such as a table. It keeps that alive."""

    owners: tuple[object, ...]

    def __new__(cls, address: int, *owners: object) -> "Address":
        self = super().__new__(cls, address)
        self.owners = owners
        return self


def at_run_time(schedule: Dataclass, *compiled_in: str) -> Dataclass:
    """A copy of a dataclass in which each field that is a plain integer, but for those named, is a parameter."""
    fields = {
        name: RunTime(value) if type(value) is int and name not in compiled_in else value
        for name, value in vars(schedule).items()
    }
    return type(schedule)(**fields)


def split(node: Any, parameters: list[int]) -> Hashable:
    """Give what a schedule compiles in, and append its run-time parameters to the list.

    They may lie in plain tuples, and in dataclasses without slots. Other objects are compiled in as a whole.
    """
    fixed: list[Hashable] = [type(node)]
    for child in node if type(node) is tuple else vars(node).values():
        kind: Any = type(child)
        if kind is RunTime or kind is Address:
            parameters.append(child)
            child = ...
        elif kind is not int and _is_searched(kind):
            child = split(child, parameters)
        fixed.append(child)
    return tuple(fixed)


def bind(node: Any, values: Iterator[Any]) -> Any:
    """A copy of the schedule with the values in place of its run-time parameters, in the order that `split` has."""
    if isinstance(node, RunTime):
        return next(values)
    kind: Any = type(node)
    if not _is_searched(kind):
        _require_constant(node, kind)
        return node
    if kind is tuple:
        return tuple(bind(child, values) for child in node)
    return kind(**{name: bind(child, values) for name, child in vars(node).items()})


@functools.cache
def _is_searched(kind: type) -> bool:
    return kind is tuple or (hasattr(kind, "__dataclass_fields__") and "__slots__" not in vars(kind))


def _require_constant(node: Any, owner: type) -> None:
    """Code is cached under the text of what it compiles in, so that text must say everything."""
    if isinstance(node, RunTime):
        raise TypeError(f"a run-time parameter inside a {owner.__name__} would be compiled in")
    if isinstance(node, tuple):
        children = node
    elif hasattr(node, "__dataclass_fields__"):
        children = tuple(getattr(node, name) for name in node.__dataclass_fields__)
    elif node is None or type(node) in (int, bool, float, str):
        children = ()
    else:
        raise TypeError(f"a schedule holds numbers, text, tuples and dataclasses, not a {type(node).__name__}")
    for child in children:
        _require_constant(child, owner)
