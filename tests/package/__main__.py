"""Build sash, and run it in throwaway environments with the oldest and the newest versions that it declares.

Each environment takes the wheel and then the git URL, which holds the last commit, with no extras. Last come pytest
and a few seeds of every strategy's own tests. The run called `extras` takes the oldest PyTorch, Dask and Zarr that
are declared, and runs their tests.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from tests import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
FLOORS = [requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]]
EXTRAS = [own for name in ("torch", "dask") for own in PROJECT["optional-dependencies"][name]]
EXTRAS_FLOORS = [re.sub(r">=(.*)", r"==\1.*", own) for own in EXTRAS]
EXTRAS_TOOLS = "pytest", "pytest-xdist", "expecttest", "onnx", "onnxruntime", "onnxscript", "xarray"
EXTRAS_TESTS = [
    "chunked",
    "cli/test_streaming.py",
    "cli/test_stores.py",
    "torch/test_models.py",
    "torch/test_backend.py",
]
PIP = "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile", "--only-binary", ":all:"
VERSIONS = """
import importlib.metadata, platform, sys
print("Python", platform.python_version(), *(f"{name} {importlib.metadata.version(name)}" for name in sys.argv[1:]))
"""


def run(folder, *command):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "SASH_CACHE_DIR")}
    # The code cache is left to platformdirs, so that its floor is tried too.
    settings = {"XDG_CACHE_HOME": str(folder / "cache"), "SASH_TEST_SEEDS": os.environ.get("SASH_TEST_SEEDS", "2")}
    subprocess.run(command, cwd=folder, env=environment | settings, check=True)


def build(folder):
    """The wheel is built from the sdist, so that one is complete too."""
    run(folder, sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT)
    (wheel,), (sdist,) = folder.glob("*-py3-none-any.whl"), folder.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    sources = {path.relative_to(ROOT / "src").as_posix() for path in ROOT.glob("src/sash/**/*.py")}
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == sources | {"sash/py.typed"}, (names - metadata) ^ sources
    assert any(name.endswith("/licenses/LICENSE") for name in metadata), metadata
    with tarfile.open(sdist) as archive:
        top = {name.split("/")[1] for name in archive.getnames()}
    assert top >= {"LICENSE", "README.md", "Makefile", "docs", "src", "tests"}, top
    for file in wheel, sdist:
        print(f"{file.name}: {file.stat().st_size // 1024} KB", flush=True)
    return wheel


def environment(folder, version, python):
    """The interpreter of a new environment, made by the first tool that has this version."""
    home = folder / "environment"
    makers = {
        f"python{version}": ["-m", "venv", home],
        "pyenv": ["exec", "python", "-m", "venv", home],
        "uv": ["venv", "--seed", "--python", version, home],
        "micromamba": ["create", "--yes", "--quiet", "--prefix", home, "-c", "conda-forge", f"python={version}", "pip"],
    }
    failures = []
    for tool, arguments in ({python: ["-m", "venv", home]} if python else makers).items():
        if shutil.which(tool):
            made = subprocess.run([tool, *arguments], env=os.environ | {"PYENV_VERSION": version}, capture_output=True)
            if made.returncode == 0:
                return home / "bin" / "python"
            failures.append(f"{tool}: {made.stderr.decode().strip()}")
            shutil.rmtree(home, ignore_errors=True)
    advice = f"No Python {version}. Name one with --oldest or --newest, or install pyenv, uv or micromamba."
    sys.exit("\n".join([*failures, advice]))


def try_out(folder, python, wheel, pins):
    smoke = shutil.copy(Path(__file__).with_name("smoke.py"), folder)
    run(folder, python, *PIP, wheel, *pins)
    run(folder, python, "-c", VERSIONS, *(pin.partition("==")[0] for pin in FLOORS))
    run(folder, python, "-W", "error", smoke)
    print("The wheel passes.", flush=True)
    run(folder, python, *PIP, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    run(folder, python, "-W", "error", smoke)
    print("The git URL passes.", flush=True)
    run(folder, python, *PIP, "pytest", "ml_dtypes", *pins)
    tests = shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    files = *sorted(tests.glob("strategies/test_*strategies.py")), tests / "runtime/test_runtime.py"
    run(folder, python, "-m", "pytest", "-q", *files)


def try_extras(folder, python, wheel):
    run(folder, python, *PIP, wheel, *EXTRAS_TOOLS, *EXTRAS_FLOORS)
    run(folder, python, "-c", VERSIONS, "torch", "dask", "zarr")
    tests = shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    run(folder, python, "-m", "pytest", "-q", "-n", "auto", "--tb=short", *(tests / name for name in EXTRAS_TESTS))


def main():
    ends = {"oldest": (PYTHONS[0], FLOORS), "newest": (PYTHONS[-1], [])}
    parser = argparse.ArgumentParser(prog="python -m tests.package", description=__doc__)
    for end, (version, _) in ends.items():
        parser.add_argument(f"--{end}", metavar="PYTHON", help=f"the interpreter to use in place of Python {version}")
    parser.add_argument("--only", choices=[*ends, "extras"])
    options = parser.parse_args()
    with TemporaryDirectory(prefix="sash-package-") as temporary:
        base = Path(temporary).resolve()
        wheel = build(base)
        for end in [options.only] if options.only else [*ends, "extras"]:
            (folder := base / end).mkdir()
            if end == "extras":
                try_extras(folder, environment(folder, PYTHONS[0], options.oldest), wheel)
                continue
            version, pins = ends[end]
            try_out(folder, environment(folder, version, getattr(options, end)), wheel, pins)


if __name__ == "__main__":
    main()
