"""The steps of a translation as an ONNX model."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from sash.errors import SashError
from sash.geometry.axes import Axis, Windows
from sash.geometry.sizes import least
from sash.onnx import gathering
from sash.onnx.drafts import END, Draft, element_type
from sash.onnx.folding import lift_constants
from sash.onnx.rewriting import use_agreed_forms
from sash.porting import steps
from sash.porting.targets.base import TargetSteps

OPSET, IR_VERSION = 19, 9  # the first with a dilated AveragePool
LARGEST_TABLE = 2**26


class _Chain:
    """Nodes in a chain: `x` names the latest tensor, of `ndim` axes."""

    def __init__(self, program: TargetSteps) -> None:
        self.draft, self._program = Draft(OPSET, "float32"), program
        self.x, self.indices, self.ndim = "x", "", len(program.sizes) + program.unbatched

    def _floats(self, values: object) -> str:
        return self.draft.constant(values, self.draft.dtype)

    def _after(self, x: str, branch: Sequence[steps.Step]) -> str:
        self.x = x
        for step in branch:
            self.add(step)
        return self.x

    def _windows(self, axis: int, windows: Windows, *, is_open: bool) -> gathering.WindowBounds:
        _require_small(windows.outputs * windows.kernel)
        if isinstance(windows, Axis):
            size = windows.end + windows.left  # The pad before this step has added what the windows need.
            return gathering.sliding(self.draft, axis, size, windows.kernel, windows.stride, windows.dilation, 0, 0)
        measured = gathering.size_of(self.draft, self.x, self.ndim + axis) if is_open else windows.size
        return gathering.adaptive(self.draft, axis, measured, windows.outputs)

    def add(self, step: steps.Step) -> None:
        self.x = self._result_of(step)

    def _result_of(self, step: steps.Step) -> str:
        draft, x = self.draft, self.x
        match step:
            case steps.NativeCall(op):
                attributes = dict(op.call.arguments)
                wants_indices = attributes.pop("return_indices", False)
                x = draft.add(op.call.function.__name__, x, *self._program.parameters, **attributes)
                if wants_indices:
                    self.indices = "numbered"
                    draft.nodes[-1].output.append(self.indices)
                return x
            case steps.Pad(sides, value, "constant"):
                return draft.pad(x, [left for left, _ in sides], [right for _, right in sides], value or -0.0)
            case steps.Pad(sides, _, "wrap"):
                return draft.wrap(x, [left for left, _ in sides], [right for _, right in sides])
            case steps.Pad(sides, _, mode):
                lefts, rights = zip(*sides, strict=True)
                return draft.add("Pad", x, draft.constant([0, 0, *lefts, 0, 0, *rights]), mode=mode)
            case steps.Repeat(axis, size, left, right, border):
                _require_small(size)
                sources = border.sources(range(-left, size + right), size)
                return draft.add("Gather", x, draft.constant(sources), axis=axis)
            case steps.Crop(sides):
                return draft.slice(x, {axis: (left, -right or END) for axis, (left, right) in enumerate(sides, 2)})
            case steps.Subsample(every):
                for axis, stride in enumerate(every, 2):
                    x = draft.slice(x, {axis: (0, END)}, stride)
                return x
            case steps.DropAxes(rank):
                return draft.along("Squeeze", x, range(2, 2 + rank))
            case steps.Divided(numerator, denominator):
                ones = draft.filled(draft.add("Shape", x), 1)
                return draft.add("Div", self._after(x, numerator), self._after(ones, denominator))
            case steps.Combine(operator, axis, runs):
                values, counts = zip(*runs, strict=True)
                _require_small(sum(counts) if len(runs) > 1 else 1)
                vector = np.repeat(values, counts).reshape(-1, *(1,) * (-1 - axis)) if len(runs) > 1 else values[0]
                return draft.add("Mul" if operator == "*" else "Add", x, self._floats(vector))
            case steps.Map("negate" | "absolute" as function):
                return draft.add("Neg" if function == "negate" else "Abs", x)
            case steps.Map("power", exponent):
                return draft.add("Pow", x, self._floats(exponent))
            case steps.Map(_, exponent):
                root = draft.add("Pow", draft.add("Abs", x), self._floats(exponent))
                return draft.add("Mul", draft.add("Sign", x), root)
            case steps.Gather(axis, windows, reduce, is_open):
                cells = self._windows(axis, windows, is_open=is_open).gather(x)
                return draft.along(f"Reduce{reduce.title()}", cells, [axis], keepdims=0)
            case steps.Mix(axis, windows, is_open):
                return gathering.mean(x, self._windows(axis, windows, is_open=is_open))
            case steps.Reshape(shape):
                self.ndim = len(shape)
                return draft.reshape(x, shape)
            case steps.Cast(dtype):
                draft.dtype = dtype
                return draft.cast(x, dtype)
            case steps.Empty(shape):
                return draft.filled(draft.vector(shape), 0)
            case steps.ConvertIndices(modulus, dtype):
                self.indices = draft.add("Mod", self.indices, draft.constant(modulus))
                self.indices = self.indices if dtype == "int64" else draft.cast(self.indices, dtype)
                return x
        raise AssertionError(step)


def make_model(program: TargetSteps) -> onnx.ModelProto:
    """The nodes are written by the specification. Those that a runtime would get wrong are then rewritten."""
    chain = _Chain(program)
    draft = chain.draft
    chain.x = draft.along("Unsqueeze", "x", [0]) if program.unbatched else "x"
    for step in program.steps:
        chain.add(step)
    results = {"y": chain.x} | ({"indices": chain.indices} if program.indices else {})
    if program.unbatched:
        results = {name: draft.along("Squeeze", value, [0]) for name, value in results.items()}
    if results["y"] == "x":
        results["y"] = draft.add("Identity", "x")
    taken = {name: name if sizes.remainders else least(sizes) for name, sizes in program.sizes.items()}
    given = [
        size if isinstance(taken[name], int) else name if name in "NC" else f"{name}_out"
        for name, size in program.result.items()
    ]
    inputs = {"x": [*taken.values()], **program.parameters}
    types = {"y": draft.dtype, "indices": program.indices}
    graph = helper.make_graph(
        draft.renamed({value: name for name, value in results.items()}),
        "translated",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, element_type(types[name]), given) for name in results],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sash")
    lift_constants(model)
    use_agreed_forms(model)
    lift_constants(model)
    model.doc_string = "\n".join(program.remarks() + program.conversion_remarks())
    return model


def as_text(model: onnx.ModelProto) -> str:
    """In ONNX's own syntax, which `onnx.parser` reads."""
    bare = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=model.graph)
    return "".join(f"# {line}\n" for line in model.doc_string.splitlines()) + onnx.printer.to_text(bare) + "\n"


def _require_small(entries: int) -> None:
    if entries > LARGEST_TABLE:
        raise SashError(
            f"the model would hold a table of {entries} entries, past the limit of 2**26. Pool it in parts."
        )
