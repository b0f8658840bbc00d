"""`op.explain` and `sash explain`. SASH_REDRAW=1 rewrites the manual's pictures."""

import json
import os
import re
import shlex
from importlib import import_module
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import sash
from sash import SashError, reference
from sash.cli import main
from sash.cli.calls import parse_layer
from sash.dialects import mxnet, onnx, plain, tensorflow, torch
from sash.jit.compiler import Library
from tests import ROOT
from tests.conformance.cases import read_cases

DOCS = ROOT / "docs"
PICTURES = {
    "floor": ("torch.avg_pool1d(3, 2, 1)", "1,1,6"),
    "ceil": ("onnx.AveragePool([3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1)", "1,1,6"),
    "same-upper": ("tensorflow.avg_pool1d(3, 2, 'SAME')", "1,6,1"),
    "same-lower": ("onnx.AveragePool([3], strides=[2], auto_pad='SAME_LOWER')", "1,1,6"),
    "last-dropped": ("torch.max_pool1d(2, 2, 1, ceil_mode=True)", "1,1,5"),
    "last-kept": ("mxnet.Pooling((2,), stride=(2,), pad=(1,), pooling_convention='full')", "1,1,5"),
    "paddle-ceil": ("paddle.avg_pool1d(2, 2, 1, ceil_mode=True)", "1,1,5"),
    "adaptive": ("torch.adaptive_avg_pool1d(4)", "1,1,10"),
    "transposed": ("nn.ConvTranspose1d(1, 1, 3, 2, 1, bias=False)", "1,1,4"),
}


@pytest.mark.parametrize("name", PICTURES)
def test_the_manuals_pictures_are_drawn_by_explain(name):
    call, shape = PICTURES[name]
    op, shapes, *_ = parse_layer(call, [shape])
    path, drawn = DOCS / "pictures" / f"{name}.svg", op.explain(*shapes)._repr_svg_()
    if os.environ.get("SASH_REDRAW"):
        path.write_text(drawn)
    assert path.read_text() == drawn
    assert f"(pictures/{name}.svg)" in (DOCS / "rules.md").read_text()


def test_the_manuals_transcripts_are_real():
    transcripts = re.findall(r"```console\n\$ sash (.*?)\n(.*?)```", (DOCS / "porting.md").read_text(), re.DOTALL)
    assert len(transcripts) >= 2
    for command, output in transcripts:
        printed = CliRunner().invoke(main, shlex.split(command)).output
        assert re.sub(r"strategy .*", "", printed) == re.sub(r"strategy .*", "", output)  # that is the CPU's


def test_recorded_cases_are_explained_without_compiling(monkeypatch):
    monkeypatch.setattr(Library, "__init__", lambda *_: pytest.fail("it compiled"))
    cases = [case for case in read_cases() if not case.error and not (case.op == "MaxUnpool" and case.inputs[2:])]
    assert len(cases) > 1000
    for case in cases[::3]:
        op = getattr(import_module(f"sash.dialects.{case.dialect}"), case.op)(**case.args)
        inputs, expected = case.make_inputs(), case.stored("out0").shape
        explanation = op.explain(*(array.shape for array in inputs))
        assert explanation.output_shape == expected
        views = ("steps", "drops_pooled_axes", "input_axes", "output_axes")
        is_rearranged = any(getattr(op, name, None) for name in views) or "CIRCULAR" in str(op)
        for axis in () if is_rearranged else explanation.axes:
            assert (axis.size, axis.output_size) == (inputs[0].shape[axis.axis], expected[axis.axis])
        assert explanation.strategy or 0 in expected
        ElementTree.fromstring(explanation.to_svg())


def test_a_global_pool_of_one_large_plane_is_said_to_run_in_slabs():
    op = torch.adaptive_avg_pool2d(1)
    assert [op.explain(shape).strategy for shape in [(1, 1, 2000, 2000), (1, 512, 7, 7)]] == ["slabs", "whole"]


@pytest.mark.parametrize("size", [3, 4, 9, 50, 51])
@pytest.mark.parametrize(
    "op",
    [
        torch.avg_pool1d(3, 2, 1, ceil_mode=True),
        onnx.AveragePool([2], dilations=[2], pads=[1, 0]),
        plain.adaptive_avg_pool(7, axes=2),
    ],
    ids=str,
)
def test_the_windows_listed_are_those_computed(op, size):
    weights = reference.evaluate(op, np.eye(size)[:, np.newaxis])[:, 0].T  # of each cell in each window
    explanation = op.explain((1, 1, size))
    (axis,) = explanation.axes
    for window in axis.windows:
        cells = [cell for cell in range(window.first, window.last + 1, axis.dilation) if 0 <= cell < size]
        assert np.flatnonzero(weights[window.index]).tolist() == cells and window.cells == len(cells)
        assert weights[window.index, cells] == pytest.approx(1 / window.divisor)
    assert explanation.divisors.last == pytest.approx(1 / weights[-1].max())


def test_dropped_windows_and_unread_cells():
    (axis,) = torch.max_pool1d(3).explain((1, 1, 8)).axes
    assert (axis.dropped_window.first, axis.dropped_window.cells, axis.unread_cells) == (6, 2, 2)
    assert torch.max_pool1d(3, ceil_mode=True).explain((1, 1, 8)).axes[0].dropped_window is None
    assert "would start after the input" in str(torch.max_pool1d(2, 2, 1, ceil_mode=True).explain((1, 1, 5)))
    assert mxnet.Pooling((2,), "avg", pad=(2,)).explain((1, 1, 5)).empty_window == "0"


@pytest.mark.parametrize(
    "op",
    [
        torch.max_pool1d(3, 2, 1),
        torch.max_pool1d(5001, 77, 2000, 3, ceil_mode=True),
        torch.adaptive_avg_pool1d(8),
        torch.adaptive_avg_pool1d(10**8),
    ],
    ids=str,
)
def test_a_long_axis_is_drawn_small(op):
    explanation = op.explain((1, 1, 10**9 + 7))
    lines = str(explanation).splitlines()
    assert len(lines) < 25 and max(map(len, lines)) < 110 and len(explanation.to_svg()) < 20_000


def test_users_text_stays_text():
    op = tensorflow.max_pool1d(2, 2, "SAME", name="</text><script>&\0")
    picture = ElementTree.fromstring(op.explain((1, 4, 1)).to_svg())
    assert picture[0].text == str(op) and not any("script" in element.tag for element in picture.iter())


def test_a_printed_average_gets_a_warning():
    command = ["explain", "--shape", "1,1,4,4"]
    printed = "(pool): AvgPool2d(kernel_size=2, stride=2, padding=0)"
    assert "hides ceil_mode" in CliRunner().invoke(main, [*command, printed]).stderr
    assert not CliRunner().invoke(main, [*command, "nn.AvgPool2d(2)"]).stderr


def test_wrong_shapes():
    with pytest.raises(SashError, match="the weight"):
        torch.conv1d().explain((1, 1, 4))
    with pytest.raises(SashError, match=r"such as x\.shape"):
        torch.max_pool1d(2).explain(1, 1, 4)


@pytest.mark.parametrize("command", [["explain"], ["translate", "--to", "torch"]])
def test_saving_keeps_permissions_and_replaces_only_files(command, tmp_path):
    private, pipe = tmp_path / "private.svg", tmp_path / "pipe.svg"
    private.touch(0o600)
    os.mkfifo(pipe)
    saved, refused = (
        CliRunner().invoke(main, [*command, "nn.MaxPool1d(2)", "--shape", "1,1,4", "-o", path])
        for path in (private, pipe)
    )
    assert saved.exit_code == 0 and "max_pool1d" in private.read_text() and private.stat().st_mode & 0o777 == 0o600
    assert "not a regular file" in refused.stderr and pipe.is_fifo()


def test_the_command_gives_data_and_a_picture(tmp_path):
    command = ["explain", "nn.MaxPool2d(3, 2, ceil_mode=True)", "--shape", "1x64x112x113", "--json", "--svg"]
    result = CliRunner().invoke(main, [*command, str(tmp_path / "pool.svg")])
    assert [(axis["output_size"], axis["overhang"]) for axis in json.loads(result.output)["axes"]] == [(56, 1), (56, 0)]
    assert (tmp_path / "pool.svg").read_text() == torch.max_pool2d(3, 2, ceil_mode=True).explain(
        (1, 64, 112, 113)
    ).to_svg()
    assert "cannot write" in CliRunner().invoke(main, [*command, str(tmp_path / "missing" / "pool.svg")]).stderr
    assert CliRunner().invoke(main, [*command, str(tmp_path / "pool.png")]).exit_code == 2
    assert os.listdir(tmp_path) == ["pool.svg"]


def test_every_tap_of_a_wide_dilation_is_drawn():
    text = str(sash.dialects.torch.conv1d(dilation=64).explain((1, 1, 300), (1, 1, 4)))
    rows = [line for line in text.splitlines() if re.match(r" +\d+  ", line)]
    assert rows and all(row.count("x") == 4 for row in rows)
