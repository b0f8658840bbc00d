"""From LLVM's text to an object file, and from that to code in memory."""

import functools
import hashlib
import itertools
import os
import threading
from typing import Any

from sash.jit import cache
from sash.jit.target import Target

# llvmlite takes a lock of its own in every call. Holding ours across a fork keeps a child from inheriting that one.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]

_library_numbers = itertools.count()

# The generators vectorise and unroll, so little is left to do. LLVM's full pipeline would double the time to compile.
_PASSES = ("sroa", "instruction_combine", "simplify_cfg", "new_gvn", "loop_rotate", "simplify_cfg")


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # a tenth of a second, so not before the first kernel

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def _machine(target: Target) -> Any:
    family = _llvm().Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler()


def _optimised(source: str, target: Target) -> Any:
    llvm, machine = _llvm(), _machine(target)
    module = llvm.parse_assembly(source, llvm.create_context())  # the shared context would only grow
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()  # a malformed module would abort the process later
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def assembly(source: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_optimised(source, target)))


class Library:
    """Loaded code. It is unmapped when this object goes, so a caller holds it while the code runs."""

    def __init__(self, source: str, target: Target, *exports: str) -> None:
        with _lock:
            llvm = _llvm()
            key = hashlib.sha256(f"{llvm.llvm_version_info} {_PASSES} {target} {source}".encode()).hexdigest()
            code = cache.read(key)
            if code is None:
                code = _machine(target).emit_object(_optimised(source, target))
                cache.write(key, code)
            library = llvm.JITLibraryBuilder().add_object_img(code)
            for name in exports:
                library.export_symbol(name)
            self._tracker = library.link(_linker(), f"sash{next(_library_numbers)}")
            self.addresses: list[int] = [self._tracker[name] for name in exports]
