"""What a target is asked, and what it is given to write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, Windows
from sash.geometry.borders import Mode
from sash.geometry.policies import Numbering, Reduction
from sash.geometry.sizes import Sizes, condition, share
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.viewed import as_viewed
from sash.ops.weights import KernelLast, WeightOrder
from sash.porting.steps import Step
from sash.porting.weights import Conversion
from sash.problems import Convolution

Entry = TypeVar("Entry")
Made = TypeVar("Made", bound=Operation)
Offers = Iterable[Callable[[], Made]]  # guesses, best first: the dialect may refuse one, and decides what it means
Outputs = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class TargetSteps:
    """All shapes are in the target's layout."""

    op: Operation  # the source
    steps: Sequence[Step]
    order: Shape  # This is the source's axis at each place of the input.
    sizes: dict[str, Sizes]  # by the name of each axis of the input
    checked: tuple[str, ...]  # Along these axes the source takes sizes for which the steps do not hold.
    result: dict[str, int]
    unbatched: bool  # the input lacks the batch axis that the steps expect
    indices: str | None  # their type
    parameters: dict[str, Shape]
    conversion: Conversion | None
    is_line: bool = False  # It is to stand in a model, and not in a function of its own.

    def claim(self, name: str) -> str:
        sizes = self.sizes[name]
        return f"any {name}" if share(sizes) == 1 and sizes.start <= 1 else condition(sizes, name)

    def remarks(self) -> list[str]:
        """What the translation says of itself. The first holds the caller's text, in ASCII and on one line."""
        plus = " plus a bias" * (len(self.parameters) > 1 and not getattr(as_viewed(self.op).core, "takes_bias", True))
        remarks = [
            f"Exactly {self.op!a}{plus}.",
            f"Holds for finite float32 x of shape ({', '.join(self.sizes)}): {', '.join(map(self.claim, self.sizes))}.",
        ]
        if self.conversion:
            origin = "convert_weight gives it" if self.conversion.statements() else "in the source"
            remarks.append(f"The weight has shape {self.conversion.shape}, as {origin}.")
        return remarks

    def conversion_remarks(self) -> list[str]:
        """For a target whose text is not Python."""
        statements = self.conversion.statements() if self.conversion else []
        return [f"convert_weight, in NumPy: {'; '.join(statements)}"] * bool(statements)


class TargetFramework(ABC):
    name: str
    channels_last = False
    composes = True  # else a translation is one call, and factors for its result
    takes_empty_batch = True
    pad_modes: ClassVar[Mapping[Mode, str]] = {}  # These are its names for the pads that repeat cells.
    states_remainders = True  # else an axis has any size from some least one, or one size
    reads_sizes = False  # Its code can work out a pad or a table from the input's size.

    def shape(self, batch: int, channels: int, sizes: Shape) -> Shape:
        return (batch, *sizes, channels) if self.channels_last else (batch, channels, *sizes)

    def axes(self, rank: int) -> range:
        """The spatial axes, counted from the end."""
        return range(-rank - self.channels_last, -self.channels_last)

    @abstractmethod
    def pools(self, reduction: Reduction, axes: Sequence[Axis], numbering: Numbering | None) -> Offers[Pool]: ...

    def adaptive_pools(self, reduction: Reduction, outputs: Outputs, numbering: Numbering | None) -> Offers[Pool]:
        return ()

    @abstractmethod
    def convolutions(self, problem: Convolution) -> Offers[Convolve]: ...

    def grown(self, op: Convolve, cells: Shape) -> Convolve:
        """What the written call comes to when the input has so many more cells on each spatial axis."""
        return op

    def pools_rightly(self, op: Pool, windows: Sequence[Windows]) -> bool:
        """False where the real framework refuses what its dialect takes, or departs from it."""
        return True

    def convolves_rightly(self, op: Convolve, windows: Sequence[Axis]) -> bool:
        return True

    def takes_groups(self, problem: Convolution) -> bool:
        return True

    def takes_dilation(self, problem: Convolution) -> bool:
        return True

    def weight_order(self, problem: Convolution) -> WeightOrder:
        return KernelLast(None, "groups", problem.groups).order(len(problem.windows))

    def flips_kernel(self, problem: Convolution) -> bool:
        return False

    @abstractmethod
    def line(self, program: TargetSteps) -> str:
        """The steps alone, on one line."""

    @abstractmethod
    def write(self, program: TargetSteps) -> tuple[str, dict[str, Any]]:
        """The text to show, and this target's fields of a Translation."""


def built(offers: Offers[Made]) -> Iterator[Made]:
    """Each offer that the dialect takes, once."""
    seen = set()
    for offer in offers:
        try:
            op = offer()
        except SashError:
            continue
        if op not in seen:
            seen.add(op)
            yield op


def each(axes: Sequence[Axis], name: str) -> Shape:
    return tuple(getattr(axis, name) for axis in axes)


def brief(axes: Sequence[Axis], name: str) -> Shape | int:
    """One number, if it serves all axes."""
    return shortened(each(axes, name))


def shortened(values: tuple[Entry, ...]) -> tuple[Entry, ...] | Entry:
    return values[0] if len(set(values)) == 1 else values


def output_padding(axes: Sequence[Axis]) -> Shape:
    """For a transposed convolution that takes the left padding off both sides."""
    return tuple(max(0, axis.left - axis.right) for axis in axes)
