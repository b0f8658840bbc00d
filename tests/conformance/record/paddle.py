"""Paddle's answers."""

import paddle


def run(case, grad):
    inputs = [paddle.to_tensor(array, stop_gradient=grad is None) for array in case.make_inputs()]
    result = getattr(paddle.nn.functional, case.op)(*inputs, **case.args)
    outputs = result if isinstance(result, tuple | list) else (result,)
    gradients = [] if grad is None else paddle.grad(outputs[0], inputs, paddle.to_tensor(grad))
    return [output.numpy() for output in outputs], [gradient.numpy() for gradient in gradients]
