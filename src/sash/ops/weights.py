"""The orders in which frameworks store a convolution's weights.

Filters and channels are those of the forward convolution, so a transposed one takes filters in and gives channels out.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.problems import Array


class WeightSizes(NamedTuple):
    """What a weight's shape says."""

    groups: int
    filters: int  # of one group
    channels: int  # of one group
    kernel: Shape

    def outputs(self, transposed: bool) -> int:
        """The channels of the result."""
        return self.groups * (self.channels if transposed else self.filters)


class WeightFormat(ABC):
    @abstractmethod
    def read(self, shape: Shape, input_channels: int | None) -> WeightSizes:
        """Give the sizes, or refuse the shape. The input's channels are None before there is an input."""

    @abstractmethod
    def view(self, weight: Array, shape: Shape) -> Array:
        """View the weight as (groups, filters, channels, *kernel). Moving, adding or splitting axes never copies."""

    def grouping(self, weight_sizes: WeightSizes) -> str:
        """The groups as the caller gave them, for a message."""
        return f"{weight_sizes.groups} groups"


@dataclass(frozen=True, slots=True)
class KernelLast(WeightFormat):
    """(groups * filters, channels, *kernel): PyTorch, ONNX, MXNet and Paddle, in both directions."""

    rank: int | None  # None: the weight decides
    name: str  # the dialect's word for the groups
    groups: int

    def read(self, shape: Shape, input_channels: int | None) -> WeightSizes:
        _require_axes(shape, self.rank, "two of channels, then the kernel")
        if shape[0] % self.groups:
            raise SashError(
                f"{self.name}={self.groups} does not divide the first axis of the weight, of shape {shape}. "
                f"Pass a divisor of {shape[0]}."
            )
        return WeightSizes(self.groups, shape[0] // self.groups, shape[1], shape[2:])

    def view(self, weight: Array, shape: Shape) -> Array:
        return weight.reshape(shape)

    def grouping(self, weight_sizes: WeightSizes) -> str:
        return f"{self.name}={self.groups}"


@dataclass(frozen=True, slots=True)
class KernelFirst(WeightFormat):
    """(*kernel, channels, groups * filters): TensorFlow, where the input's channels tell how many groups there are."""

    rank: int | None
    grouped: bool

    def read(self, shape: Shape, input_channels: int | None) -> WeightSizes:
        _require_axes(shape, self.rank, "the kernel, then two of channels")
        channels, filters = shape[-2:]
        groups = max(1, input_channels // channels) if self.grouped and input_channels else 1
        if filters % groups:
            raise SashError(
                f"the input's {input_channels} channels make {groups} groups of {channels}, which cannot share the "
                f"{filters} filters of a weight of shape {shape}. Make its last axis a multiple of {groups}."
            )
        return WeightSizes(groups, filters // groups, channels, shape[:-2])

    def view(self, weight: Array, shape: Shape) -> Array:
        return np.moveaxis(weight, (-1, -2), (0, 1)).reshape(shape)


@dataclass(frozen=True, slots=True)
class Depthwise(WeightFormat):
    """(*kernel, groups, filters), with one channel a group: TensorFlow."""

    rank: int

    def read(self, shape: Shape, input_channels: int | None) -> WeightSizes:
        _require_axes(shape, self.rank, "the kernel, the input's channels, then the multiplier")
        return WeightSizes(shape[-2], shape[-1], 1, shape[:-2])

    def view(self, weight: Array, shape: Shape) -> Array:
        return np.moveaxis(weight, (-2, -1), (0, 1))[:, :, np.newaxis]


@dataclass(frozen=True, slots=True)
class GroupsFirst(WeightFormat):
    """(groups, outputs, inputs, *kernel), with the groups optional: oneDNN, in both directions."""

    rank: int
    transposed: bool

    def read(self, shape: Shape, input_channels: int | None) -> WeightSizes:
        _require_axes(shape, self.rank, "optional groups, outputs, inputs, then the kernel", optional=1)
        groups, outputs, inputs = (1, *shape[: -self.rank])[-3:]
        filters, channels = (inputs, outputs) if self.transposed else (outputs, inputs)
        return WeightSizes(groups, filters, channels, shape[-self.rank :])

    def view(self, weight: Array, shape: Shape) -> Array:
        grouped = weight if weight.ndim == self.rank + 3 else weight[np.newaxis]
        return grouped.swapaxes(1, 2) if self.transposed else grouped


def _require_axes(shape: Shape, rank: int | None, order: str, optional: int = 0) -> None:
    least, most = (3, 5) if rank is None else (rank + 2, rank + 2 + optional)
    if not least <= len(shape) <= most:
        count = f"{least} to {most}" if most > least else least
        raise SashError(f"the weight has shape {shape}, but takes {count} axes: {order}. Reshape the weight.")
    if 0 in shape:
        raise SashError(f"the weight, of shape {shape}, is empty. Pass at least one entry on each axis.")
