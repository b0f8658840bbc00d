"""TensorFlow's answers: from its plain kernels, or from oneDNN where it has no plain kernel.

oneDNN cannot serve every case, as it corrupts the heap on some. TensorFlow chooses between the two once, on import,
so oneDNN gets a second process.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1" if multiprocessing.parent_process() else "0"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import tensorflow as tf


def run(case, grad):
    try:
        return run_here(case, grad)
    except tf.errors.OpError:
        return onednn_process().submit(run_here, case, grad).result()


@cache
def onednn_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_here(case, grad):
    inputs = [tf.constant(array) for array in case.make_inputs()]
    with tf.GradientTape() as tape:
        if grad is not None:
            tape.watch(inputs)
        result = getattr(tf.nn, case.op)(*inputs, **case.args)
    outputs = result if isinstance(result, tuple) else (result,)
    gradients = [] if grad is None else tape.gradient(outputs[0], inputs, tf.constant(grad))
    return [output.numpy() for output in outputs], [gradient.numpy() for gradient in gradients]
