"""The CPUs that code is generated for."""

import functools
import os
from dataclasses import dataclass

from sash.errors import SashError
from sash.jit.binding import load, lock
from sash.machine import arm_dot_products, usable_cpus

# Name: bytes in a vector, vector registers.
SCHEDULES = {"avx512": (64, 32), "avx2": (32, 16), "sse": (16, 16), "neon": (16, 32)}

# Prefixes of the features that a target leaves unused on a CPU that has more.
_WITHHELD = {
    "avx2": ("avx512", "avx10", "amx", "evex"),
    "sse": ("avx", "amx", "evex", "fma", "f16c", "xop", "vaes", "vpclmulqdq", "sha512", "sm3", "sm4"),
}

_SCALABLE_OFF = ["-sve", "-sve2", "-sme"]


@dataclass(frozen=True, slots=True)
class Target:
    """`name` picks the schedule, the rest the instructions. LLVM splits vectors that are too wide for the CPU.

    The cache sizes and the costs are those of a modest CPU, not measured on the host. They decide the order in which
    sums are taken, so fixing them gives the same bits on every machine that has the same schedule.
    """

    name: str
    triple: str
    cpu: str
    features: str
    # The target plans for the dot products of these features alone, and writes their expansions in plain instructions.
    expanded: tuple[str, ...] = ()

    # Tiles are cut so that each core has several. That changes no sum's order, so this may follow the host.
    cores: int = min(usable_cpus(), 64)

    l1_bytes: int = 32 * 2**10  # The data cache of Zen, Skylake and Cortex-A cores.
    l2_bytes: int = 512 * 2**10  # Zen 3 has this much, and later cores more.
    l3_bytes: int = 16 * 2**20  # The share of a small group of cores.
    page_bytes: int = 4096  # The hardware's prefetcher stops at the end of a page.
    prefetch_streams: int = 16  # It follows about so many streams at once.

    # Costs in cycles. They only rank strategies against each other, and say how many threads a step is worth.
    fma_cycles: float = 0.5  # Two units each start one vector multiply-add in a cycle.
    fma_chains: int = 8  # Two units, times a latency of four cycles: so many sums must be under way at once.
    load_bound_fma_cycles: float = 0.6  # With a load for each multiply-add, the loads set the pace.
    copy_cycles: float = 2.5  # A vector is loaded from L2 and stored, with its share of a transposition.
    register_tile_cycles: float = 30  # A register tile finds its rows, waits for its last products, and is stored.
    l2_bytes_a_cycle: float = 16  # One core moves about so much to and from L2.
    l3_bytes_a_cycle: float = 12  # One core streams about 35 GB/s from L3 at 3 GHz.
    memory_bytes_a_cycle: float = 5

    @property
    def instruction_set(self) -> tuple[object, ...]:
        """All that the generators and LLVM read. Targets that agree in it share their code."""
        return self.name, self.triple, self.cpu, self.features, self.expanded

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
        return self.is_arm or self._runs("fma")

    def has(self, feature: str) -> bool:
        """Whether to plan for a feature, by LLVM's name. A target with expansions plans for those alone."""
        return feature in self.expanded if self.expanded else self._runs(feature)

    def _runs(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def has_vnni(self) -> bool:
        return self.has("avx512vnni") or (self.has("avxvnni") and self.vector_bytes <= 32)

    @property
    def multiplies_bfloat16(self) -> bool:
        return self.has("avx512bf16") or self.has("bf16")

    @property
    def converts_half(self) -> bool:
        return self.is_arm or self._runs("f16c")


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
    if not triple.startswith("x86_64"):
        features |= dict.fromkeys(arm_dot_products(), True)
    elif name is None:
        name = "avx512" if features.get("avx512bw") else "avx2" if features.get("avx2") else "sse"
    name = name or "neon"
    withheld = _WITHHELD.get(name, ()) if triple.startswith("x86_64") else ()
    # Those switched off go last: LLVM reads in order, and switching one on brings in those it builds on.
    flags = sorted(
        ("+" if on and not feature.startswith(withheld) else "-") + feature for feature, on in features.items()
    )
    if not triple.startswith("x86_64"):  # The CPU's name alone may imply these, and no code with them has been run.
        flags = [flag for flag in flags if not flag.startswith(("+sve", "+sme"))] + _SCALABLE_OFF
    return Target(name, triple, cpu, ",".join(flags))


def foreign_target(name: str) -> Target:
    """A typical CPU of a family, to read the assembly of a machine that is not at hand."""
    if name == "neon":
        return Target(name, "aarch64-unknown-linux-gnu", "neoverse-n1", ",".join(_SCALABLE_OFF))
    cpu, features = {
        "avx512": ("skylake-avx512", "+f16c,+fma"),
        "avx2": ("haswell", "+f16c,+fma"),
        "sse": ("x86-64-v2", ""),
    }[name]
    return Target(name, "x86_64-unknown-linux-gnu", cpu, features)


@functools.cache
def current_target() -> Target:
    return host_target(os.environ.get("SASH_TARGET", "").strip().lower() or None)
