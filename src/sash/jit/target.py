"""The CPUs that code is generated for."""

import functools
import os
from dataclasses import dataclass

from sash.errors import SashError
from sash.jit.binding import load, lock

# Name: bytes in a vector, vector registers.
SCHEDULES = {"avx512": (64, 32), "avx2": (32, 16), "sse": (16, 16), "neon": (16, 32)}

# Prefixes of the features that a target leaves unused on a CPU that has more.
_WITHHELD = {
    "avx2": ("avx512", "avx10", "amx", "evex"),
    "sse": ("avx", "amx", "evex", "fma", "f16c", "xop", "vaes", "vpclmulqdq", "sha512", "sm3", "sm4"),
}


@dataclass(frozen=True, slots=True)
class Target:
    """`name` picks the schedule, the rest the instructions. LLVM splits vectors that are too wide for the CPU."""

    name: str
    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        return SCHEDULES[self.name][0]

    @property
    def registers(self) -> int:
        return SCHEDULES[self.name][1]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def fuses(self) -> bool:
        """Whether a multiply-add is one instruction, and needs no register for the product."""
        return self.is_arm or "+fma" in self.features.split(",")

    @property
    def converts_half(self) -> bool:
        return self.is_arm or "+f16c" in self.features


def host_target(name: str | None = None) -> Target:
    """This machine with the named schedule, by default the best that it has instructions for."""
    if name is not None and name not in SCHEDULES:
        raise SashError(f"SASH_TARGET={name!r} is unknown. Use one of {', '.join(SCHEDULES)}, or leave it unset.")
    with lock:
        llvm = load()
        try:
            features = dict(llvm.get_host_cpu_features())
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
            features = {}
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if name is None and triple.startswith("x86_64"):
        name = "avx512" if features.get("avx512bw") else "avx2" if features.get("avx2") else "sse"
    name = name or "neon"
    withheld = _WITHHELD.get(name, ()) if triple.startswith("x86_64") else ()
    # Those switched off go last: LLVM reads in order, and switching one on brings in those it builds on.
    flags = sorted(
        ("+" if on and not feature.startswith(withheld) else "-") + feature for feature, on in features.items()
    )
    return Target(name, triple, cpu, ",".join(flags))


def foreign_target(name: str) -> Target:
    """A typical CPU of a family, to read the assembly of a machine that is not at hand."""
    if name == "neon":
        return Target(name, "aarch64-unknown-linux-gnu", "neoverse-n1", "")
    cpu, features = {
        "avx512": ("skylake-avx512", "+f16c,+fma"),
        "avx2": ("haswell", "+f16c,+fma"),
        "sse": ("x86-64-v2", ""),
    }[name]
    return Target(name, "x86_64-unknown-linux-gnu", cpu, features)


@functools.cache
def current_target() -> Target:
    return host_target(os.environ.get("SASH_TARGET", "").strip().lower() or None)
