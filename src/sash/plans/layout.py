"""The order of an array's axes in memory, and moving arrays in and out of a given order."""

from dataclasses import dataclass
from math import prod

import numpy as np

from sash.geometry.axes import Shape
from sash.problems import Array, DType
from sash.runtime.memory import allocate

Order = tuple[int, ...]  # the axes, from the slowest in memory to the fastest


def memory_order(shape: Shape, strides: Shape, windowed: tuple[int, ...]) -> Order:
    """Strides say nothing about an axis of one cell, so that goes wherever it keeps the windowed axes together."""
    order = [axis for axis, size in enumerate(shape) if size > 1]
    order.sort(key=lambda axis: -abs(strides[axis]))
    if order == sorted(order) or 0 in (strides[axis] for axis in order):
        return tuple(range(len(shape)))
    for axis in range(len(shape)):
        if axis not in order:
            neighbours = [place + (other < axis) for place, other in enumerate(order) if other in windowed]
            later = [place for place, other in enumerate(order) if other in windowed and other > axis]
            order.insert(min(later, default=max(neighbours, default=len(order))) if axis in windowed else 0, axis)
    return tuple(order)


def is_planar(shape: Shape, strides: Shape, *, by_default: bool) -> bool:
    """Whether to treat an array as channels first. With one channel it is both, and its strides are only a hint."""
    spatial = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1]
    if not spatial or 0 in (strides[1], *spatial):
        return by_default
    return abs(strides[1]) > min(spatial)


def order_of(rank: int, *, planar: bool) -> Order:
    """Of (batch, channels, ...), with channels first or last."""
    return tuple(range(rank)) if planar else (0, *range(2, rank), 1)


def stand_in(shape: Shape, strides: Shape) -> Array:
    """Bytes with no memory behind them, only to see what a view does to a shape and strides."""
    return np.lib.stride_tricks.as_strided(np.empty(0, np.uint8), shape, strides, writeable=False)


@dataclass(frozen=True, slots=True)
class Dense:
    """The arrays that a kernel can use as they are."""

    shape: Shape
    dtype: DType
    strides: Shape
    size: int  # in bytes
    margin: int = 0  # bytes around a new array that a kernel may read, in whole cache lines

    @staticmethod
    def ordered(shape: Shape, dtype: DType, order: Order) -> "Dense":
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in reversed(order):
            strides[axis] = step
            step *= max(shape[axis], 1)
        return Dense(shape, dtype, tuple(strides), prod(shape) * dtype.itemsize)

    def new(self) -> Array:
        return allocate(self.shape, self.dtype, self.strides, self.size, self.margin)

    def holds(self, array: Array) -> bool:
        """For an array of the right shape."""
        return (
            array.dtype == self.dtype
            and array.flags.aligned
            and (
                array.strides == self.strides
                or all(a == b or size == 1 for a, b, size in zip(array.strides, self.strides, self.shape, strict=True))
            )
        )

    def adopt(self, array: Array) -> Array:
        """The array itself if it will do, else a copy."""
        if (array.strides == self.strides and array.dtype is self.dtype and array.flags.aligned) or self.holds(array):
            return array
        copy = self.new()
        np.copyto(copy, array, casting="unsafe")
        return copy
