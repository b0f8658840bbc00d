"""Outputs are written beside their destinations, and take their places only once all are whole and on disk."""

import ctypes
import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sash.cli.files import OTHER_FORMATS, writing
from sash.cli.signals import ENDINGS, handling
from sash.cli.zarrs import is_zarr, is_zarr_array, reconsolidate
from sash.errors import SashError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's


@dataclass(frozen=True, slots=True)
class Draft:
    path: Path
    destination: Path
    is_zarr: bool


def names_zarr(path: Path) -> bool:
    """Whether an output is to be a Zarr array: by its name, by what it replaces, or by the group that it joins."""
    joins_group = is_zarr(path.parent) or path.parent.suffix.lower() == ".zarr"
    return path.suffix.lower() == ".zarr" or is_zarr(path) or (joins_group and path.suffix.lower() != ".npy")


@contextmanager
def drafting(paths: Sequence[Path]) -> Iterator[list[Draft]]:
    """Where to write each output. If the body fails, all destinations stay as they were."""
    destinations = [Path(os.path.realpath(path)) for path in paths]
    if len(set(destinations)) < len(destinations):
        raise SashError(f"-o names {paths[0]} twice. Give each output its own file.")
    with ExitStack() as cleanup:
        drafts = []
        for path, destination in zip(paths, destinations, strict=True):
            with writing(destination):
                if path.suffix.lower() in OTHER_FORMATS:
                    raise OSError(f"sash writes .npy files and Zarr folders, not {path.suffix}")
                as_zarr = names_zarr(path)
                _require_replaceable(destination, as_zarr)
                # A file in a temporary folder gets the usual permissions; a temporary file would be private.
                folder = TemporaryDirectory(prefix=".sash-", dir=destination.parent, ignore_cleanup_errors=True)
                drafts.append(Draft(Path(cleanup.enter_context(folder), "draft"), destination, as_zarr))
        yield drafts
        for draft in drafts:
            with writing(draft.destination):
                _require_replaceable(draft.destination, draft.is_zarr)  # again, as a run can take hours
                flush(draft.path)
                if draft.destination.exists():
                    shutil.copymode(draft.destination, draft.path)
        # A request to stop now comes too late: values and indices must not be left from different runs.
        with handling(signal.SIG_IGN, signal.SIGINT, *ENDINGS):
            for draft in drafts:
                with writing(draft.destination):
                    _publish(draft.path, draft.destination)
            for draft in drafts:
                if draft.is_zarr:
                    reconsolidate(draft.destination)


def _require_replaceable(destination: Path, as_zarr: bool) -> None:
    if not destination.parent.is_dir():
        raise OSError(f"there is no folder {destination.parent}")
    if any(map(is_zarr_array, destination.parents)):
        raise OSError("it lies inside a Zarr array")
    if not destination.exists() or (as_zarr and destination.is_dir() and not any(destination.iterdir())):
        return
    if as_zarr and not is_zarr_array(destination):
        raise OSError(
            f"it is {'a Zarr group, or damaged,' if is_zarr(destination) else 'there already,'} and not a Zarr array"
        )
    if not ((as_zarr or destination.is_file()) and os.access(destination, os.W_OK)):
        raise OSError("it is not a regular, writable file")  # a rename would replace even a device


def flush(path: Path) -> None:
    for file in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())


def _publish(draft: Path, destination: Path) -> None:
    """No rename replaces a folder. Linux can swap two in one step; elsewhere the old one first moves aside."""
    if not destination.is_dir():
        draft.replace(destination)
        return
    swap = getattr(ctypes.pythonapi, "renameat2", None)
    if swap and swap(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(destination), _RENAME_EXCHANGE) == 0:
        return
    earlier = destination.rename(draft.with_name("earlier"))
    try:
        draft.rename(destination)
    except OSError:
        earlier.rename(destination)
        raise
