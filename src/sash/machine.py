"""The CPUs, their instructions and the memory that this process may use, within the limits of its container."""

import ctypes
import math
import mmap
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC = Path("/proc")
_FORKED_WITHOUT_EXEC = 0x40  # This is PF_FORKNOEXEC, among the flags that proc_pid_stat(5) lists ninth.
_ARM_CAPABILITIES = {
    "dotprod": (16, 20),
    "i8mm": (26, 13),
    "bf16": (26, 14),
}  # Linux's AT_HWCAP is 16, and AT_HWCAP2 26.


def usable_cpus() -> int:
    """A quota of 1.5 CPUs counts as 2."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        # Version 2, then version 1. No limit is spelled "max" or -1.
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2 and all(quota):
            counts.append(-(-quota[0] // quota[1]))
    return min(counts)


def arm_dot_products() -> list[str]:
    """The dot products of an Arm CPU, by LLVM's names, since LLVM does not list them for the host."""
    if sys.platform != "linux":
        return ["dotprod"] if sys.platform == "darwin" else []  # Every Mac with an Arm CPU has that one.
    entry_of = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return [name for name, (entry, bit) in _ARM_CAPABILITIES.items() if entry_of(entry) >> bit & 1]


def memory_left() -> float:
    """Bytes that the process could not exceed even if every other one ended. Only Linux, which overcommits, has any."""
    sizes = {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", _text(PROC / "meminfo"))}
    limits, swap = [sizes.get("MemTotal", math.inf)], [sizes.get("SwapTotal", 0)]
    both: list[float] = []
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
        swap += _numbers(group / "memory.swap.max")
        both += _numbers(group / "memory.memsw.limit_in_bytes")
    _, resident, of_files, *_ = _numbers(PROC / "self/statm") or [0, 0, 0]
    return min([min(limits) + min(swap), *both]) - (resident - of_files) * mmap.PAGESIZE


def is_forked() -> bool:
    """Whether this process is a copy of another, perhaps from before sash was imported. Only Linux tells."""
    fields = _text(PROC / "self/stat").rpartition(")")[2].split()
    return bool(fields) and bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _numbers(*paths: Path) -> list[int]:
    return [int(word) for path in paths for word in _text(path).split() if word.isdecimal()]


def _control_groups(controller: str) -> Iterator[Path]:
    """The folder of this process's group, and of each visible one above it: their limits all hold."""
    groups = {
        name: Path(path)
        for names, path in re.findall(r"^\d+:([^:\n]*):(.*)$", _text(PROC / "self/cgroup"), re.MULTILINE)
        for name in names.split(",")
    }
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup(2?) \S+ (\S+)$", _text(PROC / "self/mountinfo"), re.M)
    for root, folder, unified, options in mounts:
        group = groups.get("" if unified else controller)
        if group and (unified or controller in options.split(",")):
            root, folder = _unescaped(root), _unescaped(folder)
            inner = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (folder / level for level in (inner, *inner.parents))


def _unescaped(path: str) -> Path:
    """The table of mounts writes spaces and backslashes in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path))
