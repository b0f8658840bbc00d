"""From a model of any kind to its window layers."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.checks import as_shapes
from sash.porting.models.graph import Dims, ModelGraph
from sash.porting.models.layers import Layers

_OTHER_FORMATS = {
    **dict.fromkeys((".h5", ".hdf5"), 'Load it in Keras, and save it with model.save("model.keras")'),
    **dict.fromkeys(
        (".pt", ".pth", ".bin", ".ckpt", ".safetensors"),
        'Pass the nn.Module in Python, or save it with torch.export.save(torch.export.export(...), "model.pt2")',
    ),
    **dict.fromkeys((".tflite", ".pb", ".pdmodel"), "Convert it to ONNX"),
}
SUFFIXES = (".onnx", ".keras", ".pt2", *_OTHER_FORMATS)


class Reader(Protocol):
    framework: str  # This is the target in whose words a fix is written.
    declared: Sequence[Dims | None] | None  # These are the shapes of the inputs, as far as the model has them.

    def read(self, shapes: Sequence[Shape]) -> ModelGraph: ...


def layers(model: Any, shape: Sequence[int | None] | None = None, *others: Sequence[int | None]) -> Layers:
    """Every pooling and convolution of a model, as a list that prints as a table.

    The model is an `nn.Module`, a Keras model, a `ModelProto`, or the path of a .onnx, .keras or .pt2 file. Give a
    shape for each of its inputs, unless it has them.
    """
    reader = reader_for(model)
    graph = reader.read(input_shapes(reader, [] if shape is None and not others else [shape, *others]))
    graph.warn()
    return Layers(graph.window_layers())


def reader_for(model: Any) -> Reader:
    """A framework is imported only for a model of its own."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    suffix = path.suffix.lower() if path else None
    if suffix in _OTHER_FORMATS:
        raise SashError(f"cannot read {path}: sash reads .onnx, .keras and .pt2 files. {_OTHER_FORMATS[suffix]}.")
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(model).__mro__}
    if keras := next((name for name in ("keras", "tf_keras") if (name, "Layer") in bases), None):
        from sash.porting.models.of_keras import KerasReader

        return KerasReader.of_model(model, sys.modules[keras])
    if path and suffix == ".keras":
        from sash.porting.models.of_keras import KerasReader

        return KerasReader.of_file(path)
    if suffix == ".pt2" or bases & {("torch", "Module"), ("torch", "ExportedProgram")}:
        from sash.porting.models.of_torch import TorchReader

        return TorchReader(path or model)
    if path or isinstance(model, bytes) or type(model).__name__ == "ModelProto":
        from sash.porting.models.of_onnx import OnnxReader

        return OnnxReader(model)
    raise SashError(
        f"the model is a {type(model).__name__}. Pass an nn.Module, a Keras model, an onnx.ModelProto, "
        "or the path of a .onnx, .keras or .pt2 file."
    )


def input_shapes(reader: Reader, given: Sequence[Any]) -> list[Shape]:
    """Those that are given, or else the model's own. An open batch counts as 1, and a fixed one stays."""
    declared = reader.declared or [None] * max(len(given), 1)
    if len(given) > len(declared):
        raise SashError(f"{len(given)} shapes are given, but the model's inputs number {len(declared)}.")
    return [_settled(own, shape) for own, shape in zip(declared, [*given, *[None] * len(declared)], strict=False)]


def _settled(declared: Dims | None, given: Any) -> Shape:
    if given is not None and not isinstance(given, Sequence):
        as_shapes([given], (1,), "a shape")
    sizes = [*(declared or ())] if given is None else [*given]
    if declared is not None and given is not None:
        pairs = [*zip(declared, sizes, strict=False)]
        if len(sizes) != len(declared) or any(None not in pair and pair[0] != pair[1] for pair in pairs[1:]):
            raise SashError(f"the model takes an input of shape {declared}, not {tuple(sizes)!s:.80}.")
        sizes = [size if own is None else own for own, size in pairs]
    if (declared is None and given is None) or None in sizes[1:]:
        state = "does not say" if declared is None else f"has {declared} as"
        raise SashError(f"the model {state} its input's shape. Give that shape, with a number for each size.")
    return as_shapes([[1 if size is None else size for size in sizes]], (1,), "a shape")[0]
