"""The form of a translation, what it says of itself, its refusals, and the command."""

import ast
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from onnx import load, parser

import sash
from sash.cli import main
from sash.dialects import mxnet, onednn, onnx, paddle, plain, tensorflow, torch

from . import frameworks
from .layers import Layer, values
from .trial import trial

IMAGE = (1, 8, 112, 112)


def statements(translation):
    return [ast.unparse(line) for line in ast.parse(translation.source).body[-1].body]


@pytest.mark.parametrize(
    ("op", "shapes", "target", "code", "claim"),
    [
        (
            mxnet.Pooling((3, 3), stride=(2, 2), pooling_convention="full"),
            [(1, 8, 113, 113)],  # rounding down would do for this size, but not for all
            "torch",
            ["return F.max_pool2d(x, kernel_size=3, stride=2, ceil_mode=True)"],
            "H >= 3",
        ),
        (
            torch.max_pool2d(3, 2, 1),
            [IMAGE],
            "tensorflow",
            ["return tf.nn.max_pool2d(x, ksize=3, strides=2, padding=[[0, 0], [1, 1], [1, 1], [0, 0]])"],
            "any H",
        ),
        (
            tensorflow.conv2d(2, "SAME"),
            [(1, 224, 224, 3), (7, 7, 3, 8)],
            "torch",
            ["x = F.pad(x, (2, 3, 2, 3))", "return F.conv2d(x, weight, stride=2)"],
            "H >= 2 with H % 2 = 0",
        ),
        (
            torch.adaptive_avg_pool2d(1),
            [IMAGE],
            "tensorflow",
            ["return tf.reduce_mean(x, axis=(1, 2), keepdims=True)"],
            "any H",
        ),
        (
            torch.adaptive_avg_pool2d(7),
            [IMAGE],
            "tensorflow",
            ["return tf.nn.avg_pool2d(x, ksize=16, strides=16, padding='VALID')"],
            "H = 112",
        ),
        (
            torch.conv_transpose2d((2, 1), (1, 0)),
            [IMAGE, (8, 4, 4, 3)],
            "tensorflow",
            [
                "shape = tf.shape(x)",
                "return tf.nn.conv2d_transpose(x, weight, output_shape=[shape[0], shape[1] * 2, shape[2] + 2, 4], "
                "strides=[2, 1], padding=[[0, 0], [1, 1], [0, 0], [0, 0]])",
            ],
            "any H, any W",
        ),
        (torch.adaptive_max_pool2d((5, None)), [IMAGE], "paddle", None, "any H"),
        (paddle.avg_pool2d(3, 2, 1, exclusive=False), [IMAGE], "mxnet", None, "any H"),
    ],
)
def test_the_fewest_steps_for_the_most_sizes(op, shapes, target, code, claim):
    translation = sash.translate(op, *shapes, to=target)
    assert statements(translation) == code if code else len(statements(translation)) == 1
    assert claim in translation.source


@pytest.mark.parametrize(
    ("op", "nodes"),
    [
        (torch.max_pool2d(3, 2, ceil_mode=True), ["MaxPool"]),
        (torch.adaptive_avg_pool2d(1), ["GlobalAveragePool"]),
        (torch.adaptive_avg_pool2d(5), ["MatMul", "MatMul"]),
        (torch.adaptive_max_pool2d(5), ["Gather", "ReduceMax"] * 2),
        (torch.avg_pool2d(2, divisor_override=3), ["AveragePool", "Mul"]),
    ],
)
def test_onnx_nodes(op, nodes):
    assert [node.op_type for node in sash.translate(op, IMAGE, to="onnx").model.graph.node] == nodes


def test_onednn_gets_raised_padding_and_a_correction():
    op, x = torch.avg_pool1d(3, 2, 1, ceil_mode=True), np.ones((1, 1, 4), "f")
    translation = sash.translate(op, x.shape, to="onednn")
    window = {"kernel": (3,), "strides": (2,), "dilations": (0,), "padding_l": (1,), "padding_r": (2,)}
    assert translation.arguments == {"algorithm": "pooling_avg_include_padding", **window}
    assert_array_equal(translation.scale, [1, 1, 1.5])
    assert_allclose(onednn.pooling(**translation.arguments)(x) * translation.scale, op(x))
    fixed = sash.translate(torch.adaptive_avg_pool1d(3), (1, 1, 7), to="onednn")
    assert (fixed.arguments["kernel"], fixed.arguments["strides"], fixed.scale) == ((3,), (2,), None)


def test_onednn_needs_no_correction_for_overhang_alone():
    translation = sash.translate(torch.avg_pool2d(3, 2, ceil_mode=True), IMAGE, to="onednn")
    assert (translation.arguments["algorithm"], translation.scale) == ("pooling_avg_exclude_padding", None)
    assert translation.holds_for((1, 8, 57, 30))


@pytest.mark.parametrize(("sizes", "tables"), [((8, 8, 8), 1), ((8, 10, 8), 3)])
def test_axes_of_one_size_share_a_table(sizes, tables):
    op, x = plain.adaptive_avg_pool((6, 6, 6), dtype="float64"), values((1, 2, *sizes))
    assert sash.translate(op, x.shape, to="torch").source.count("shares = ") == tables
    assert trial("torch", [Layer.evaluated(op, [x])]).right == 1


@pytest.mark.parametrize("runner", ["torch", "onnxruntime"])
def test_odd_corners(runner):
    corners = [
        (plain.avg_pool(2, dtype="float16"), (1, 2, 6, 6)),
        (plain.max_pool(1), (5,)),
        (torch.adaptive_max_pool3d((None, None, 3)), (1, 3, 4, 5, 5)),
        (plain.max_pool((2,) * 5), (3,) * 5),
        (plain.avg_pool(2, stride=1000), (1, 1, 5, 2500)),
        (torch.adaptive_avg_pool2d((0, 3)), (1, 2, 5, 5)),
        (torch.max_pool2d(2, return_indices=True), (1, 1, 6, 6)),
        (paddle.max_pool2d(2, return_mask=True), (2, 3, 6, 6)),
    ]
    outcome = trial(runner, [Layer.evaluated(op, [values(shape)]) for op, shape in corners], other_sizes=1)
    assert (outcome.wrong, outcome.right) == ([], len(corners))


@pytest.mark.parametrize("runner", ["torch", "onnxruntime"])
def test_a_requested_size_beyond_the_taps(runner):
    op = tensorflow.conv1d_transpose((1, 7, 1), 3, "VALID")
    assert trial(runner, [Layer.evaluated(op, [values((1, 2, 2)), values((2, 1, 2))])]).right == 1


def test_padding_that_follows_the_input_limits_the_claim():
    translation = sash.translate(paddle.conv1d_transpose(2, "SAME"), (1, 1, 6), (1, 1, 3), to="torch")
    assert [size for size in range(4, 10) if translation.holds_for((1, 1, size))] == [4, 6, 8]


def test_a_huge_input_costs_nothing_more():
    source = sash.translate(tensorflow.avg_pool1d(3, 1, "SAME"), (1, 10**10, 1), to="mxnet").source
    assert "count_include_pad=False" in source
    assert sash.translate(torch.max_pool1d(2, 2**31 - 1), (1, 1, 5), to="torch").holds_for((1, 1, 5))


@pytest.mark.parametrize(
    ("op", "shapes", "target", "reason"),
    [
        (torch.max_pool2d(2), [IMAGE], "keras", "not a target"),
        ("max_pool2d(2)", [IMAGE], "torch", "takes an operation"),
        (torch.max_pool2d(2), [], "torch", "takes the input's shape"),
        (torch.conv2d(), [IMAGE], "torch", "the weight"),
        (torch.max_pool2d(2), [(1, 8, None, 4)], "torch", "whole numbers"),
        (torch.max_pool2d(200), [IMAGE], "onnx", "Shrink the window"),
        (torch.max_unpool2d(2), [IMAGE, IMAGE], "paddle", "unpooling"),
        (torch.max_pool2d(2, return_indices=True), [IMAGE], "mxnet", "indices"),
        (onnx.MaxPool([2, 2], return_indices=True), [IMAGE], "tensorflow", "indices"),
        (torch.adaptive_avg_pool2d(5), [IMAGE], "onednn", "112 cells among 5 windows"),
        (plain.max_pool(2, axes=1), [(2, 4, 2, 2, 2)], "onednn", "the last ones"),
        (torch.lp_pool2d(2, 2), [IMAGE], "onednn", "no norm"),
        (plain.max_pool(2, padding=2), [IMAGE], "onednn", "no cell"),
        (torch.conv_transpose1d(1, 0, 1, dilation=2), [(1, 1, 4), (1, 1, 2)], "onednn", "right padding"),
        (plain.max_pool(2, padding=10**6), [(5,)], "torch", "limit"),
        (torch.adaptive_avg_pool1d(10**4), [(1, 1, 10**6 + 7)], "onnx", "limit"),
    ],
)
def test_refusals_say_why(op, shapes, target, reason):
    with pytest.raises(sash.SashError, match=reason):
        sash.translate(op, *shapes, to=target)


def test_a_weight_must_be_the_one_translated_for():
    with pytest.raises(sash.SashError, match="translated for"):
        sash.translate(torch.conv2d(), IMAGE, (4, 8, 3, 3), None, to="tensorflow").convert_weight(np.ones((3, 3, 8, 4)))
    with pytest.raises(sash.SashError, match="no weight"):
        sash.translate(torch.max_pool2d(2), IMAGE, to="torch").convert_weight(np.ones(3))


@pytest.mark.parametrize("name", ['"""\nraise SystemExit\r#', "coding: utf-7 \x0c\u2028\0\ud800\\", "a\n" * 200])
def test_the_callers_text_stays_text(name):
    named, bare = (sash.translate(paddle.max_pool2d(2, name=text), IMAGE, to="torch") for text in (name, None))
    assert ast.dump(ast.parse(named.source.encode())) == ast.dump(ast.parse(bare.source))
    parser.parse_model(str(sash.translate(paddle.max_pool2d(2, name=name), IMAGE, to="onnx")))


def test_import_leaves_porting_unloaded():
    code = "import sys, sash; assert 'sash.porting' not in sys.modules; sash.translate"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, ["translate", "nn.AdaptiveAvgPool2d(4)", "--shape", "1x2x6x6", *arguments])

    x = values((1, 2, 6, 6))
    expected = sash.reference.evaluate(torch.adaptive_avg_pool2d(4), x)
    assert_allclose(frameworks.torch(run("--to", "torch").stdout, [x])[0], expected, atol=1e-6)
    assert run("--to", "onnx", "-o", tmp_path / "pool.onnx").exit_code == 0
    assert_allclose(frameworks.onnxruntime(load(tmp_path / "pool.onnx"), [x])[0], expected, atol=1e-6)
    for refused in run("--to", "onednn"), run("--to", "torch", "-o", tmp_path / "missing" / "pool.py"):
        assert refused.exit_code and not refused.stdout and len(refused.stderr.splitlines()) == 1
