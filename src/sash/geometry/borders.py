"""What the padding of an axis holds, when it is not empty."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Mode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
MODES: dict[str, Mode] = {mode: mode for mode in get_args(Mode)}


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

    def __post_init__(self) -> None:
        """The two zeros are equal, and so share compiled code. Without this, the first call would set the sign."""
        object.__setattr__(self, "value", self.value or abs(self.value))

    @property
    def repeats_cells(self) -> bool:
        """Whether each cell of the padding is a copy of a real one."""
        return self.mode != "constant"

    @property
    def contents(self) -> str:
        if not self.repeats_cells:
            return f"{self.value:g}"
        copies = {"reflect": "reflected", "symmetric": "symmetrically reflected", "edge": "repeated", "wrap": "wrapped"}
        return f"{copies[self.mode]} cells"

    def least_size(self, width: int) -> int:
        """The shortest axis that gives so wide a border without being mirrored or wrapped twice."""
        return {"constant": 0, "edge": 1, "reflect": width + 1}.get(self.mode, width)

    def sources(self, positions: Iterable[int], size: int) -> list[int]:
        return [self.source_of(position, size) for position in positions]

    def source_of(self, position: int, size: int) -> int:
        """The cell that a position repeats."""
        if self.mode == "edge":
            return min(max(position, 0), size - 1)
        if self.mode == "wrap":
            return position % size
        if self.mode == "reflect":
            return min(position % max(2 * size - 2, 1), -position % max(2 * size - 2, 1))
        return min(position % (2 * size), (-1 - position) % (2 * size))
