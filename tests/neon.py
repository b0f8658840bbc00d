"""Run tests on an emulated 64-bit Arm CPU: python -m tests.neon [arguments for pytest].

The host is Debian 12 or later, and need not be root. qemu-user, Debian's arm64 Python and Arm wheels are unpacked in a
cache folder, and nothing is installed.
"""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version

import platformdirs

from tests import ROOT

FOLDER = platformdirs.user_cache_path("sash-neon")
PYTHON = FOLDER / "python"
WHEELS = ["numpy", "llvmlite", "ml_dtypes", "platformdirs", "pytest"]
# Unless they are set. Emulated floats are slow, so convolutions are small.
SETTINGS = {"SASH_TEST_SEEDS": "6", "SASH_TEST_SIZES": "2", "SASH_TEST_TARGETS": "neon", "SASH_TEST_PRODUCTS": "1e6"}
SETTINGS["QEMU_CPU"] = "max"  # It has every dot product. "neoverse-n1" has only sdot, and "cortex-a72" none.
TESTS = "tests/strategies/test_*strategies.py tests/jit/test_jit.py"  # unless the arguments name others


def unpack_debian(architecture, *packages):
    """The packages and all that they need, through an apt state of our own in which nothing is installed."""
    state, root = FOLDER / f"apt-{architecture}", FOLDER / architecture
    for part in "lists", "archives":
        (state / part / "partial").mkdir(parents=True)
    (state / "status").touch()
    options = {
        "APT::Architecture": architecture,
        "APT::Architectures::": architecture,
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    for package in state.glob("archives/*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    shutil.rmtree(state)
    return root


def fetch():
    shutil.rmtree(FOLDER, ignore_errors=True)  # what an interrupted fetch left
    host = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    qemu = unpack_debian(host, "qemu-user-static") / "usr/bin/qemu-aarch64-static"
    root = unpack_debian("arm64", "python3", "libstdc++6")
    python = (root / "usr/bin/python3").resolve()
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", *platforms]
    pip += [f"--python-version={python.name.removeprefix('python')}", f"--target={root}/usr/lib/python3/dist-packages"]
    subprocess.run([*pip, *(f"{name}=={version(name)}" for name in WHEELS)], check=True)
    command = shlex.join(map(str, [qemu, "-L", root, python]))
    PYTHON.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    PYTHON.chmod(0o755)


if __name__ == "__main__":
    if not PYTHON.exists():
        fetch()
    environment = {**SETTINGS, **os.environ, "PYTHONPATH": str(ROOT / "src")}
    os.chdir(ROOT)
    os.execve(PYTHON, [PYTHON, "-m", "pytest", "-q", "-o", f"testpaths={TESTS}", *sys.argv[1:]], environment)
