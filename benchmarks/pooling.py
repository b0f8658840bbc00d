"""Race pooling layers from real networks against the installed peers."""

from functools import partial

from . import arrays
from .peers import onednn, pytorch, runtimes
from .pooling_workloads import WORKLOADS
from .workload import Entry, Window

__all__ = ["CONTENDERS", "WORKLOADS"]


def fixed_window(entry: Entry) -> Window | None:
    """None for adaptive pooling whose windows vary, which only PyTorch and sash have."""
    workload = entry.workload
    sizes, outputs = workload.shapes[0][2:], entry.output_shape[2:]
    if workload.op.startswith("adaptive"):
        if any(size % output for size, output in zip(sizes, outputs, strict=True)):
            return None
        kernel = stride = [size // output for size, output in zip(sizes, outputs, strict=True)]
    else:
        kernel, stride = workload.per_axis("kernel_size"), workload.per_axis("stride")
    dilation, padding = workload.per_axis("dilation", 1), workload.per_axis("padding", 0)
    return Window.between(sizes, outputs, kernel, stride, dilation, padding)


def counts_padding(entry: Entry) -> bool:
    return entry.workload.arguments.get("count_include_pad", True)


def onnx_node(entry: Entry) -> runtimes.Node | None:
    if (window := fixed_window(entry)) is None:
        return None
    attributes = {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.left + window.right}
    if "max" in entry.workload.op:
        return runtimes.Node("MaxPool", attributes | {"dilations": window.dilation})
    if entry.workload.arguments.get("output_size") == 1:
        return runtimes.Node("GlobalAveragePool", {})
    return runtimes.Node("AveragePool", attributes | {"count_include_pad": int(counts_padding(entry))})


def onednn_forward(entry: Entry):
    if (window := fixed_window(entry)) is None:
        return None
    if "max" in entry.workload.op:
        algorithm = onednn.POOLING_MAX
    elif counts_padding(entry):
        algorithm = onednn.POOLING_AVERAGE_WITH_PADDING
    else:
        algorithm = onednn.POOLING_AVERAGE_WITHOUT_PADDING
    (x,) = entry.workload.make_inputs(entry.layout)
    y = arrays.empty(entry.output_shape, entry.layout)
    gaps = [dilation - 1 for dilation in window.dilation]  # oneDNN counts dilation from zero
    library = onednn.OneDNN()
    descriptor = library.create(
        "pooling_forward_primitive_desc_create",
        library.engine,
        onednn.FORWARD_INFERENCE,
        algorithm,
        library.describe(x),
        library.describe(y),
        *map(onednn.dimensions, (window.stride, window.kernel, gaps, window.left, window.right)),
        None,
    )
    return library.bind(descriptor, {onednn.SOURCE: library.wrap(x), onednn.DESTINATION: library.wrap(y)}, [y])


def sash_forward(entry: Entry):
    op = entry.workload.operation()
    (x,) = entry.workload.make_inputs(entry.layout)
    return lambda: [op(x)]


CONTENDERS = {
    "PyTorch": pytorch.forward,
    "ONNX Runtime": partial(runtimes.run_model, runtimes.start_onnxruntime, onnx_node),
    "OpenVINO": partial(runtimes.run_model, runtimes.start_openvino, onnx_node),
    "oneDNN": onednn_forward,
    "sash": sash_forward,
}
