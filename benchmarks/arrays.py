"""Input data. A shape is always (batch, channels, ...); a layout is only an order in memory."""

import math

import numpy as np

CHANNELS_FIRST, CHANNELS_LAST = LAYOUTS = ("channels first", "channels last")
CACHE_LINE = 64


def empty(shape, layout: str = CHANNELS_FIRST, dtype="float32") -> np.ndarray:
    """Aligned to a cache line, as the frameworks' own tensors are: NumPy's alignment would handicap some of them."""
    if layout == CHANNELS_LAST:
        return np.moveaxis(empty((shape[0], *shape[2:], shape[1]), dtype=dtype), -1, 1)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE
    return buffer[start : start + size].view(dtype).reshape(shape)


def random(shape, layout: str = CHANNELS_FIRST, dtype="float32") -> np.ndarray:
    """The same values in every process and either layout."""
    generator = np.random.default_rng(shape)
    array = empty(shape, layout, dtype)
    if array.dtype.kind == "f":
        array[...] = generator.standard_normal(shape, np.float32)
    else:
        array[...] = generator.integers(np.iinfo(dtype).max, size=shape, dtype=dtype, endpoint=True)
    return array
