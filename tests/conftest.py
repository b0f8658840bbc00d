import os
import tempfile

import pytest

import sash
from sash.runtime import job
from tests.guards import guarded_bytes

# Every run compiles afresh, and leaves the user's cache alone.
_cache = tempfile.TemporaryDirectory(prefix="sash-tests-")
os.environ["SASH_CACHE_DIR"] = _cache.name


@pytest.fixture
def exact_scratch(monkeypatch):
    """Scratch is full of NaN and ends at a guard page, and even the smallest job is shared among the threads."""
    monkeypatch.setattr(job, "_PAGE", 16)
    monkeypatch.setattr(
        job, "scratch", lambda size: (memory := guarded_bytes(size, at_end=True), memory.ctypes.data, size)
    )
    monkeypatch.setattr(job, "WORK_FOR_A_THREAD", 1)


@pytest.fixture
def threads():
    """`sash.set_num_threads`, undone after the test."""
    before = sash.get_num_threads()
    yield sash.set_num_threads
    sash.set_num_threads(before)
