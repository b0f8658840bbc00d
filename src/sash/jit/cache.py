"""Compiled code on disk. It is disposable: whatever goes wrong here costs a compile and nothing else."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

CAPACITY = 128 * 2**20
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("SASH_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("sash", appauthor=False)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is executable code, so nobody else may have been able to write it."""
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def read(key: str) -> bytes | None:
    with suppress(OSError), (directory() / (key + _SUFFIX)).open("rb") as file:
        digest, code = file.read(_DIGEST_BYTES), file.read(CAPACITY)
        if _is_private(os.fstat(file.fileno())) and digest == _digest(key, code):
            return code
    return None


def write(key: str, code: bytes) -> None:
    import tempfile

    with suppress(OSError):
        folder = directory()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The draft has the suffix too, so that one left by a killed process is pruned like any entry.
        descriptor, draft = tempfile.mkstemp(dir=folder, suffix=_SUFFIX)
        with open(descriptor, "wb") as file:
            file.write(_digest(key, code) + code)
        os.replace(draft, folder / (key + _SUFFIX))
        if key.startswith("0"):  # listing the folder is slow, so one write in sixteen does it
            prune(CAPACITY)


def _entries() -> list[tuple[float, int, Path]]:
    found = []
    for path in directory().glob("*" + _SUFFIX):
        with suppress(OSError):
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    return found


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    entries = _entries()
    return len(entries), sum(size for _, size, _ in entries)


def prune(capacity: int) -> None:
    """Keep the newest entries that fit."""
    for _, size, path in sorted(_entries(), reverse=True):
        capacity -= size
        if capacity < 0:
            path.unlink(missing_ok=True)
