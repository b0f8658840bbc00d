"""PyTorch's answers."""

import torch


def run(case, grad):
    inputs = [torch.from_numpy(array) for array in case.make_inputs()]
    for tensor in inputs:
        tensor.requires_grad_(grad is not None and tensor.is_floating_point())
    result = getattr(torch.nn.functional, case.op)(*inputs, **case.args)
    outputs = result if isinstance(result, tuple) else (result,)
    if grad is not None:
        outputs[0].backward(torch.from_numpy(grad))
    gradients = [None if tensor.grad is None else tensor.grad.numpy() for tensor in inputs]
    return [output.detach().numpy() for output in outputs], gradients
