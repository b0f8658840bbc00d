"""Writing a model file. External data is copied from file to file, and never held in memory."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from google.protobuf.message import EncodeError  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto

from sash.errors import SashError
from sash.onnx.sources import MOST_BYTES, Extent, ModelFile, open_model

_PAGE, _CHUNK = 4096, 2**24  # runtimes map a tensor that starts on a page


def require_spared(source: ModelFile, output: Path) -> None:
    """Refuse, before any work, an output that would replace the input or its data."""
    inputs = source.files()
    with _writing(output):
        for file in inputs if output.exists() else ():
            if output.samefile(file):
                raise SashError(
                    f"the output {output} is the input's own file, {file}. Name another, such as fixed.onnx."
                )
        if output.exists() and not (output.is_file() and os.access(output, os.W_OK)):
            raise OSError("it is not a regular, writable file")  # a rename would replace even a device


def save(source: ModelFile, output: Path) -> None:
    """The model is renamed into place last, so a failure leaves an earlier output as it was."""
    extents, destination = source.extents(), Path(os.path.realpath(output))
    with _writing(output), TemporaryDirectory(prefix=".sash-", dir=destination.parent) as folder:
        draft, data_draft = Path(folder, "model"), Path(folder, "data")
        data = _data_path(destination, source.files()) if extents else None
        if data:
            with _durable(data_draft) as file:
                _gather(extents, file, data.name)
        with _durable(draft) as file:
            file.write(_serialised(source.model))
        if destination.exists():
            shutil.copymode(destination, draft)
        if data:
            data_draft.replace(data)
        draft.replace(destination)


def _serialised(model: ModelProto) -> bytes:
    with suppress(EncodeError):
        if len(content := model.SerializeToString()) <= MOST_BYTES:
            return bytes(content)
    raise SashError("the model is over 2 GB. Save it with save_as_external_data=True, and pass its path.")


def _data_path(destination: Path, inputs: set[Path]) -> Path:
    """A name that is free, or that only the model about to be replaced is known to use."""
    own: set[Path] = set()
    with suppress(SashError):
        own = {extent.file for _, extent in open_model(destination).extents()} if destination.exists() else own
    names = (destination.with_name(f"{destination.name}{f'.{n}' * (n > 1)}.data") for n in count(1))
    spare = {path for path in own if not any(map(path.samefile, inputs))}
    return next(path for path in names if path in spare or not os.path.lexists(path))


def _gather(extents: list[tuple[TensorProto, Extent]], file: BinaryIO, location: str) -> None:
    offsets: dict[Extent, int] = {}  # tensors that shared their bytes still do
    for tensor, extent in extents:
        if extent not in offsets:
            file.write(bytes(-file.tell() % (_PAGE if extent.length >= _PAGE else 64)))
            offsets[extent] = file.tell()
            with extent.file.open("rb") as origin:
                origin.seek(extent.offset)
                for done in range(0, extent.length, _CHUNK):
                    file.write(origin.read(min(_CHUNK, extent.length - done)))
        del tensor.external_data[:]
        for key, setting in (("location", location), ("offset", offsets[extent]), ("length", extent.length)):
            tensor.external_data.add(key=key, value=str(setting))


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _writing(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SashError(f"cannot write {output}: {error.strerror or error}. Name another output.") from None
