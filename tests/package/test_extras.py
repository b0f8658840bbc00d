"""Every way to a missing extra ends in the command that installs it."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import sash
from sash.cli import main
from sash.dialects import plain
from tests import ROOT
from tests.processes import run, start

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
OPTIONAL = "torch", "ml_dtypes", "onnx", "onnxscript", "dask", "distributed", "zarr"
POOL, SCHEDULER = "max_pool(2)", ["--scheduler", "inproc://none"]


def advice(extra):
    assert extra in EXTRAS
    return f"pip install '.[{extra}]'"


@pytest.fixture
def without(monkeypatch, tmp_path):
    """Python takes a module that is None for one that is not installed."""
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.ones((4, 4)))
    Path("in.zarr").mkdir()
    Path("in.zarr/zarr.json").write_text("{}")

    def hide(*packages):
        for package in packages:
            monkeypatch.setitem(sys.modules, package, None)
        monkeypatch.delitem(sys.modules, "sash.onnx", raising=False)

    return hide


def test_imports_in_a_process_that_never_had_the_extras():
    modules = ["sash.torch", "sash.torch.functional", "sash.onnx", "sash.onnx.backend"]
    script = f"""
assert not set({OPTIONAL}) & set(sys.modules)
sys.modules.update(dict.fromkeys({OPTIONAL}))
import sash.cli
for module in {modules}:
    try:
        __import__(module)
    except ImportError as error:
        print(isinstance(error, sash.SashError), error)
"""
    for module, line in zip(modules, run(script).splitlines(), strict=True):
        assert line.startswith("True") and line.endswith(advice(module.split(".")[1]))


@pytest.mark.parametrize(
    ("missing", "arguments", "extra", "status"),
    [
        (OPTIONAL, ["check", "model.onnx"], "onnx", 2),
        (OPTIONAL, ["bench", "model.onnx"], "onnx", 2),
        (OPTIONAL, ["fix", "model.onnx", "-o", "fixed.onnx"], "onnx", 2),
        (OPTIONAL, ["translate", POOL, "--shape", "1,1,4,4", "--to", "onnx", "-o", "pool.onnx"], "onnx", 1),
        (OPTIONAL, ["run", POOL, "in.zarr", "-o", "out.npy"], "dask", 1),
        (OPTIONAL, ["run", POOL, "in.npy", "-o", "out.zarr"], "dask", 1),
        (OPTIONAL, ["run", POOL, "in.npy", "-o", "out.npy", *SCHEDULER], "dask", 1),
        (["zarr"], ["run", POOL, "in.zarr", "-o", "out.npy"], "dask", 1),
        (["zarr"], ["run", POOL, "in.npy", "-o", "out.zarr"], "dask", 1),
    ],
)
def test_commands(without, missing, arguments, extra, status):
    without(*missing)
    result = CliRunner().invoke(main, arguments)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == status and line.endswith(advice(extra))
    assert sorted(path.name for path in Path().iterdir()) == ["in.npy", "in.zarr"]


def test_a_scheduler_with_dask_alone(without, tmp_path):
    """In a process of its own, because Dask remembers that it found no `distributed`."""
    arguments = ["run", POOL, str(tmp_path / "in.npy"), "-o", str(tmp_path / "out.npy"), *SCHEDULER]
    process = start(f"sys.modules['distributed'] = None; import sash.cli; sash.cli.main({arguments})")
    (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1 and line.endswith(advice("dask"))


def test_translating_to_onnx(without):
    without(*OPTIONAL)
    with pytest.raises(sash.SashError) as refusal:
        sash.translate(plain.max_pool(2), (1, 1, 4, 4), to="onnx")
    assert advice("onnx") in str(refusal.value)


@pytest.mark.parametrize("missing", ["onnx", "onnxscript"])
def test_exporting(without, missing):
    from sash.torch import MaxPool2d, export_onnx, onnx_translations

    without(missing)
    for call in onnx_translations, lambda: export_onnx(MaxPool2d(2)):
        with pytest.raises(ImportError, match=f"needs {missing}\\.") as refusal:
            call()
        assert advice("export") in str(refusal.value)
