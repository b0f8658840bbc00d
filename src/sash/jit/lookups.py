"""Replacing each byte of a vector by its entry in a table of 256."""

from sash.jit.memory import Pointer
from sash.jit.types import I8, I32, U8
from sash.jit.values import Value, pick, select

_SHUFFLES = {16: ("ssse3", "ssse3.pshuf.b.128"), 32: ("avx2", "avx2.pshuf.b"), 64: ("avx512bw", "avx512.pshuf.b.512")}


def looked_up(table: Pointer, indices: Value) -> Value:
    """The indices are a power of two of bytes. Those of a signed type count by their bits."""
    target, lanes, table = indices.code.target, indices.lanes, table.of(U8)
    width = 16 if target.is_arm else max((own for own, (name, _) in _SHUFFLES.items() if target.has(name)), default=0)
    if not width:
        return table.gather(indices.to(U8).to(I32))
    parts = [[min(lane, lanes - 1) for lane in range(first, first + width)] for first in range(0, lanes, width)]
    look_up = _on_arm if target.is_arm else _by_halves if target.has("avx512vbmi") else _by_sixteenths
    return pick([look_up(table, indices.to(U8).shuffle(part)) for part in parts], range(lanes))


def _by_halves(table: Pointer, indices: Value) -> Value:
    name, quarters = "llvm.x86.avx512.vpermi2var.qi.512", [(table + first).load(64) for first in range(0, 256, 64)]
    low, high = (indices.code.call(indices.type, name, quarters[n], indices, quarters[n + 1]) for n in (0, 2))
    return select(indices.to(I8) < 0, high, low)


def _by_sixteenths(table: Pointer, indices: Value) -> Value:
    """A shuffle gives 0 where an index has its top bit. The saturating addition sets that outside one sixteenth."""
    name, result = f"llvm.x86.{_SHUFFLES[indices.lanes][1]}", indices.like(0)
    for first in range(0, 256, 16):
        entries = (table + first).load(16).shuffle([lane % 16 for lane in range(indices.lanes)])
        result |= indices.code.call(indices.type, name, entries, (indices ^ first).intrinsic("uadd.sat", 0x70))
    return result


def _on_arm(table: Pointer, indices: Value) -> Value:
    """An index outside a quarter leaves its lane as it is."""
    result = indices.like(0)
    for first in range(0, 256, 64):
        quarter = [(table + (first + part)).load(16) for part in range(0, 64, 16)]
        result = indices.code.call(indices.type, "llvm.aarch64.neon.tbx4.v16i8", result, *quarter, indices - first)
    return result
