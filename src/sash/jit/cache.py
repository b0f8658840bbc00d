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
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("sash", appauthor=False)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is executable code, so nobody else may have been able to write it."""
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def read(key: str) -> bytes | None:
    with suppress(OSError), (directory() / (key + _SUFFIX)).open("rb") as file:
        status = os.fstat(file.fileno())
        if _is_private(status) and status.st_size <= CAPACITY:
            digest, code = file.read(_DIGEST_BYTES), file.read()
            return code if digest == _digest(key, code) else None
    return None


def write(key: str, code: bytes) -> None:
    import tempfile

    folder, digest = directory(), _digest(key, code)
    if str(folder).startswith("~"):  # a user with no home, as in many containers
        return
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The draft has the suffix too, so that one left by a killed process is pruned like any entry.
        descriptor, draft = tempfile.mkstemp(dir=folder, suffix=_SUFFIX)
        try:
            with open(descriptor, "wb") as file:
                file.write(digest + code)
            os.replace(draft, folder / (key + _SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
        # Listing a full folder takes longer than compiling. The digest serves as a random number, so that on average
        # it happens once for each 64th of the capacity that is written, by however many processes.
        if int.from_bytes(digest) % (CAPACITY // 64) < len(code):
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
            with suppress(OSError):  # gone already, or another user's
                path.unlink()
