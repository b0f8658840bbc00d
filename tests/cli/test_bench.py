"""`sash bench`."""

import sys

import onnx
import pytest
from click.testing import CliRunner

from sash.cli import main
from sash.cli.commands import bench as command
from tests.onnx.test_session import block, model_of


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_SECONDS_A_TURN", 0)
    monkeypatch.setattr(command, "_SECONDS_TO_FALL_IDLE", 0)

    def invoke(model, *options):
        onnx.save(model, path := tmp_path / "model.onnx")
        return CliRunner().invoke(main, ["bench", str(path), *options], catch_exceptions=False)

    return invoke


@pytest.mark.parametrize("shape", ["2,3,9,8", "x=2x3x9x8", "x = (2, 3, 9, 8)"])
def test_it_times_and_compares(bench, shape):
    result = bench(block(), "--shape", shape, "--steps")
    assert result.exit_code == 0 and result.stdout.count("agrees") == 2
    assert "x float32 (2, 3, 9, 8)" in result.stdout and "convolution + bias + relu" in result.stdout


def test_answers_that_differ(bench):
    result = bench(model_of("y = RandomUniformLike<seed = 1.0>(x)", "(float[n, 50] x) => (float[n, 50] y)"))
    assert result.exit_code == 1 and "DIFFERS" in result.stdout


def test_without_other_runtimes(bench, monkeypatch):
    for name in "onnxruntime", "openvino":
        monkeypatch.setitem(sys.modules, name, None)
    result = bench(block(), "--shape", "1,3,9,8")
    assert result.exit_code == 0 and "nothing was compared" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "has the open shape ('n', 3, 'h', 8). Pass --shape x=SHAPE."),
        (["--shape", "y=1,3,9,8"], "names no input"),
        (["--shape", "1,3,9,7"], "axis 3 is 7, and must be 8"),
        (["--shape", "1,3,9,8"] * 2, "two shapes"),
    ],
)
def test_refusals(bench, options, message):
    result = bench(block(), *options)
    assert result.exit_code == 2 and message in result.stderr and len(result.stderr.splitlines()) == 1
