"""Reading and writing .npy files."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sash.errors import SashError
from sash.problems import Array


def load(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise SashError(f"cannot read {path}: {error.strerror or error}. Name a readable .npy file.") from None
    except Exception as error:  # a damaged header raises whatever NumPy's parser, or its allocation, happens to
        raise SashError(f"cannot load {path}: {error!s:.200}. Pass a whole array of numbers from np.save.") from None


def save_all(paths: Sequence[Path], arrays: Sequence[Array]) -> None:
    """Write each array beside its destination, and rename only once all are on disk."""
    destinations = [Path(os.path.realpath(path)) for path in paths]
    if len(set(destinations)) < len(destinations):
        raise SashError(f"-o names {paths[0]} twice. Give each output its own file.")
    with ExitStack() as cleanup:
        drafts = []
        for destination, array in zip(destinations, arrays, strict=True):
            with _writing(destination):
                # A file in a temporary folder gets the usual permissions; a temporary file would be private.
                folder = cleanup.enter_context(TemporaryDirectory(prefix=".sash-", dir=destination.parent))
                drafts.append(_draft(Path(folder, "draft"), array, destination))
        for draft, destination in zip(drafts, destinations, strict=True):
            with _writing(destination):
                draft.replace(destination)


def _draft(draft: Path, array: Array, destination: Path) -> Path:
    replacing = destination.exists()
    if replacing and not (destination.is_file() and os.access(destination, os.W_OK)):
        raise OSError("it is not a regular, writable file")  # a rename would replace even a device
    with draft.open("wb") as file:
        np.save(file, array, allow_pickle=False)
        file.flush()
        # NumPy writes through a C stream of its own, and can miss a failure in the last bytes.
        if os.fstat(file.fileno()).st_size != file.tell():
            raise OSError("the disk took only part of it")
        os.fsync(file.fileno())
    if replacing:
        shutil.copymode(destination, draft)
    return draft


@contextmanager
def _writing(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SashError(f"cannot write {destination}: {error.strerror or error}. Pass another path to -o.") from None
