"""llvmlite, loaded when first needed, and the lock that every use of it holds."""

import functools
import os
import threading
from typing import Any

# llvmlite takes a lock of its own in every call. Holding ours across a fork keeps a child from inheriting that one.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


@functools.cache
def load() -> Any:
    import llvmlite.binding as llvm  # a tenth of a second, so not before the first kernel

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm
