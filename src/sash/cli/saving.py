"""One small file, written whole or not at all."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from sash.errors import SashError


def save(path: Path, content: bytes) -> None:
    """By a rename, so that an existing file survives a full disk."""
    try:
        destination = Path(os.path.realpath(path))
        if destination.exists() and not destination.is_file():
            raise OSError("it is not a regular file")  # a rename would replace even a device
        with TemporaryDirectory(prefix=".sash-", dir=destination.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(content)
            if destination.exists():
                shutil.copymode(destination, draft)
            draft.replace(destination)
    except OSError as error:
        raise SashError(f"cannot write {path}: {error.strerror or error}. Pass another path to -o.") from None
