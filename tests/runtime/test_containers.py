"""The limits of control groups, on folders that stand in for /proc and /sys."""

import mmap
import os

import numpy as np
import pytest

import sash
from sash import machine
from sash.runtime import threads

GIB = 2**30


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A host of 64 CPUs and 16 GiB. A mount is (group at its root, folder, type, options)."""

    def make(groups, mounts, files):
        lines = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            escaped = str(tmp_path / folder).replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {escaped} rw,nosuid shared:4 - {kind} cgroup {options}")
        host = {"self/cgroup": groups, "self/mountinfo": "\n".join(lines), "meminfo": "MemTotal:  16777216 kB"}
        for name, text in (host | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(machine, "PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return make


UNIFIED = [("/", "c groups", "cgroup2", "rw,nsdelegate")]


@pytest.mark.parametrize(
    ("outer", "inner", "cpus"),
    [
        ("max 100000", "max 100000", 64),
        ("max 100000", "150000 100000", 2),
        ("300000 100000", "max 100000", 3),
        ("200000 50000", "800000 100000", 4),
        ("max 100000", "1000 100000", 1),
        ("9900000 100000", "", 64),
        ("5 0", "what", 64),
    ],
)
def test_the_tightest_quota_holds_in_version_2(system, outer, inner, cpus):
    files = {"c groups/pod/cpu.max": outer, "c groups/pod/a:b/cpu.max": inner, "c groups/other/cpu.max": "1 9"}
    system("0::/pod/a:b", UNIFIED, files)
    assert machine.usable_cpus() == cpus


@pytest.mark.parametrize(
    ("group", "root", "folder", "quota", "cpus"),
    [
        ("/docker/a", "/", "cpu/docker/a", 250000, 3),
        ("/docker/a", "/", "cpu/docker", 250000, 3),
        ("/docker/a", "/docker/a", "cpu", 200000, 2),  # a container sees only its own group
        ("/docker/a/job", "/docker/a", "cpu/job", 200000, 2),
        ("/", "/docker/a", "cpu", 200000, 2),
        ("/docker/a", "/", "cpu/docker/a", -1, 64),
        ("/docker/a", "/", "cpuset/docker/a", 100000, 64),
    ],
)
def test_version_1_beside_an_empty_version_2(system, group, root, folder, quota, cpus):
    mounts = [(root, "cpuset", "cgroup", "rw,cpuset"), (root, "cpu", "cgroup", "rw,cpu,cpuacct"), *UNIFIED]
    files = {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}
    system(f"5:cpuset:/elsewhere\n4:cpu,cpuacct:{group}\n0::/", mounts, files)
    assert machine.usable_cpus() == cpus


def test_a_system_without_control_groups_has_no_limit(system):
    assert (machine.usable_cpus(), machine.memory_left()) == (64, float("inf"))


def test_the_quota_is_the_default_number_of_threads(system, monkeypatch):
    system("0::/", UNIFIED, {"c groups/cpu.max": "500000 100000"})
    for name in "SASH_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    assert threads._default_threads.__wrapped__() == 5


SWAP = {"meminfo": "MemTotal:  16777216 kB\nSwapTotal:  4194304 kB"}


@pytest.mark.parametrize(
    ("files", "gibibytes"),
    [
        ({"c groups/a/memory.max": "max"}, 16),
        ({"c groups/a/memory.max": 8 * GIB, "c groups/memory.max": 2 * GIB}, 2),
        (SWAP, 20),
        (SWAP | {"c groups/a/memory.max": GIB, "c groups/a/memory.swap.max": 2 * GIB}, 3),
        (SWAP | {"memory/a/memory.limit_in_bytes": GIB, "memory/a/memory.memsw.limit_in_bytes": 2 * GIB}, 2),
        ({"self/statm": f"0 {5 * GIB // mmap.PAGESIZE} {2 * GIB // mmap.PAGESIZE} 0 0 0 0"}, 13),
    ],
)
def test_memory(system, files, gibibytes):
    system("4:memory:/a\n0::/a", [("/", "memory", "cgroup", "rw,memory"), *UNIFIED], files)
    assert machine.memory_left() == gibibytes * GIB


def test_an_output_that_the_container_cannot_hold_is_refused(system):
    system("0::/", UNIFIED, {"c groups/memory.max": GIB // 4})
    with pytest.raises(sash.SashError, match=r"\(16384, 8192\) float32 takes 0.5 GiB, more memory than"):
        sash.adaptive_avg_pool(np.ones((2, 2), np.float32), (16384, 8192))
