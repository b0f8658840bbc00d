"""The way from Python into generated code: a built-in function, itself generated.

ctypes takes two microseconds to convert a call's arguments, as long as a small step takes to run. Of Python, this uses
only the stable ABI.
"""

import ctypes
from collections.abc import Callable
from typing import cast

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64, POINTER, U8, Type
from sash.jit.values import Index, Value
from sash.problems import Array
from sash.runtime.dispatch import PYTHON
from sash.runtime.interpreter import RUN_ARGUMENTS
from sash.runtime.memory import DATA_OFFSET

_FUNCTIONS = ("PyLong_AsVoidPtr", "PyLong_FromLongLong", "PyEval_SaveThread", "PyEval_RestoreThread")
_INT_TYPE = PYTHON + len(_FUNCTIONS)  # the pool's word after their addresses
_TYPE_OFFSET = object.__basicsize__ - 8  # an object's header ends with its type
_METH_FASTCALL = 0x80

# The arguments from this one on are copied into the operand table. It is the arena, and the table lies at its start.
_TABLE_STARTS = 5


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def emit(code: Builder) -> None:
    """enter(pool, arguments, count) calls `run` without the GIL. An argument is an int, or an array for its address."""
    with code.function("enter", POINTER, POINTER, I64) as (words, arguments, count):
        pool = _field(words, DATA_OFFSET, POINTER)
        as_address, as_int, release, acquire = (_field(pool, 8 * word, POINTER) for word in range(PYTHON, _INT_TYPE))
        values, table = code.stack(_TABLE_STARTS + 1), code.variable(0)
        with code.loop(0, count) as number:
            argument, value = _field(arguments, number * 8, POINTER), code.variable(0)
            for is_int in code.cases(_field(argument, _TYPE_OFFSET).equals(_field(pool, 8 * _INT_TYPE))):
                value.set(code.call(I64, as_address, argument) if is_int else _field(argument, DATA_OFFSET))
            with code.when(number <= _TABLE_STARTS):
                (values + number).store(value.get())
                table.set(value.get())
            with code.when(number >= _TABLE_STARTS):
                (code.pointer(table.get(), I64) + (number - _TABLE_STARTS)).store(value.get())
        types = RUN_ARGUMENTS[1:]
        state = code.call(POINTER, release)
        status = code.call(I64, "run", pool, *((values + number).of(type).load() for number, type in enumerate(types)))
        code.call(None, acquire, state)
        code.leave(code.call(I64, as_int, status))


def _field(base: Value, offset: Index, type: Type = I64) -> Value:
    return (Pointer(base, U8) + offset).of(type).load()


def built_in(enter: int, pool: Array) -> Callable[..., int]:
    """function(program, threads, position, budget, scratch, arena, *operands) is `run` on the pool with these words."""
    addresses = [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value for name in _FUNCTIONS]
    pool[PYTHON : _INT_TYPE + 1] = [*addresses, id(int)]
    definition = _MethodDef(b"run", enter, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # the function points to it, and does not own it
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return cast(Callable[..., int], create(ctypes.addressof(definition), pool, None))
