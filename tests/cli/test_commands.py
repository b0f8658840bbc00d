"""The `sash` command."""

import errno
import os
from importlib.metadata import version
from math import inf
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from sash import reference
from sash.cli import main
from sash.cli.calls import parse_call
from sash.cli.commands import demo
from sash.dialects import plain, torch


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.float32([[1, 5, 2, 4, 3]]))
    Path("out.npy").write_text("earlier")


def succeed(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def fail(*arguments):
    """The one line of a failure that left the folder as it was."""
    before = sorted(os.listdir())
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code != 0
    assert (sorted(os.listdir()), Path("out.npy").read_text()) == (before, "earlier")
    (message,) = result.stderr.splitlines()
    return message


def test_version_and_info():
    assert succeed("--version") == f"sash {version('sash')}\n"
    assert [row.split()[0] for row in succeed("info").splitlines()] == ["target", "threads", "cache"]


def test_a_correlation_is_explained_with_its_kernel():
    assert "(1, 8, 9) and (3, 2) -> (1, 6, 8)" in succeed(
        "explain", "correlate()", "--shape", "N,8,9", "--shape", "3,2"
    )
    assert "again for its kernel" in fail("explain", "correlate()", "--shape", "8,9")
    assert "border=" in fail("explain", "correlate(np.pad(x, 1), k)", "--shape", "8,9", "--shape", "3,3")


def test_demo():
    output = succeed("demo")
    assert "112 -> 56: kernel 3, stride 2, dilation 1, padding (0, 0), overhang 1" in output
    assert "equal to the reference" in output


def test_demo_fails_on_a_wrong_result(monkeypatch):
    evaluate = reference.evaluate
    monkeypatch.setattr(demo, "SHAPE", (1, 1, 8, 8))
    monkeypatch.setattr(reference, "evaluate", lambda op, x: evaluate(op, x) + 1)
    assert "differs from the reference" in fail("demo")


def test_pool_and_unpool():
    succeed("run", "torch.max_pool1d(2, ceil_mode=True, return_indices=True)", "in.npy", "-o", "out.npy", "-o", "at")
    assert (np.load("out.npy").tolist(), np.load("at").tolist()) == ([[5, 4, 3]], [[1, 3, 4]])
    succeed("run", "max_unpool(2, axes=-1, size=5)", "out.npy", "at", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [[0, 5, 0, 4, 3]]
    assert sorted(os.listdir()) == ["at", "in.npy", "out.npy"]


def test_an_output_keeps_its_link_and_its_permissions():
    Path("out.npy").chmod(0o640)
    Path("link").symlink_to("out.npy")
    succeed("run", "sum_pool((1, 5))", "in.npy", "-o", "link")
    assert np.load("out.npy").tolist() == [[15]]
    assert Path("out.npy").stat().st_mode & 0o777 == 0o640


def test_literals():
    assert parse_call(" torch.lp_pool2d(-inf, [2, 3])") == torch.lp_pool2d(-inf, (2, 3))
    assert parse_call("sash.avg_pool(2, padding=[(0, 1)], axes=-1)") == plain.avg_pool(2, padding=((0, 1),), axes=-1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("max_pool(open('made', 'w'))", "is not a literal"),
        ("max_pool(1 ** 1)", "'1 ** 1' is not a literal"),
        ("max_pool([[[2]]])", "at most 2 deep"),
        ("max_pool(*[2])", "is not a literal"),
        ("max_pool(**{'window': 2})", "Name each argument once"),
        ("max_pool(window=1, window=2)", "keyword"),
        ("max_pool(2", "cannot read the call"),
        ("max_pool", "is not a call"),
        ("max_pool(2)(3)", "is not a call"),
        pytest.param("max_pool(" + "(" * 900 + ")" * 901, "cannot read the call", id="deep"),
        pytest.param("max_pool(" + "1," * 1000 + ")", "Shorten it", id="long"),
        ("os.getcwd()", "no dialect 'os'"),
        ("torch.pooling()", "no operation 'pooling'"),
        ("torch.maxpool2d(2)", "Try max_pool2d"),
        ("max_pool(2, strides=1)", "strides"),
        ("torch.max_pool1d(9)", "kernel_size=(9,) spans 9 cells"),
        ("max_pool(1, return_indices=True)", "Pass -o twice"),
        ("max_unpool(1)", "it takes 2 arrays, not 1"),
        ("correlate()", "and after it the kernel"),
        ("correlate([[-1, 0, 1]])", "Give the kernel as a second file"),
        ("sash.correlate(image, [[-1, 0, 1]])", "Give the kernel as a second file"),
        ("correlate(kernel=(1, 2))", "Give the kernel as a second file"),
    ],
)
def test_bad_calls(call, message):
    assert message in fail("run", call, "in.npy", "-o", "out.npy")


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("1, 2, 3\n4, 5, 6\n"),
        lambda path: path.write_bytes(path.read_bytes()[:-3]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"}", b"(")),
        lambda path: np.save(path, np.array([{}])),
    ],
    ids=["missing", "empty", "text", "truncated", "damaged", "pickled"],
)
def test_bad_inputs(spoil):
    spoil(Path("in.npy"))
    assert "in.npy" in fail("run", "max_pool(1)", "in.npy", "-o", "out.npy")


@pytest.mark.parametrize(
    ("second", "message"), [("nowhere/at.npy", "cannot write"), ("folder", "regular"), ("./out.npy", "twice")]
)
def test_one_bad_output_spares_the_other(second, message):
    Path("folder").mkdir()
    assert message in fail("run", "max_pool(1, return_indices=True)", "in.npy", "-o", "out.npy", "-o", second)


@pytest.mark.parametrize(
    ("error", "message"), [(OSError(errno.ENOSPC, "No space"), "No space"), (MemoryError(), "out of memory")]
)
def test_a_write_that_breaks_off(monkeypatch, error, message):
    def save(file, *_, **__):
        file.write(b"half")
        raise error

    monkeypatch.setattr(np, "save", save)
    assert message in fail("run", "max_pool(1)", "in.npy", "-o", "out.npy")


def test_usage_errors():
    assert "Missing option '-o'" in fail("run", "max_pool(1)", "in.npy")
