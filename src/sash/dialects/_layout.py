"""Which axes of a framework's tensor are the batch, the channels and the spatial ones."""

from dataclasses import dataclass

from sash.dialects._arguments import Pairs, choice, counted, pairs, refusal, spread
from sash.errors import SashError
from sash.geometry.axes import Shape


@dataclass(frozen=True, slots=True)
class DataFormat:
    rank: int  # how many axes the window slides along
    channels_last: bool = False
    batch_optional: bool = False

    @classmethod
    def named(cls, name: str, value: object, rank: int, line: str = "W") -> "DataFormat":
        """From text such as "NHWC". `line` is the framework's letter for the axis in 1-D."""
        letters = line if rank == 1 else "DHW"[-rank:]
        return cls(rank, channels_last=choice(name, value, (f"NC{letters}", f"N{letters}C")).endswith("C"))

    @property
    def channel_axis(self) -> int:
        return self.rank + 1 if self.channels_last else 1

    @property
    def pooled(self) -> slice:
        """The spatial entries of a list that has one for every axis."""
        return slice(1, -1) if self.channels_last else slice(-self.rank, None)

    def axes(self, shape: Shape) -> tuple[int, ...]:
        if not self.rank + 2 - self.batch_optional <= len(shape) <= self.rank + 2:
            spatial = counted(self.rank, "spatial axis", "spatial axes")
            order = f"{spatial}, channels" if self.channels_last else f"channels, {spatial}"
            raise SashError(
                f"the input has shape {shape}, but a {self.rank}-D window takes "
                f"{f'{self.rank + 1} or ' * self.batch_optional}{self.rank + 2} axes: "
                f"{'an optional ' if self.batch_optional else ''}batch, {order}. "
                "Reshape the input, or use a window with another number of dimensions."
            )
        return tuple(range(len(shape))[self.pooled])

    def padding(self, name: str, value: object) -> Pairs:
        """From a (left, right) pair for every axis, the batch and the channels included."""
        every = pairs(name, value)
        if len(every) == self.rank:
            raise refusal(name, value, "lacks the batch and the channels. Add [0, 0] for each, in the layout's order.")
        spread(name, value, every, self.rank + 2)
        if any(every[0] + every[self.channel_axis]):
            raise refusal(
                name, value, f"pads the batch or the channels. Make entries 0 and {self.channel_axis} [0, 0]."
            )
        return every[self.pooled]


def rank_of(shape: Shape, most: int | None = None) -> int:
    """How many axes are pooled, where the input decides: all but the batch and the channels."""
    if len(shape) < 3 or (most is not None and len(shape) > most + 2):
        raise SashError(
            f"the input has shape {shape}, but pooling takes a batch, channels and "
            f"{f'1 to {most}' if most else 'one or more'} further axes. Reshape the input."
        )
    return len(shape) - 2
