"""When PyTorch's own operators must run."""

from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _has_storage, _len_torch_dispatch_stack
from torch.autograd import forward_ad

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_STRIDED = torch.strided

OPAQUE = "a tensor is in oneDNN's layout"


def obstacle(tensors: tuple[Any, ...]) -> str | None:
    if _get_tracing_state() or _len_torch_dispatch_stack():
        return "the model is being traced"
    if _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it is under torch.func or forward-mode differentiation"
    for tensor in tensors:
        if type(tensor) not in _PLAIN:
            if tensor is not None:
                return f"a tensor is a {type(tensor).__name__}"
        elif not tensor.is_cpu:
            return f"a tensor is on {tensor.device}"
        elif tensor.layout is not _STRIDED or tensor.is_nested or tensor.is_neg():
            return OPAQUE if tensor.is_mkldnn else "a tensor is sparse, nested or a negated view"
        elif not (_has_storage(tensor) and tensor.data_ptr()):  # as the zeros that some backward passes give
            return "a tensor is empty, or has no data"
    return None
