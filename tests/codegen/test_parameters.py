"""A size is never compiled in by accident."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest

from sash.codegen.parameters import RunTime, bind, split


@dataclass(frozen=True)
class Loop:
    size: object
    unroll: int = 4


class Pair(NamedTuple):
    first: int
    second: int


@pytest.mark.parametrize(
    "derive", [lambda n: n * 2, lambda n: 2 * n + 1, lambda n: 99 - n, lambda n: -n // 2, lambda n: n % 3]
)
def test_a_number_derived_from_a_parameter_is_a_parameter(derive):
    parameters = []
    assert split(Loop((derive(RunTime(3)),)), parameters) == split(Loop((derive(RunTime(8)),)), parameters)
    assert parameters == [derive(3), derive(8)]


def test_a_plain_number_is_compiled_in():
    assert split(Loop(RunTime(3), 4), []) != split(Loop(RunTime(3), 8), [])


def test_a_parameter_that_would_be_compiled_in_is_an_error():
    with pytest.raises(TypeError, match="inside a Pair would be compiled in"):
        bind(Loop(Pair(1, RunTime(2))), iter([]))
