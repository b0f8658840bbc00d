"""Running translations in the real targets. As a program it serves another Python, so it does not import sash.

python -m tests.translating.frameworks RUNNER FOLDER reads FOLDER/codes.json and inputs.npz, and writes the answers.
"""

import ctypes
import json
import sys
from functools import cache
from pathlib import Path

import numpy as np


def define(source, name="translated"):
    exec(source, namespace := {})
    return namespace[name]


def listed(result):
    return result if isinstance(result, tuple | list) else [result]


def torch(source, arrays):
    import torch

    return [y.numpy() for y in listed(define(source)(*map(torch.tensor, arrays)))]


def tensorflow(source, arrays):
    import tensorflow as tf

    return [y.numpy() for y in listed(define(source)(*map(tf.constant, arrays)))]


def keras(source, arrays):
    from keras import ops

    return [ops.convert_to_numpy(y) for y in listed(define(source)(*map(ops.convert_to_tensor, arrays)))]


def jax(source, arrays):
    import jax.numpy as jnp

    return [np.asarray(y) for y in listed(define(source)(*map(jnp.asarray, arrays)))]


def paddle(source, arrays):
    import paddle

    return [y.numpy() for y in listed(define(source)(*map(paddle.to_tensor, arrays)))]


def mxnet(source, arrays):
    import mxnet as mx

    with mx.np_shape(not arrays[0].size):  # else MXNet has no empty batch
        result = define(source)(*map(mx.nd.array, arrays))
        with mx.np_shape():
            return [result.asnumpy()]


def feeds(model, arrays):
    return {value.name: array for value, array in zip(model.graph.input, arrays, strict=True)}


def onnxruntime(model, arrays):
    import onnx
    import onnxruntime

    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, feeds(model, arrays))


def reference(model, arrays):
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds(model, arrays))


@cache
def openvino_core():
    sys.modules["openvino.tools.ovc"] = None  # it reports usage over the network
    import openvino

    return openvino.Core()


def openvino(model, arrays):
    core, settings = openvino_core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    return list(compiled(feeds(model, arrays)).values())


@cache
def onednn_library():
    from benchmarks.peers.onednn import OneDNN

    return OneDNN()


def onednn(code, arrays):
    """The caller gives the result's shape, and the library refuses one that does not follow from the arguments."""
    from benchmarks.peers import onednn as c

    library, given = onednn_library(), code["arguments"]
    rank = len(given["strides"])
    x, *parameters = arrays
    y = np.full(code["shape"], np.nan, np.float32)
    if not y.size:
        return [y]
    whole = y.reshape(*y.shape, *[1] * (x.ndim - y.ndim))  # Keras drops the axes of a global pool.
    channels = slice(-rank - 1, None) if parameters else slice(-rank, None)
    lead = (-1,) if parameters else (-1, 1)
    source, result = (array.reshape(*lead, *array.shape[channels]) for array in (x, whole))
    strides, *tail = (c.dimensions(given[name]) for name in ("strides", "dilations", "padding_l", "padding_r"))
    memories = {c.SOURCE: library.wrap(source), c.DESTINATION: library.wrap(result)}
    if parameters:
        algorithm = {"convolution": 0x1, "deconvolution": 0xA}[code["primitive"]]  # the direct ones
        described = [*map(library.describe, parameters), None][:2]
        memories |= dict(zip((33, 41), map(library.wrap, parameters), strict=False))  # weights and bias
        arguments = library.describe(source), *described, library.describe(result), strides
    else:
        algorithm = {"max": 0x1FF, "avg_include_padding": 0x2FF, "avg_exclude_padding": 0x3FF}[given["algorithm"][8:]]
        arguments = library.describe(source), library.describe(result), strides, c.dimensions(given["kernel"])
    create = f"{code['primitive']}_forward_primitive_desc_create"
    descriptor = library.create(
        create, library.engine, c.FORWARD_INFERENCE, algorithm, *arguments, *tail, ctypes.c_void_p()
    )
    library.bind(descriptor, memories, [y])()
    return [y if code["scale"] is None else y * np.array(code["scale"], np.float32)]


def answer(runner, code, arrays):
    """The outputs, or the framework's complaint."""
    try:
        return globals()[runner](code, arrays)
    except Exception as error:  # each framework has its own, and one case must not hide the rest
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def main(runner, folder):
    inputs, outputs, counts = np.load(folder / "inputs.npz"), {}, []
    for number, (code, count) in enumerate(json.loads((folder / "codes.json").read_text())):
        result = answer(runner, code, [inputs[f"{number}.{place}"] for place in range(count)])
        counts.append(result if isinstance(result, str) else len(result))
        if not isinstance(result, str):
            outputs.update({f"{number}.{place}": array for place, array in enumerate(result)})
    np.savez(folder / "outputs.npz", **outputs)
    (folder / "counts.json").write_text(json.dumps(counts))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
