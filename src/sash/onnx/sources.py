"""Reading a model and its external data, and saying why a file is none."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto

from sash.errors import SashError
from sash.onnx.graphs import all_graphs, all_tensors, annotations, nodes_in

Model = ModelProto | bytes | str | os.PathLike[str]
MOST_BYTES = 2**31 - 1  # of one protocol buffer


@dataclass(frozen=True)
class Extent:
    file: Path
    offset: int
    length: int

    def read(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


@dataclass(frozen=True)
class ModelFile:
    """A model that may be edited, and the file that it came from."""

    model: ModelProto
    path: Path | None

    def extent(self, tensor: TensorProto) -> Extent:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if self.path is None:
            raise SashError(f"the data of {tensor.name!r} is in {location!r}. Pass the model's path, to find it by.")
        failure = f"cannot read the data of {tensor.name!r} in {self.path.parent / location}"
        try:
            file = Path(os.path.realpath(self.path.parent / location))
            # In a download cache, the model and its data are links that lie side by side, and may lead anywhere.
            folder = Path(os.path.abspath(self.path.parent))
            is_beside = (
                Path(os.path.abspath(folder / location)).is_relative_to(folder) and ".." not in Path(location).parts
            )
            if not (file.is_relative_to(folder.resolve()) or (is_beside and self.path.is_symlink())):
                raise ValueError("that is outside the model's folder")
            if not file.is_file():
                raise ValueError("there is no such file")
            size, offset = file.stat().st_size, int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
            if not 0 <= offset <= offset + length <= size:
                raise ValueError(f"it has {size} bytes, and the tensor ends at {max(offset, offset + length)}")
        except (OSError, ValueError) as error:
            raise SashError(f"{failure}: {error}. Put the whole data file beside the model.") from None
        return Extent(file, offset, length)

    def read(self, tensor: TensorProto) -> bytes | None:
        with suppress(SashError, OSError):
            return self.extent(tensor).read()
        return None

    def extents(self) -> list[tuple[TensorProto, Extent]]:
        return [(tensor, self.extent(tensor)) for tensor in _external(self.model)]

    def files(self) -> set[Path]:
        return {extent.file for _, extent in self.extents()} | ({self.path} if self.path else set())


def open_model(given: Model) -> ModelFile:
    if isinstance(given, ModelProto):
        model = ModelProto()
        model.CopyFrom(given)
        return ModelFile(_whole(model, "the model"), None)
    if isinstance(given, bytes):
        return ModelFile(_parsed(given, "the model"), None)
    if not isinstance(given, str | os.PathLike):
        raise SashError(f"the model is a {type(given).__name__}. Pass a path, an onnx.ModelProto or its bytes.")
    path = Path(given)
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise SashError(f"cannot read {path}: it has {size} bytes, and an ONNX file has under 2 GB.")
        return ModelFile(_parsed(path.read_bytes(), path), path)
    except OSError as error:
        raise SashError(f"cannot read {path}: {error.strerror or error}. Name a readable .onnx file.") from None


def with_weights(given: Model) -> ModelProto:
    """The model with its external data read in. A ModelProto must hold its own, and is not copied."""
    source = ModelFile(given, None) if isinstance(given, ModelProto) else open_model(given)
    for tensor, extent in source.extents():
        try:
            tensor.raw_data = extent.read()
        except OSError as error:
            raise SashError(f"cannot read the data of {tensor.name!r} in {extent.file}: {error.strerror}.") from None
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
    return source.model


def _parsed(content: bytes, name: object) -> ModelProto:
    if not content:
        raise SashError(f"cannot read {name}: it is empty. Export or download the model again.")
    if content.startswith(b"version https://git-lfs"):
        raise SashError(f"cannot read {name}: it is a Git LFS pointer. Fetch the model with: git lfs pull")
    if content.startswith(b"PK\x03\x04"):
        raise SashError(
            f"cannot read {name}: it is a zip archive, as torch.save writes. Export it to ONNX, or unpack it."
        )
    if content[4:8] == b"TFL3":
        raise SashError(f"cannot read {name}: it is a TensorFlow Lite model. Convert it to ONNX, as tf2onnx does.")
    if content[4:8] == b"ORTM":
        raise SashError(
            f"cannot read {name}: it is in ONNX Runtime's own format. Pass the ONNX file that it came from."
        )
    try:
        return _whole(ModelProto.FromString(content), name)
    except DecodeError:
        raise _not_onnx(name) from None


def _whole(model: ModelProto, name: object) -> ModelProto:
    """Much that is no model still parses. The opsets follow the graph, so a cut between fields loses them."""
    if model.ir_version < 1 or not model.graph.output or not model.opset_import:
        raise _not_onnx(name)
    for node in nodes_in([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        texts = (node.name, node.op_type, *node.input, *node.output, *(each.name for each in node.attribute))
        if any(isinstance(text, bytes) for text in texts):  # so protobuf gives text that is not UTF-8
            raise _damaged_name(name)
    if any(isinstance(tensor.name, bytes) for tensor in all_tensors(model)):
        raise _damaged_name(name)
    for graph in all_graphs(model):
        for value in annotations(graph, inputs=True):
            if any(
                isinstance(own, bytes) for own in (value.name, *(d.dim_param for d in value.type.tensor_type.shape.dim))
            ):
                raise _damaged_name(name)
    return model


def _damaged_name(name: object) -> SashError:
    return SashError(f"cannot read {name}: a name in it is damaged, or not UTF-8. Export or download it again.")


def _not_onnx(name: object) -> SashError:
    return SashError(f"cannot read {name}: it is not an ONNX model, or is cut short. Export or download it again.")


def _external(model: ModelProto) -> list[TensorProto]:
    return [tensor for tensor in all_tensors(model) if tensor.data_location == TensorProto.EXTERNAL]
