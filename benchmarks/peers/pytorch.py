"""PyTorch, eager."""

from ..workload import Entry


def prepare(entry: Entry):
    import torch

    tensors = [torch.from_numpy(array) for array in entry.workload.make_inputs(entry.layout)]
    return getattr(torch.nn.functional, entry.workload.op), tensors


def forward(entry: Entry):
    function, tensors = prepare(entry)
    return lambda: [function(*tensors, **entry.workload.arguments)]


def training(entry: Entry):
    from torch.autograd import grad

    function, tensors = prepare(entry)
    tensors = [tensor.requires_grad_() for tensor in tensors]

    def step():
        output = function(*tensors, **entry.workload.arguments)
        values = output.detach()  # doubles as the output's gradient: it has the right shape and layout
        return [values, *grad(output, tensors, values)]

    return step
