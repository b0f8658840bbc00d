"""The steps of a translation as an ONNX model."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sash.errors import SashError
from sash.geometry.axes import AdaptiveAxis, Axis, Windows
from sash.porting import steps
from sash.porting.targets.base import TargetSteps
from sash.problems import Array

OPSET, IR_VERSION = 19, 9  # the first with a dilated AveragePool
LARGEST_TABLE = 2**26


class _Graph:
    """Nodes in a chain: `x` names the latest tensor, of `ndim` axes."""

    def __init__(self, ndim: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.x, self.indices, self.ndim, self.dtype = "x", "", ndim, "float32"

    def constant(self, values: Any, dtype: str = "int64") -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def floats(self, values: Any) -> str:
        return self.constant(values, self.dtype)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def apply(self, kind: str, *others: str, **attributes: Any) -> None:
        self.x = self.node(kind, self.x, *others, **attributes)

    def add(self, step: steps.Step, program: TargetSteps) -> None:
        match step:
            case steps.NativeCall(op):
                attributes = dict(op.call.arguments)
                wants_indices = attributes.pop("return_indices", False)
                self.apply(op.call.function.__name__, *program.parameters, **attributes)
                if wants_indices:
                    self.indices = "numbered"
                    self.nodes[-1].output.append(self.indices)
            case steps.Pad(sides, value, mode):
                lefts, rights = zip(*sides, strict=True)
                copying = {} if mode == "constant" else {"mode": mode}
                self.apply("Pad", self.constant([0, 0, *lefts, 0, 0, *rights]), self.floats(value), **copying)
            case steps.Crop(sides):
                starts, stops = [left for left, _ in sides], [-right or 2**63 - 1 for _, right in sides]
                self.apply("Slice", *map(self.constant, (starts, stops, range(2, self.ndim))))
            case steps.Combine(operator, axis, runs):
                values, counts = zip(*runs, strict=True)
                _require_small(sum(counts) if len(runs) > 1 else 1)
                vector = np.repeat(values, counts).reshape(-1, *(1,) * (-1 - axis)) if len(runs) > 1 else values[0]
                self.apply("Mul" if operator == "*" else "Add", self.floats(vector))
            case steps.Map("negate" | "absolute" as function):
                self.apply("Neg" if function == "negate" else "Abs")
            case steps.Map("power", exponent):
                self.apply("Pow", self.floats(exponent))
            case steps.Map(_, exponent):
                root = self.node("Pow", self.node("Abs", self.x), self.floats(exponent))
                self.x = self.node("Mul", self.node("Sign", self.x), root)
            case steps.Gather(axis, windows, reduce):
                self.apply("Gather", self.constant(_cells(windows)), axis=self.ndim + axis)
                self.apply(f"Reduce{reduce.title()}", self.constant([self.ndim + axis + 1]), keepdims=0)
            case steps.Mix(-1, windows):
                self.apply("MatMul", self.floats(_shares(windows)))
            case steps.Mix(-2, windows):
                self.x = self.node("MatMul", self.floats(_shares(windows).T), self.x)
            case steps.Mix(_, windows):
                self.apply("Transpose", perm=(0, 1, 4, 3, 2))
                self.apply("MatMul", self.floats(_shares(windows)))
                self.apply("Transpose", perm=(0, 1, 4, 3, 2))
            case steps.Reshape(shape):
                self.apply("Reshape", self.constant(shape))
                self.ndim = len(shape)
            case steps.Cast(dtype):
                self.apply("Cast", to=_element(dtype))
                self.dtype = dtype
            case steps.Empty(shape):
                self.x = self.node("ConstantOfShape", self.constant(shape))
            case steps.ConvertIndices(modulus, dtype):
                self.indices = self.node("Mod", self.indices, self.constant(modulus))
                if dtype != "int64":
                    self.indices = self.node("Cast", self.indices, to=_element(dtype))


def make_model(program: TargetSteps) -> onnx.ModelProto:
    graph = _Graph(len(program.sizes) + program.unbatched)
    if program.unbatched:
        graph.apply("Unsqueeze", graph.constant([0]))
    for step in program.steps:
        graph.add(step, program)
    results = {"y": graph.x} | ({"indices": graph.indices} if program.indices else {})
    if program.unbatched:
        results = {name: graph.node("Squeeze", value, graph.constant([0])) for name, value in results.items()}
    if not graph.nodes:
        results["y"] = graph.node("Identity", "x")
    names = {value: name for name, value in results.items()}
    for node in graph.nodes:
        node.output[:] = [names.get(value, value) for value in node.output]
    taken = [name if sizes.remainders else sizes.least for name, sizes in program.sizes.items()]
    given = [
        size if isinstance(name, int) else name if name in "NC" else f"{name}_out"
        for name, size in zip(taken, program.result, strict=True)
    ]
    inputs = {"x": taken, **program.parameters}
    types = {"y": graph.dtype, "indices": program.indices or ""}
    return helper.make_model(
        helper.make_graph(
            graph.nodes,
            "translated",
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
            [helper.make_tensor_value_info(name, _element(types[name]), given) for name in results],
            graph.constants,
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="sash",
        doc_string="\n".join(program.remarks()),
    )


def as_text(model: onnx.ModelProto) -> str:
    """In ONNX's own syntax, which `onnx.parser` reads."""
    bare = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=model.graph)
    return "".join(f"# {line}\n" for line in model.doc_string.splitlines()) + onnx.printer.to_text(bare) + "\n"


def _element(dtype: str) -> int:
    return int(getattr(onnx.TensorProto, {"float32": "FLOAT", "float64": "DOUBLE"}.get(dtype, dtype.upper())))


def _require_small(entries: int) -> None:
    if entries > LARGEST_TABLE:
        raise SashError(
            f"the model would hold a table of {entries} entries, past the limit of 2**26. Pool it in parts."
        )


def _bounds(windows: AdaptiveAxis) -> Array:
    """The starts and the stops."""
    return np.array([(window.start, window.stop) for window in map(windows.window, range(windows.outputs))]).T


def _cells(windows: Windows) -> Array:
    _require_small(windows.outputs * windows.kernel)
    taps = np.arange(windows.kernel)
    if isinstance(windows, Axis):
        return np.add.outer(np.arange(windows.outputs) * windows.stride, taps * windows.dilation)
    starts, stops = _bounds(windows)[..., np.newaxis]
    return np.asarray(np.minimum(starts + taps, stops - 1))


def _shares(windows: AdaptiveAxis) -> Array:
    _require_small(windows.outputs * windows.size)
    cells, (starts, stops) = np.arange(windows.size)[:, np.newaxis], _bounds(windows)
    return np.asarray(((starts <= cells) & (cells < stops)) / (stops - starts))
