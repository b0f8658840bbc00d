"""The one factory of programs, and their one cache."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar, cast

from sash.jit.target import current_target
from sash.runtime.layout import Layout
from sash.runtime.program import Program
from sash.runtime.steps import Operand

# A program takes a few kilobytes, and shares its code with others. So many hold a model of 60 layers at 64 sizes.
MOST_PROGRAMS = 4096

Built = TypeVar("Built", bound=Program)


def program_for(build: Callable[..., Built], problem: Hashable, *arguments: Hashable) -> Built:
    """Give `build(problem, *arguments, target)`. The key is the resolved problem, and never the call that led to it."""
    return cast(Built, _cached(build, problem, *arguments))


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _cached(build: Callable[..., Program], *arguments: Any) -> Program:
    return build(*arguments, current_target())


def numbered(inputs: Mapping[str, Layout], outputs: Mapping[str, Layout]) -> dict[str, Operand]:
    """The operands of a program that is called with these inputs and then these outputs."""
    return {name: Operand(number, layout) for number, (name, layout) in enumerate([*inputs.items(), *outputs.items()])}
