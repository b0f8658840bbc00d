"""oneDNN's C interface through ctypes, used at its best: the primitive is made once and the output allocated once.

Handles are never freed, as the process is short-lived. The constants are those of oneDNN 3's dnnl_types.h.
"""

import ctypes
import os
from pathlib import Path

import numpy as np

LIBRARY_VARIABLE = "SASH_BENCHMARK_ONEDNN"

CPU_ENGINE = 1
IN_ORDER_STREAM = 1
FLOAT32 = 3
FORWARD_INFERENCE = 96
POOLING_MAX, POOLING_AVERAGE_WITH_PADDING, POOLING_AVERAGE_WITHOUT_PADDING = 0x1FF, 0x2FF, 0x3FF
SOURCE, DESTINATION = 1, 17
MAXIMUM_RANK = 12


class Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


def onednn_environment(library: str) -> dict[str, str]:
    """The variables of a process that is to use this library."""
    environment = {LIBRARY_VARIABLE: library}
    # A conda build needs the C++ runtime beside it, but NumPy would load the system's older one first.
    runtime = Path(library).with_name("libstdc++.so.6")
    if runtime.exists():
        environment["LD_PRELOAD"] = str(runtime.resolve())
    return environment


def onednn_version() -> str:
    library = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
    library.dnnl_version.restype = ctypes.POINTER(ctypes.c_int)
    return ".".join(map(str, library.dnnl_version()[:3]))


def dimensions(values) -> ctypes.Array:
    return (ctypes.c_int64 * MAXIMUM_RANK)(*values)


class OneDNN:
    def __init__(self) -> None:
        self.library = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
        self.engine = self.create("engine_create", CPU_ENGINE, ctypes.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, IN_ORDER_STREAM)
        self.borrowed: list[np.ndarray] = []  # oneDNN holds bare pointers to these

    def create(self, function: str, *arguments) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        if status := getattr(self.library, f"dnnl_{function}")(ctypes.byref(handle), *arguments):
            raise RuntimeError(f"dnnl_{function} returned status {status}")
        return handle

    def describe(self, array: np.ndarray) -> ctypes.c_void_p:
        strides = dimensions(stride // array.itemsize for stride in array.strides)
        return self.create("memory_desc_create_with_strides", array.ndim, dimensions(array.shape), FLOAT32, strides)

    def wrap(self, array: np.ndarray) -> ctypes.c_void_p:
        self.borrowed.append(array)
        return self.create("memory_create", self.describe(array), self.engine, ctypes.c_void_p(array.ctypes.data))

    def bind(self, descriptor: ctypes.c_void_p, memories: dict[int, ctypes.c_void_p], results: list[np.ndarray]):
        """A call that runs the primitive on `memories`, by role, and returns `results`."""
        primitive = self.create("primitive_create", descriptor)
        arguments = (Argument * len(memories))(*memories.items())

        def execute():
            # With OpenMP or TBB a CPU stream is synchronous, so there is nothing to wait for.
            if status := self.library.dnnl_primitive_execute(primitive, self.stream, len(arguments), arguments):
                raise RuntimeError(f"dnnl_primitive_execute returned status {status}")
            return results

        return execute
