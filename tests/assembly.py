"""The assembly of all that a call or a plan links, for any target."""

from unittest import mock

from sash.codegen import schedule
from sash.jit.compiler import Library, assembly


def assemblies(call, wanted="", *, runs=False):
    """Give the text of each function that `call` links whose name has `wanted` in it, by name.

    A call that the process has made before links nothing. Unless `runs` is set, no code is loaded, so the call may
    plan for any architecture, but must not run what it plans.
    """
    found = {}

    def library(name, write, target, *exports):
        if wanted in name:
            found[name] = assembly(write(), target)
        return Library(name, write, target, *exports) if runs else mock.Mock(addresses=[0])

    with mock.patch.object(schedule, "Library", library), mock.patch.object(schedule, "_loaded", {}):
        call()
    return found
