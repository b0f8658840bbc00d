"""A convolution or its transpose as one thing: at each position, each phase of the output sums some shifted inputs."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from sash.errors import SashError
from sash.geometry.axes import Axis, ceil_div
from sash.jit.types import Type
from sash.problems import Convolution

MOST_PHASES = 2**16  # planning lists them one by one


class Link(NamedTuple):
    shift: int
    tap: int


@dataclass(frozen=True)
class Line:
    """Output position * len(phases) + r sums, over the links of phase r, input position * stride + shift."""

    inputs: int
    outputs: int
    stride: int = 1
    phases: tuple[tuple[Link, ...], ...] = ((Link(0, 0),),)  # each in order of shift
    axis: int = 0  # of the kernel

    @property
    def positions(self) -> int:
        return ceil_div(self.outputs, len(self.phases))

    @property
    def is_pointwise(self) -> bool:
        return self == Line(self.inputs, self.inputs, axis=self.axis)

    @property
    def taps(self) -> int:
        return sum(map(len, self.phases))


def _forward(axis: Axis, number: int) -> Line:
    links = tuple(Link(tap * axis.dilation - axis.left, tap) for tap in range(axis.kernel))
    return Line(axis.size, axis.outputs, axis.stride, (links,), number)


def _transposed(axis: Axis, number: int) -> Line:
    """Each tap reaches the outputs of one remainder by the stride, so no zeros are inserted and no writes overlap."""
    phases: list[list[Link]] = [[] for _ in range(min(axis.stride, axis.size))]
    for tap in reversed(range(axis.kernel)):
        steps, remainder = divmod(tap * axis.dilation - axis.left, axis.stride)
        if remainder < len(phases):
            phases[remainder].append(Link(-steps, tap))
    return Line(axis.outputs, axis.size, 1, tuple(map(tuple, phases)), number)


@dataclass(frozen=True)
class Contraction:
    groups: int
    filters: int  # of a group: the channels that are written
    channels: int  # and those that are read
    lines: tuple[Line, ...]  # the batch first
    element: Type
    working: Type
    planar: bool  # channels first

    @staticmethod
    def of(problem: Convolution, *, transposed: bool, planar: bool) -> "Contraction":
        if transposed and (phases := prod(min(axis.stride, axis.size) for axis in problem.windows)) > MOST_PHASES:
            raise SashError(
                f"strides that multiply to {phases} are past the limit of 2**16 for a transposed convolution or an "
                "input's gradient. Shrink them."
            )
        lines = [Line(problem.batch, problem.batch)]
        for number, axis in enumerate(problem.windows):
            line = (_transposed if transposed else _forward)(axis, number)
            if number and line.is_pointwise and lines[-1].is_pointwise:  # longer rows are quicker to move
                size = line.inputs * lines.pop().inputs
                line = Line(size, size)
            lines.append(line)
        sides = (problem.channels, problem.filters) if transposed else (problem.filters, problem.channels)
        types = Type.of(problem.dtype), Type.of(problem.working_dtype)
        return Contraction(problem.groups, *sides, tuple(lines), *types, planar)

    @property
    def taps(self) -> int:
        return prod(line.taps for line in self.lines)
