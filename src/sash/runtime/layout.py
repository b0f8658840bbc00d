"""Layouts: where the elements of an array lie in memory."""

from math import prod
from typing import NamedTuple

import numpy as np

from sash.geometry.axes import Shape
from sash.problems import Array, DType
from sash.runtime.memory import allocate

Order = tuple[int, ...]  # The axes, from the slowest in memory to the fastest.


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


def has_channels_last(shape: Shape, strides: Shape, *, by_default: bool) -> bool:
    """Whether (batch, channels, ...) lies with its channels last. With one channel, the strides are only a hint."""
    spatial = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1]
    if not spatial or 0 in (strides[1], *spatial):
        return by_default
    return abs(strides[1]) <= min(spatial)


def order_of(rank: int, *, channels_last: bool) -> Order:
    """The order in memory of (batch, channels, ...)."""
    return (0, *range(2, rank), 1) if channels_last else tuple(range(rank))


def stand_in(shape: Shape, strides: Shape) -> Array:
    """Bytes with no memory behind them, only to see what a view does to a shape and strides."""
    return np.lib.stride_tricks.as_strided(np.empty(0, np.uint8), shape, strides, writeable=False)


class Layout(NamedTuple):
    """A shape, a type, and for each axis its pitch: the elements from one cell to the next."""

    shape: Shape
    dtype: DType
    pitches: Shape

    @staticmethod
    def dense(shape: Shape, dtype: DType, order: Order | None = None) -> "Layout":
        """With no gaps, and by default in row-major order."""
        pitches, pitch = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            pitches[axis] = pitch
            pitch *= shape[axis] or 1
        return Layout(shape, dtype, tuple(pitches))

    @staticmethod
    def of(array: Array) -> "Layout":
        """The array must be aligned."""
        return Layout(array.shape, array.dtype, tuple([stride // array.itemsize for stride in array.strides]))

    @property
    def size(self) -> int:
        """The bytes of its elements, without any gaps between them."""
        return prod(self.shape) * self.dtype.itemsize

    @property
    def order(self) -> Order:
        """An axis of one cell comes after a longer one with the same pitch."""
        shape, _, pitches = self
        return tuple(sorted(range(len(shape)), key=lambda axis: (-abs(pitches[axis]), shape[axis] <= 1)))

    def has_pitches(self, pitches: Shape) -> bool:
        """The pitch of an axis of one cell does not matter."""
        return all(
            size == 1 or own == other for size, own, other in zip(self.shape, self.pitches, pitches, strict=True)
        )

    def transposed(self, axes: Order) -> "Layout":
        shape, dtype, pitches = self
        return Layout(tuple([shape[axis] for axis in axes]), dtype, tuple([pitches[axis] for axis in axes]))


class ArrayForm:
    """The NumPy arrays that have a given dense layout."""

    __slots__ = ("_margin", "_size", "dtype", "shape", "strides")

    def __init__(self, layout: Layout, margin: int = 0) -> None:
        """A kernel may read `margin` bytes, in whole cache lines, on either side of a new array."""
        self.shape, self.dtype, self._size, self._margin = layout.shape, layout.dtype, layout.size, margin
        self.strides = tuple([pitch * layout.dtype.itemsize for pitch in layout.pitches])

    def new(self) -> Array:
        return allocate(self.shape, self.dtype, self.strides, self._size, self._margin)

    def holds(self, array: Array) -> bool:
        """The array must have the right shape."""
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
