"""The orders in which frameworks store a convolution's weights.

Filters and channels are those of the forward convolution, so a transposed one takes filters in and gives channels out.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.problems import Array

# These number the axes of the canonical weight, whose kernel's axes come last.
GROUPS, FILTERS, CHANNELS, KERNEL = range(4)

WeightOrder = tuple[Shape, ...]  # For each axis of a framework's weight, these are the canonical axes merged in it.


def merged_shape(order: WeightOrder, canonical: Shape) -> Shape:
    return tuple(prod(canonical[axis] for axis in merged) for merged in order)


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
    def order(self, rank: int, has_groups_axis: bool = True) -> WeightOrder:
        """For a kernel of `rank` axes. Only oneDNN has a choice about an axis for the groups."""

    def order_of(self, shape: Shape) -> WeightOrder:
        rank = len(self.read(shape, None).kernel)
        return self.order(rank, len(shape) > rank + 2)

    def kernel_axes(self, shape: Shape) -> Shape:
        return tuple(number for number, merged in enumerate(self.order_of(shape)) if merged[0] >= KERNEL)

    def shape_of(self, weight_sizes: WeightSizes) -> Shape:
        return merged_shape(self.order(len(weight_sizes.kernel)), (*weight_sizes[:3], *weight_sizes.kernel))

    def view(self, weight: Array, shape: Shape) -> Array:
        """View the weight as (groups, filters, channels, *kernel). Splitting and moving axes never copies."""
        axes = [axis for merged in self.order(len(shape) - KERNEL, weight.ndim == len(shape)) for axis in merged]
        return weight.reshape([shape[axis] for axis in axes]).transpose([*map(axes.index, range(len(axes)))])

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

    def order(self, rank: int, has_groups_axis: bool = True) -> WeightOrder:
        return (GROUPS, FILTERS), (CHANNELS,), *_kernel(rank)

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

    def order(self, rank: int, has_groups_axis: bool = True) -> WeightOrder:
        return *_kernel(rank), (CHANNELS,), (GROUPS, FILTERS)


@dataclass(frozen=True, slots=True)
class Depthwise(WeightFormat):
    """(*kernel, groups, filters), with one channel a group: TensorFlow."""

    rank: int

    def read(self, shape: Shape, input_channels: int | None) -> WeightSizes:
        _require_axes(shape, self.rank, "the kernel, the input's channels, then the multiplier")
        return WeightSizes(shape[-2], shape[-1], 1, shape[:-2])

    def order(self, rank: int, has_groups_axis: bool = True) -> WeightOrder:
        return *_kernel(rank), (GROUPS, CHANNELS), (FILTERS,)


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

    def order(self, rank: int, has_groups_axis: bool = True) -> WeightOrder:
        outputs, inputs = (CHANNELS, FILTERS) if self.transposed else (FILTERS, CHANNELS)
        first = ((GROUPS,), (outputs,)) if has_groups_axis else ((GROUPS, outputs),)
        return *first, (inputs,), *_kernel(rank)


@dataclass(frozen=True, slots=True)
class Permuted(WeightFormat):
    """(outputs, inputs / groups, *kernel) in any order: Keras, JAX and Flax, in both directions."""

    axes: Shape  # These say where the outputs, the inputs and each axis of the kernel lie.
    name: str  # This is the dialect's word for the groups.
    groups: int
    transposed: bool = False

    def read(self, shape: Shape, input_channels: int | None) -> WeightSizes:
        roles = {self.axes[0]: "outputs", self.axes[1]: "inputs"}
        _require_axes(shape, len(self.axes) - 2, ", ".join(roles.get(axis, "kernel") for axis in sorted(self.axes)))
        outputs, inputs, *kernel = (shape[axis] for axis in self.axes)
        if outputs % self.groups:
            raise SashError(
                f"{self.name}={self.groups} does not divide the {outputs} outputs of the weight, of shape {shape}. "
                "Pass a divisor of that number."
            )
        per_group = outputs // self.groups
        filters, channels = (inputs, per_group) if self.transposed else (per_group, inputs)
        return WeightSizes(self.groups, filters, channels, tuple(kernel))

    def order(self, rank: int, has_groups_axis: bool = True) -> WeightOrder:
        by_role = GroupsFirst(rank, self.transposed).order(rank, has_groups_axis=False)
        return tuple(by_role[self.axes.index(axis)] for axis in range(rank + 2))

    def grouping(self, weight_sizes: WeightSizes) -> str:
        return f"{self.name}={self.groups}"


def _kernel(rank: int) -> WeightOrder:
    return tuple((KERNEL + axis,) for axis in range(rank))


def _require_axes(shape: Shape, rank: int | None, order: str, optional: int = 0) -> None:
    least, most = (3, 5) if rank is None else (rank + 2, rank + 2 + optional)
    if not least <= len(shape) <= most:
        count = f"{least} to {most}" if most > least else least
        raise SashError(f"the weight has shape {shape}, but takes {count} axes: {order}. Reshape the weight.")
    if 0 in shape:
        raise SashError(f"the weight, of shape {shape}, is empty. Pass at least one entry on each axis.")
