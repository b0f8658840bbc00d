"""What every strategy of convolution offers the planner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from sash.convolution.contraction import ImageSizes
from sash.convolution.packing import Packing
from sash.runtime.steps import Operand, Step


class Strategy(ABC):
    """One way to compute one contraction. It is made once for a layer, and then serves inputs of every size."""

    name: str
    packing: Packing
    is_preferred = False  # If it takes a size at all, it is chosen whatever the others' estimates.
    transforming_cycles: float = 0  # Packing the weights takes so much longer than copying them.

    @abstractmethod
    def cycles(self, sizes: ImageSizes) -> float:
        """Estimate the time on one thread. Infinity declines these sizes."""

    @abstractmethod
    def step(self, sizes: ImageSizes, operands: Mapping[str, Operand]) -> Step:
        """The operands are the source, the packed weights, the destination, and those of the epilogue."""
