"""The calls that `accelerate` leaves to PyTorch, because they are too small for any kernel to win.

Getting from a module to sash's code takes 15 to 20 µs of Python, and over 100 µs with a gradient. Up to these limits,
that is more than a kernel as quick as memory would save.
"""

from math import prod
from typing import Any, NamedTuple
from weakref import finalize

from torch import Tensor, channels_last, is_grad_enabled

from sash.torch.calls import is_paired, per_axis, stride_or_kernel

# Each pair is without a gradient, and with one.
_MOST_PRODUCTS = 2**19, 2**20
_MOST_CELLS_READ = 2**19, 2**21
_SCALAR_COST = 32  # Except in 2-D with channels last, PyTorch pools one element at a time. So many would cost as much.
_LARGEST_PLAIN_INPUT = 20480  # PyTorch gives a larger signal or image to oneDNN.


class _Limits(NamedTuple):
    """An input with fewer elements is too small."""

    channels_first: int = 0
    channels_last: int = 0


class _Noted:
    """The limits of one module. Every attribute that a call reads is a slot, which is quickest."""

    __slots__ = ("always", "attributes", "inferring", "is_convolution", "padding", "stride", "training")

    def __init__(self, module: Any, name: str) -> None:
        self.inferring, self.training = _limits(module, name, trains=False), _limits(module, name, trains=True)
        self.always, self.is_convolution = min(*self.inferring, *self.training), "Conv" in name
        # PyTorch may be unable to run a module that is given another padding or stride, or a dilation.
        own = vars(module)
        self.padding, self.stride, self.attributes = own.get("padding"), own.get("stride"), len(own)


_NOTED: dict[int, _Noted] = {}  # These go by a module's id, which is quicker than a weak reference.


def is_too_small(module: Any, name: str, x: Any) -> bool:
    """Each look at a tensor is a fair share of such a call, so there are few."""
    if type(x) is not Tensor or type(elements := x.numel()) is not int:  # It is not if the model is being traced.
        return False
    noted, own = _NOTED.get(id(module)), module.__dict__
    if noted is None:
        finalize(module, _NOTED.pop, id(module), None)
    if (
        noted is None
        or noted.padding is not own.get("padding")
        or noted.stride is not own.get("stride")
        or noted.attributes != len(own)
    ):
        noted = _NOTED[id(module)] = _Noted(module, name)
    if elements >= noted.always:
        first, last = noted.training if is_grad_enabled() else noted.inferring
        if elements >= first and not (elements < last and x.is_contiguous(memory_format=channels_last)):
            return False
    if noted.is_convolution:
        return elements > 1 and x.shape[0] == 1
    return name != "AvgPool3d" or x.itemsize > 2  # PyTorch lacks it for 16-bit floats.


def _limits(module: Any, name: str, *, trains: bool) -> _Limits:
    family, rank = name[:-2], int(name[-2])
    if _goes_beyond_pytorch(module, family):
        return _Limits()
    return _of_convolution(module, rank, trains) if "Conv" in family else _of_pool(module, family, rank, trains)


def _goes_beyond_pytorch(module: Any, family: str) -> bool:
    """A stock module may have been given one of the arguments that only sash takes."""
    padding = getattr(module, "padding", 0)
    if isinstance(padding, str):
        return family != "Conv" or max(module.stride) > 1
    return is_paired(padding) or (family == "AvgPool" and hasattr(module, "dilation"))


def _of_convolution(module: Any, rank: int, trains: bool) -> _Limits:
    """PyTorch has a quick way only for some. All others pay more for setting up oneDNN than sash does for Python."""
    if module.groups > 1 or max(module.kernel_size) > 3 or module.padding_mode != "zeros":
        return _Limits()
    products = (
        module.out_channels * prod(module.kernel_size) / (1 if module.transposed else max(prod(module.stride), 1))
    )
    elements = int(_MOST_PRODUCTS[trains] / max(products, 1))
    elements = min(elements, _LARGEST_PLAIN_INPUT) if rank < 3 else elements
    return _Limits(elements, elements)


def _of_pool(module: Any, family: str, rank: int, trains: bool) -> _Limits:
    reads, scalar_cost = 1.0, _SCALAR_COST
    if family in ("MaxPool", "AvgPool"):
        kernel, stride = module.kernel_size, stride_or_kernel(module.stride, module.kernel_size)
        taps, steps = per_axis(kernel, rank), per_axis(stride, rank)
        if not all(type(size) is int and size > 0 for size in (*taps, *steps)):
            return _Limits()
        reads = prod(taps) / prod(steps)
    elif family == "AdaptiveAvgPool":  # Its loops are plainer, and a global one is a mean, which has vector code.
        scalar_cost = 1 if all(size == 1 for size in per_axis(module.output_size, rank)) else _SCALAR_COST // 2
    elif family != "AdaptiveMaxPool":
        return _Limits()
    # A gradient writes every cell too.
    costs = scalar_cost, 1 if rank == 2 else scalar_cost
    first, last = (int(_MOST_CELLS_READ[trains] / (reads * cost + trains)) for cost in costs)
    return _Limits(first, last)
