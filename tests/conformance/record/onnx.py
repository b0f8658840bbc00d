"""ONNX Runtime's answers. ONNX defines no gradients."""

import onnxruntime
from onnx import helper

onnxruntime.set_default_logger_severity(4)  # it warns wherever ONNX's shape inference disagrees with it


def run(case, grad):
    attributes = dict(case.args)
    outputs = ["y", "indices"] if attributes.pop("return_indices", False) else ["y"]
    inputs = {f"input{position}": array for position, array in enumerate(case.make_inputs())}
    graph = helper.make_graph(
        [helper.make_node(case.op, list(inputs), outputs, **attributes)],
        case.id,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    opset = 21 if case.op == "GlobalLpPool" else 22  # ONNX Runtime has no kernel for it at 22
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, inputs), []
