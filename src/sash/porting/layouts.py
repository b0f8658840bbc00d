"""Which of the source's axes the translation takes in which place."""

from collections.abc import Sequence
from dataclasses import dataclass

from sash.geometry.axes import Shape
from sash.ops.operation import Operation


@dataclass(frozen=True, slots=True)
class AxisRoles:
    """The source's axes by role. An array with no channels keeps its order, and all its axes are `spatial`."""

    batch: int | None
    channel: int | None
    spatial: tuple[int, ...]

    def order(self, channels_last: bool) -> tuple[int, ...]:
        """The source's axis at each place of the target's tensor."""
        axes = (self.batch, *self.spatial, self.channel) if channels_last else (self.batch, self.channel, *self.spatial)
        return tuple(axis for axis in axes if axis is not None)

    def sizes(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.spatial)

    def resized(self, shape: Shape, sizes: Shape) -> Shape:
        changed = dict(zip(self.spatial, sizes, strict=True))
        return tuple(changed.get(axis, size) for axis, size in enumerate(shape))

    def names(self) -> dict[int, str]:
        if self.channel is None or len(self.spatial) > 3:
            names = {axis: f"D{entry}" for entry, axis in enumerate(self.spatial)}
        else:
            names = dict(zip(self.spatial, "DHW"[-len(self.spatial) :], strict=True))
        return names | {axis: name for axis, name in ((self.batch, "N"), (self.channel, "C")) if axis is not None}


def with_channels(ndim: int, *, batched: bool, channels_last: bool) -> AxisRoles:
    channel = ndim - 1 if channels_last else int(batched)
    return AxisRoles(0 if batched else None, channel, tuple(a for a in range(batched, ndim) if a != channel))


def of_pooling(op: Operation, ndim: int, pooled: Sequence[int]) -> AxisRoles:
    """The axes that are not pooled are the batch and the channels, if they lie where those usually do."""
    if op.call.dialect == "tensorflow":  # it alone has channels and may pool across them
        data_format = dict(op.call.arguments).get("data_format") or ""
        return with_channels(ndim, batched=True, channels_last=not data_format.startswith("NC"))
    if 1 <= ndim - len(pooled) <= 2:
        for channels_last in (False, True):
            arrangement = with_channels(ndim, batched=ndim - len(pooled) == 2, channels_last=channels_last)
            if arrangement.spatial == tuple(pooled):
                return arrangement
    return AxisRoles(None, None, tuple(range(ndim)))
