"""Race convolution layers from real networks against the installed peers."""

import ctypes
from functools import partial

import numpy as np

from . import arrays
from .convolution_workloads import WORKLOADS
from .peers import onednn, pytorch, runtimes
from .workload import Entry, Window

__all__ = ["CONTENDERS", "WORKLOADS"]

# From oneDNN 3's dnnl_types.h.
CONVOLUTION_DIRECT, DECONVOLUTION_DIRECT = 0x1, 0xA
ANY_FORMAT = 1
QUERY_WEIGHTS = 131
WEIGHTS = 33
ALLOCATE = ctypes.c_void_p(-1)


def is_transposed(entry: Entry) -> bool:
    return "transpose" in entry.workload.op


def window_of(entry: Entry) -> Window:
    workload = entry.workload
    sizes, kernel, outputs = (shape[2:] for shape in (*workload.shapes, entry.output_shape))
    if is_transposed(entry):
        sizes, outputs = outputs, sizes
    stride, dilation = workload.per_axis("stride", 1), workload.per_axis("dilation", 1)
    return Window.between(sizes, outputs, kernel, stride, dilation, workload.per_axis("padding", 0))


def onnx_node(entry: Entry) -> runtimes.Node:
    window = window_of(entry)
    attributes = {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "dilations": window.dilation,
        "pads": window.left + window.right,
        "group": entry.workload.arguments.get("groups", 1),
    }
    return runtimes.Node("ConvTranspose" if is_transposed(entry) else "Conv", attributes)


def onednn_weight(entry: Entry, weight: np.ndarray) -> np.ndarray:
    """oneDNN's axes are (groups, if several; outputs; inputs; kernel...), transposed or not."""
    groups = entry.workload.arguments.get("groups", 1)
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    if is_transposed(entry):
        grouped = grouped.swapaxes(1, 2)
    return np.ascontiguousarray(grouped if groups > 1 else grouped[0])


def onednn_pack(library: onednn.OneDNN, descriptor: ctypes.c_void_p, weight: np.ndarray) -> ctypes.c_void_p:
    """Copy the weight into the format that the primitive chose."""
    query = library.library.dnnl_primitive_desc_query_md
    query.restype = ctypes.c_void_p
    chosen, engine = ctypes.c_void_p(query(descriptor, QUERY_WEIGHTS, 0)), library.engine
    packed = library.create("memory_create", chosen, engine, ALLOCATE)
    reorder = library.create("reorder_primitive_desc_create", library.describe(weight), engine, chosen, engine, None)
    library.bind(reorder, {onednn.SOURCE: library.wrap(weight), onednn.DESTINATION: packed}, [])()
    return packed


def onednn_forward(entry: Entry):
    x, weight = entry.workload.make_inputs(entry.layout)
    weight, y = onednn_weight(entry, weight), arrays.empty(entry.output_shape, entry.layout)
    window = window_of(entry)
    gaps = [dilation - 1 for dilation in window.dilation]  # oneDNN counts dilation from zero
    library = onednn.OneDNN()
    any_weight = library.create(
        "memory_desc_create_with_tag", weight.ndim, onednn.dimensions(weight.shape), onednn.FLOAT32, ANY_FORMAT
    )
    descriptor = library.create(
        f"{'deconvolution' if is_transposed(entry) else 'convolution'}_forward_primitive_desc_create",
        library.engine,
        onednn.FORWARD_INFERENCE,
        DECONVOLUTION_DIRECT if is_transposed(entry) else CONVOLUTION_DIRECT,
        library.describe(x),
        any_weight,
        None,
        library.describe(y),
        *map(onednn.dimensions, (window.stride, gaps, window.left, window.right)),
        None,
    )
    memories = {
        onednn.SOURCE: library.wrap(x),
        WEIGHTS: onednn_pack(library, descriptor, weight),
        onednn.DESTINATION: library.wrap(y),
    }
    return library.bind(descriptor, memories, [y])


def sash_forward(entry: Entry):
    x, weight = entry.workload.make_inputs(entry.layout)
    layer = entry.workload.operation().bind(weight)
    return lambda: [layer(x)]


CONTENDERS = {
    "PyTorch": pytorch.forward,
    "ONNX Runtime": partial(runtimes.run_model, runtimes.start_onnxruntime, onnx_node),
    "OpenVINO": partial(runtimes.run_model, runtimes.start_openvino, onnx_node),
    "oneDNN": onednn_forward,
    "sash": sash_forward,
}
