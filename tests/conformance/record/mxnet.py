"""MXNet's answers, from its native kernels."""

import os

os.environ["MXNET_MKLDNN_ENABLED"] = "0"  # its oneDNN path refuses some valid calls and misplaces others
os.environ["MXNET_STORAGE_FALLBACK_LOG_VERBOSE"] = "0"  # else it logs each call that avoids oneDNN

import mxnet


def run(case, grad):
    inputs = [mxnet.nd.array(array, dtype=array.dtype) for array in case.make_inputs()]
    for tensor in inputs:
        tensor.attach_grad()
    namespace = mxnet.nd.contrib if case.op == "AdaptiveAvgPooling2D" else mxnet.nd
    with mxnet.autograd.record():
        output = getattr(namespace, case.op)(*inputs, **case.args)
    if grad is None:
        return [output.asnumpy()], []
    output.backward(mxnet.nd.array(grad, dtype=grad.dtype))
    return [output.asnumpy()], [tensor.grad.asnumpy() for tensor in inputs]
