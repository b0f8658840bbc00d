"""From LLVM's text to an object file, and from that to code in memory."""

import functools
import hashlib
import itertools
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sash.jit import cache
from sash.jit.binding import load, lock
from sash.jit.target import Target

# The generators vectorise and unroll, so little is left to do. LLVM's full pipeline would double the time to compile.
_PASSES = ("sroa", "instruction_combine", "simplify_cfg", "new_gvn", "loop_rotate", "simplify_cfg")

# A linker takes 150 KB, and keeps 9 KB for each library that it ever loaded. So each serves this many, then goes.
_LIBRARIES_OF_A_LINKER = 32
_library_numbers = itertools.count()

# Code that nothing uses. The collector may run anywhere, so it cannot wait for the lock: the next load unmaps these.
_unused: list[Any] = []

# The source files that can affect generated code: the layers up to the strategies, and the loops between windows.
_SOURCES = (
    "*.py",
    "graph/loops.py",
    *(f"{layer}/**/*.py" for layer in ("geometry", "jit", "runtime", "codegen")),
    *(f"{layer}/**/*.py" for layer in ("copying", "correlation", "convolution", "pooling")),
)


def _generators_digest() -> str:
    """Cached code is found without writing its IR, so any change to the generators must change its key."""
    package = Path(__file__).parents[1]
    sources = [path.read_bytes() for pattern in _SOURCES for path in sorted(package.glob(pattern))]
    # An application that is bundled without its sources cannot tell one release from another, so it shares no code.
    return hashlib.sha256(b"".join(sources) or os.urandom(16)).hexdigest()


_GENERATORS = _generators_digest()


@functools.cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    return load().Target.from_triple(triple).create_target_machine(cpu, features, opt=2, **_addressing(triple))


def _addressing(triple: str) -> dict[str, str]:
    """On Windows, the JIT's own code model makes llvmlite emit ELF. The linker misreads COFF's negative addends."""
    is_windows = "windows" in triple
    return {"reloc": "static", "codemodel": "jitdefault"} if is_windows else {"reloc": "pic", "codemodel": "small"}


def _machine_for(target: Target) -> Any:
    return _machine(target.triple, target.cpu, target.features)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """JITLink maps a library in one piece. The older linker aborts if code and constants land 2 GB apart."""
    return load().create_lljit_compiler(use_jit_link=sys.platform != "win32")


@functools.cache
def _passes() -> Any:
    """One for all modules, because llvmlite never frees it."""
    passes = load().create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    return passes


def _optimised(source: str, target: Target) -> Any:
    llvm, machine = load(), _machine_for(target)
    module = llvm.parse_assembly(source, llvm.create_context())  # the shared context would only grow
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()  # a malformed module would abort the process later
    _passes().run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def assembly(source: str, target: Target) -> str:
    with lock:
        return str(_machine_for(target).emit_assembly(_optimised(source, target)))


def _object_code(name: str, write: Callable[[], str], target: Target) -> bytes:
    settings = load().llvm_version_info, _GENERATORS, target.instruction_set, _addressing(target.triple)
    key = hashlib.sha256(f"{settings} {name}".encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        code = _machine_for(target).emit_object(_optimised(write(), target))
        cache.write(key, code)
    return code


class Library:
    """Loaded code. It may be unmapped once this object goes, so a caller holds it while the code runs."""

    def __init__(self, name: str, write: Callable[[], str], target: Target, *exports: str) -> None:
        """`write` gives the LLVM IR, which the name must determine. It is called only if the cache lacks the code."""
        with lock:
            while _unused:
                _unused.pop().close()
            builder = load().JITLibraryBuilder().add_object_img(_object_code(name, write, target))
            for symbol in exports:
                builder.export_symbol(symbol)
            number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_OF_A_LINKER)
            code = builder.link(linker, f"sash{number}")
            code.linker = linker  # which must outlive it, and llvmlite does not see to that
            weakref.finalize(self, _unused.append, code).atexit = False
            self.addresses: list[int] = [code[symbol] for symbol in exports]
