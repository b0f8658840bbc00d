"""sash's gradients in PyTorch's graph."""

from typing import Any

import torch
from torch import Tensor

from sash.torch import stock
from sash.torch.calls import Call
from sash.torch.guards import obstacle
from sash.torch.preparing import Prepared
from sash.torch.threads import on_pytorchs_threads


class Windowed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, prepared: Prepared, *tensors: Any) -> Any:
        result, workspace = prepared.forward(*tensors)
        # The gradient of an average or an unpooling does not depend on the input, which may therefore change in place.
        linear = call[0] in ("avg_pool", "adaptive_avg_pool", "max_unpool")
        ctx.save_for_backward(None if linear else tensors[0], *tensors[1:2], *workspace)
        ctx.call, ctx.prepared, ctx.shapes = call, prepared, [getattr(tensor, "shape", None) for tensor in tensors]
        if isinstance(result, tuple):
            ctx.mark_non_differentiable(result[1])
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Any) -> Any:
        count, wanted, saved = min(len(ctx.shapes), 2), ctx.needs_input_grad[2:], ctx.saved_tensors
        tensors = [*saved[:count], None][: len(ctx.shapes)]
        if torch.is_grad_enabled() or obstacle((grad, *tensors)):
            return None, None, *_differentiable(ctx.call, grad, tensors, ctx.shapes, wanted)
        return None, None, *on_pytorchs_threads(ctx.prepared.backward, grad, tensors, saved[count:], wanted)


def _differentiable(call: Call, grad: Tensor, tensors: list[Any], shapes: list[Any], wanted: Any) -> list[Any]:
    """For a second derivative or a batch of gradients, PyTorch's own graph of the call serves."""
    differentiated = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        inputs = [
            torch.zeros(shape, dtype=grad.dtype, requires_grad=True) if tensor is None and shape is not None else tensor
            for tensor, shape in zip(tensors, shapes, strict=True)
        ]
        inputs = [tensor.view_as(tensor) if want else tensor for tensor, want in zip(inputs, wanted, strict=True)]
        result = stock.run(call, tuple(inputs))
        sought = [tensor for tensor, want in zip(inputs, wanted, strict=True) if want]
        first = result[0] if isinstance(result, tuple) else result
        found = iter(torch.autograd.grad(first, sought, grad, create_graph=differentiated))
    return [next(found) if want else None for want in wanted]
