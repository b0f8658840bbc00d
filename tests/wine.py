"""Run tests on Windows' CPython under Wine: python -m tests.wine [arguments for pytest].

It needs `wine` and `micromamba`. Python and the wheels for Windows are kept in a cache folder.
"""

import os
import subprocess
import sys
from importlib.metadata import version

import platformdirs

from tests import ROOT

FOLDER = platformdirs.user_cache_path("sash-windows")
WHEELS = ["numpy", "llvmlite", "ml_dtypes", "click", "platformdirs", "pytest"]
WINE = {
    "WINEPREFIX": str(FOLDER / "prefix"),
    "WINEARCH": "win64",
    "WINEDEBUG": "-all",
    # NumPy needs functions that Wine's own C runtime lacks, and conda-forge's has. The rest would open dialogs.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe=",
    "WINEPATH": f"Z:{FOLDER}/python;Z:{FOLDER}/python/Library/bin",
    "PYTHONPATH": f"Z:{ROOT}/src;Z:{FOLDER}/wheels",
    "PYTHONDONTWRITEBYTECODE": "1",
}
SETTINGS = {"SASH_TEST_SEEDS": "4", "SASH_TEST_SIZES": "2"}  # These hold unless they are set.
# These need no extra, and nothing that only POSIX has.
TESTS = """
tests/geometry tests/dialects/test_dialects.py tests/dialects/test_convolution.py tests/jit/test_jit.py
tests/ops/test_operations.py tests/ops/test_functional.py tests/ops/test_gradients.py tests/ops/test_convolution.py
tests/strategies/test_lone_nan.py tests/runtime/test_arena.py
"""


def fetch():
    python = ["--platform", "win-64", "--prefix", FOLDER / "python", "-c", "conda-forge", "python=3.11"]
    subprocess.run(["micromamba", "create", "--yes", "--quiet", *python], check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-compile", "--upgrade"]
    pip += ["--platform=win_amd64", "--python-version=3.11", f"--target={FOLDER}/wheels", "colorama"]
    subprocess.run([*pip, *(f"{name}=={version(name)}" for name in WHEELS)], check=True)
    for command in ["wineboot", "--init"], ["wine", "winecfg", "-v", "win10"]:
        subprocess.run(command, env=os.environ | WINE, check=True)
    (FOLDER / "fetched").touch()


if __name__ == "__main__":
    if not (FOLDER / "fetched").exists():
        fetch()
    command = ["wine", FOLDER / "python/python.exe", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += ["-o", f"testpaths={' '.join(TESTS.split())}", *sys.argv[1:]]
    # Windows' Python takes pipes for its streams, but not a Linux terminal or file.
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=SETTINGS | os.environ | WINE, **streams) as child:
        sys.stdout.buffer.writelines(child.stdout)
    sys.exit(child.returncode)
