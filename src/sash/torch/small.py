"""The calls that `accelerate` leaves to PyTorch, because they are too small for any kernel to win.

Getting from a module to sash's code takes about 15 µs of Python, and over 100 µs with a gradient. The limits are where
PyTorch has finished by then.
"""

from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, channels_last, is_grad_enabled

from sash.torch.calls import per_axis, stride_or_kernel

# Each pair is without a gradient, and with one.
_MOST_PRODUCTS = 2**16, 2**18
_MOST_CELLS_READ = 2**17, 2**19
_SCALAR_COST = 32  # With channels first, PyTorch pools one element at a time.


class _Limits(NamedTuple):
    """An input with fewer elements is too small. Each pair is as above."""

    channels_first: tuple[float, ...] = (0, 0)
    channels_last: tuple[float, ...] = (0, 0)
    is_for_one_sample: bool = False


# A module that is changed later keeps its limits. That can cost only speed.
_LIMITS = WeakKeyDictionary[Any, _Limits]()


def is_too_small(module: Any, name: str, x: Any) -> bool:
    """Each look at a tensor is a fair share of such a call, so there are few."""
    if type(x) is not Tensor:
        return False
    first, last, is_for_one_sample = _LIMITS.get(module) or _LIMITS.setdefault(module, _limits_of(module, name))
    elements, trains = x.numel(), is_grad_enabled()
    if type(elements) is not int:  # The model is being traced.
        return False
    if elements < first[trains]:
        return not is_for_one_sample or (not x.is_nested and x.shape[:1] == (1,))
    return elements < last[trains] and x.is_contiguous(memory_format=channels_last)


def _limits_of(module: Any, name: str) -> _Limits:
    family, rank = name[:-2], int(name[-2])
    if family == "Conv":
        # PyTorch has a quick way only for these. All others pay more for setting up oneDNN than sash does for Python.
        if module.groups > 1 or max(module.kernel_size) > 3 or rank > 2 or module.padding_mode != "zeros":
            return _Limits()
        products = module.out_channels * prod(module.kernel_size) / max(prod(module.stride), 1)
        elements = tuple([most / max(products, 1) for most in _MOST_PRODUCTS])
        return _Limits(elements, elements, is_for_one_sample=True)
    if family in ("MaxPool", "AvgPool"):
        kernel, stride = module.kernel_size, stride_or_kernel(module.stride, module.kernel_size)
        taps, steps = per_axis(kernel, rank), per_axis(stride, rank)
        if not all(type(size) is int and size > 0 for size in (*taps, *steps)):
            return _Limits()
        reads = prod(taps) / prod(steps)
    elif family.startswith("Adaptive"):
        reads = 1
    else:
        return _Limits()
    # A gradient writes every cell too.
    first, last = (
        tuple([most / (reads * cost + trains) for trains, most in enumerate(_MOST_CELLS_READ)])
        for cost in (_SCALAR_COST, 1 if rank == 2 else _SCALAR_COST)
    )
    return _Limits(first, last)
