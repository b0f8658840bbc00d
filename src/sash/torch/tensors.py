"""Tensors as programs see them. `Tensor.numpy` is slow, refuses bfloat16 and makes a tensor unresizable for good."""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from sash.geometry.axes import Shape
from sash.problems import Array, DType
from sash.runtime.layout import Layout

FLOATS: dict[torch.dtype, DType] = {
    getattr(torch, dtype.name): dtype for dtype in map(np.dtype, ("float32", "float64", "float16", ml_dtypes.bfloat16))
}
DTYPES = FLOATS | {getattr(torch, name): np.dtype(name) for name in ("uint8", "int8", "int16", "int32", "int64")}
_TORCH_DTYPES = {own: dtype for dtype, own in DTYPES.items()}


def is_channels_last(shape: Shape, strides: Shape) -> bool:
    """As PyTorch decides it, for which a signal is an image of one row. Its own function would import SymPy."""
    if len(shape) == 3:
        shape, strides = (*shape[:2], 1, shape[2]), (*strides[:2], shape[2] * strides[2], strides[2])
    if 0 in shape or strides[1] == 0:
        return False
    spanned = 0  # The axes that should be faster span so many elements.
    for axis in 1, *range(len(shape) - 1, 1, -1):
        if strides[axis] < spanned:
            return False
        spanned = strides[axis] * shape[axis]
    return strides[0] >= spanned != strides[1]  # A single cell for each sample is taken to be contiguous.


class TensorForm:
    """The tensors that have a given dense layout."""

    __slots__ = ("dtype", "shape", "strides")

    def __init__(self, layout: Layout, dimensions: int | None = None) -> None:
        """With fewer `dimensions`, the tensors lack the layout's first axis, as those with no batch do."""
        first = 0 if dimensions is None else -dimensions
        self.shape, self.strides, self.dtype = layout.shape[first:], layout.pitches[first:], _TORCH_DTYPES[layout.dtype]

    def new(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=_CPU)

    def holds(self, strides: Shape) -> bool:
        triples = zip(strides, self.strides, self.shape, strict=True)
        return strides == self.strides or all(a == b or size == 1 for a, b, size in triples)

    def adopt(self, tensor: Tensor) -> Tensor:
        return tensor if self.holds(tensor.stride()) else self.new().copy_(tensor.detach())


_CPU = torch.device("cpu")


def view(tensor: Tensor) -> Array:
    """The caller keeps the tensor alive. It must not be empty."""
    dtype = DTYPES[tensor.dtype]
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    return np.ndarray(tensor.shape, dtype, _Unbounded.from_address(tensor.data_ptr()), 0, strides)


_Unbounded: Any = ctypes.c_char * 2**56  # one type for all sizes: ctypes would keep a new one for each
