"""What the padding of an axis holds, when it is not empty."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


@dataclass(frozen=True, slots=True)
class Border:
    """Padding that holds cells, with the meanings of `np.pad`. Windows treat these cells as they do the real ones.

        mode       left  | the axis | right
        constant   v v v | a b c d  | v v v
        reflect    d c b | a b c d  | c b a
        symmetric  c b a | a b c d  | d c b
        edge       a a a | a b c d  | d d d
        wrap       b c d | a b c d  | a b c

    In a corner where two constant borders meet, the value is that of the earlier axis.
    """

    mode: Mode
    value: float = 0.0  # Only the constant mode uses it.

    @property
    def repeats_cells(self) -> bool:
        """Whether each cell of the padding is a copy of a real one."""
        return self.mode != "constant"
