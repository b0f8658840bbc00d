import os
import tempfile

# Every run compiles afresh, and leaves the user's cache alone.
_cache = tempfile.TemporaryDirectory(prefix="sash-tests-")
os.environ["SASH_CACHE_DIR"] = _cache.name
