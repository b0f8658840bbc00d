"""The assembly of all that a call or a plan links, for any target."""

from unittest import mock

from sash.codegen import schedule
from sash.jit.compiler import Library, assembly
from sash.jit.target import host_target


def assemblies(call, wanted=""):
    """Give the text of each function that `call` links whose name has `wanted` in it, by name.

    A call that the process has made before links nothing. Code for another architecture can be planned, but not run.
    """
    found = {}

    def library(name, write, target, *exports):
        if wanted in name:
            found[name] = assembly(write(), target)
        is_native = target.triple == host_target().triple
        return Library(name, write, target, *exports) if is_native else mock.Mock(addresses=[0])

    with mock.patch.object(schedule, "Library", library), mock.patch.object(schedule, "_loaded", {}):
        call()
    return found
