"""ONNX Runtime and OpenVINO, each given a model of one operator."""

import sys
from dataclasses import dataclass

import numpy as np

from ..arrays import CHANNELS_FIRST
from ..measure import threads
from ..workload import Entry


@dataclass(frozen=True)
class Node:
    operator: str
    attributes: dict


def run_model(start_runtime, describe, entry: Entry):
    """A contender, once given a runtime below and a function from an entry to its Node (or None)."""
    if (node := describe(entry)) is None:
        return None
    x, *constants = entry.workload.make_inputs(entry.layout)
    # ONNX's operators are channels first. A channels-last model has a transpose on each side, for the runtime to fold.
    order = list(range(x.ndim)) if entry.layout == CHANNELS_FIRST else [0, *range(2, x.ndim), 1]
    stored, restore = x.transpose(order), np.argsort(order).tolist()
    infer = start_runtime(make_model(node, stored.shape, constants, order), stored)
    return lambda: [infer().transpose(restore)]


def make_model(node: Node, shape: tuple[int, ...], constants: list[np.ndarray], order: list[int]) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    tensors = [numpy_helper.from_array(array, f"constant{position}") for position, array in enumerate(constants)]

    def operator(source: str, result: str):
        inputs = [source, *(tensor.name for tensor in tensors)]
        return helper.make_node(node.operator, inputs, [result], **node.attributes)

    nodes = [operator("x", "y")]
    if order != sorted(order):
        nodes = [
            helper.make_node("Transpose", ["x"], ["source"], perm=np.argsort(order).tolist()),
            operator("source", "result"),
            helper.make_node("Transpose", ["result"], ["y"], perm=order),
        ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "benchmark", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def start_onnxruntime(model: bytes, x: np.ndarray):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def start_openvino(model: bytes, x: np.ndarray):
    sys.modules["openvino.tools.ovc"] = None  # importing the model converter sends telemetry
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # it would take bfloat16 where the CPU has it
        "INFERENCE_NUM_THREADS": threads(),
        "ENABLE_CPU_PINNING": False,  # no other contender pins
    }
    request = core.compile_model(core.read_model(model, b""), "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]
