"""What the strategies have in common: each is a choice with a packing of the weights and an expected cost."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from math import prod

from sash.geometry.axes import Shape
from sash.kernels.schedule import Schedule
from sash.plans.convolution.packing import Packing
from sash.plans.convolution.tiling import Tiling
from sash.problems import Array
from sash.runtime.lazy import cached_property


class Choice(ABC):
    packing: Packing

    @property
    @abstractmethod
    def cycles(self) -> float: ...

    @property
    def least_cycles(self) -> float:
        """A bound that takes no search."""
        return self.cycles

    @abstractmethod
    def schedule(self, *, accumulate: bool = False) -> Schedule: ...


class TiledChoice(Choice):
    """One that moves patches through scratch."""

    tiling: Tiling
    units: Shape  # a tile's extents are multiples of these
    positions_a_row: float = 1  # that one row of a register tile computes
    setup_cycles: float = 0

    @abstractmethod
    def cost(self, extents: list[Array]) -> tuple[Array, Array]:
        """A tile's cycles, and its share of the scratch allowed."""

    @cached_property
    def _best(self) -> tuple[Shape, float]:
        return self.tiling.best(self.cost, prod(self.tiling.blocking.counts[:2]), self.units)

    @property
    def extents(self) -> Shape:
        return self._best[0]

    @property
    def cycles(self) -> float:
        return self._best[1] + self.setup_cycles

    @property
    def least_cycles(self) -> float:
        """Of the multiply-adds alone."""
        rows = prod(line.positions for line in self.tiling.lines) / self.positions_a_row
        return rows * self.packing.size / self.tiling.blocking.tile.lanes / 2 + self.setup_cycles


def cheapest(choices: Iterable[Choice]) -> Choice:
    best, *others = sorted(choices, key=lambda choice: choice.least_cycles)
    for choice in others:
        if choice.least_cycles < best.cycles and choice.cycles < best.cycles:
            best = choice
    return best
