"""The assembly of all that a plan links, for any target."""

from unittest import mock

from sash.codegen import schedule
from sash.jit.compiler import assembly


def assemblies(plan, wanted=""):
    """Call `plan`, and give the text of each function whose name has `wanted` in it, by name. Nothing is loaded."""
    found = {}

    def library(name, write, target, *exports):
        if wanted in name:
            found[name] = assembly(write(), target)
        return mock.Mock(addresses=[0])

    with mock.patch.object(schedule, "Library", library), mock.patch.object(schedule, "_loaded", {}):
        plan()
    return found
