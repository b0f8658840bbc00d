import gc
import os
import tempfile

import pytest

import sash

# Every run compiles afresh, and leaves the user's cache alone. Its workers inherit one folder, and share their code.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="sash-tests-")
    os.environ["SASH_CACHE_DIR"] = _cache.name

# Each core has a worker, so an idle thread that spins takes its time from another worker's test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """The frameworks and the cases are millions of objects, which every full collection would take seconds to visit."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def cases(record_property):
    """`check_sizes`, with its counts of cases sent to the summary."""
    from tests.guards import check_sizes  # Guard pages need POSIX, and other tests also run on Windows.

    return lambda *arguments: record_property("cases", check_sizes(*arguments))


def pytest_terminal_summary(terminalreporter):
    counts = [dict(test.user_properties).get("cases") for test in terminalreporter.stats.get("passed", [])]
    if any(counts):
        total, reused = map(sum, zip(*filter(None, counts), strict=True))
        terminalreporter.write_line(
            f"{total:,} cases passed between guard pages, in three placements each; "
            f"{reused:,} of them ran on the kernels of another size"
        )


@pytest.fixture
def threads():
    """`sash.set_num_threads`, undone after the test."""
    before = sash.get_num_threads()
    yield sash.set_num_threads
    sash.set_num_threads(before)
