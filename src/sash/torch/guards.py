"""When PyTorch's own operators must run."""

from typing import Any

import torch

from sash.torch.private import dispatch_modes, has_storage, is_under_forward_ad, is_under_functorch, tracing_state

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_STRIDED = torch.strided

OPAQUE = "a tensor is in oneDNN's layout"


def obstacle(tensors: tuple[Any, ...]) -> str | None:
    if tracing_state() or dispatch_modes():
        return "the model is being traced"
    if is_under_functorch() or is_under_forward_ad():
        return "it is under torch.func or forward-mode differentiation"
    for tensor in tensors:
        if type(tensor) not in _PLAIN:
            if tensor is not None:
                return f"a tensor is a {type(tensor).__name__}"
        elif not tensor.is_cpu:
            return f"a tensor is on {tensor.device}"
        elif tensor.layout is not _STRIDED or tensor.is_nested or tensor.is_neg():
            return OPAQUE if tensor.is_mkldnn else "a tensor is sparse, nested or a negated view"
        elif not (has_storage(tensor) and tensor.data_ptr()):  # as the zeros that some backward passes give
            return "a tensor is empty, or has no data"
    return None
