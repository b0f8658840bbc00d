"""The form of a translation, what it says of itself, its refusals, and the command."""

import ast
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from onnx import load, parser
from torch import from_numpy

import sash
from sash.cli import main
from sash.dialects import flax, jax, keras, mxnet, onednn, onnx, paddle, plain, tensorflow, torch
from sash.onnx import check

from . import frameworks
from .layers import Layer, drawn, values
from .trial import TARGETS, trial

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
            [
                "pad_h = 6 - (x.shape[-2] - 1) % 2",
                "pad_w = 6 - (x.shape[-1] - 1) % 2",
                "x = F.pad(x, (pad_w // 2, pad_w - pad_w // 2, pad_h // 2, pad_h - pad_h // 2))",
                "return F.conv2d(x, weight, stride=2)",
            ],
            "any H",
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
            [
                "H, W = (x.shape[-3], x.shape[-2])",
                "if not (H == 112 and W == 112):\n"
                "    raise ValueError(f'this translation does not hold for the shape {tuple(x.shape)}')",
                "return tf.nn.avg_pool2d(x, ksize=16, strides=16, padding='VALID')",
            ],
            "H == 112",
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
        (torch.adaptive_avg_pool2d(5), ["Gather", "Div", "Where", "ReduceSum"] * 2),
        (torch.adaptive_max_pool2d(5), ["Gather", "ReduceMax"] * 2),
        (torch.avg_pool2d(2, divisor_override=3), ["AveragePool", "Mul"]),
    ],
)
def test_onnx_nodes(op, nodes):
    assert [node.op_type for node in sash.translate(op, IMAGE, to="onnx").model.graph.node] == nodes


@pytest.mark.parametrize("runner", ["torch", "onnxruntime"])
@pytest.mark.parametrize(
    "op",
    [
        keras.Conv1D(2, 4, 3, "same"),
        keras.MaxPooling1D(3, 2, "same"),
        keras.AveragePooling1D(4, 2, "same"),
        flax.avg_pool((2,), (3,), "SAME_LOWER"),
        flax.Conv(2, 3, 2, "SAME_LOWER", kernel_dilation=2),
    ],
    ids=str,
)
def test_same_holds_for_every_size(op, runner):
    shapes = op.checked_shapes([(2, 12, 3)])
    translation = sash.translate(op, *shapes, to=TARGETS[runner])
    parameters = [*map(values, shapes[1:])]
    converted = [*map(translation.convert_weight, parameters[:1]), *parameters[1:]]
    for size in range(1, 11):
        x = values((2, size, 3))
        (y,) = getattr(frameworks, runner)(translation.source or translation.model, [x.swapaxes(1, 2), *converted])
        assert_allclose(y.swapaxes(1, 2), sash.reference.evaluate(op, x, *parameters), atol=1e-5)


def test_code_checks_the_sizes_that_it_holds_for():
    source = sash.translate(onnx.AveragePool([3], strides=[2], pads=[2, 0]), (1, 1, 8), to="torch").source
    assert frameworks.torch(source, [values((3, 2, 8))])[0].shape == (3, 2, 4)
    with pytest.raises(ValueError, match=r"does not hold for the shape \(1, 1, 9\)"):
        frameworks.torch(source, [values((1, 1, 9))])


@pytest.mark.parametrize("target", ["torch", "tensorflow", "keras", "jax", "mxnet"])
def test_the_printed_conversion_is_the_real_one(target):
    convolutions = [layer for layer in drawn(160, seed=5) if layer.inputs[1:]]
    assert len(convolutions) > 50
    for layer in convolutions:
        translation = sash.translate(layer.op, *map(np.shape, layer.inputs), to=target)
        converter = [node for node in ast.parse(translation.source).body[:-1] if isinstance(node, ast.FunctionDef)]
        names = {"np": np, "convert_weight": lambda weight: weight}
        exec(ast.unparse(converter), names)
        assert_array_equal(names["convert_weight"](layer.inputs[1]), translation.convert_weight(layer.inputs[1]))


def test_a_module_with_tensorflows_bias():
    line = [
        "translate",
        "tf.nn.conv1d(x, w, 2, 'SAME') + b",
        "--shape=N,?,3",
        "--shape=4,3,5",
        "--to=torch",
        "--module",
    ]
    text = CliRunner().invoke(main, line).stdout
    assert text == sash.translate(tensorflow.conv1d(2, "SAME"), (1, None, 3), (4, 3, 5), (5,), to="torch").module
    x, weight, bias = values((2, 7, 3)), values((4, 3, 5)), values((5,))
    module, convert = frameworks.define(text, "Translated")(), frameworks.define(text, "convert_weight")
    module.load_state_dict({"weight": from_numpy(convert(weight)), "bias": from_numpy(bias)})
    y = module(from_numpy(x).transpose(1, 2)).detach().transpose(1, 2)
    assert_allclose(y, tensorflow.conv1d(2, "SAME")(x, weight) + bias, atol=1e-5)


def test_onnx_gets_no_ceil_mode():
    """OpenVINO corrupts its heap if a symbolic size turns out smaller than such a window."""
    op = paddle.avg_pool1d(3, 2, exclusive=False, ceil_mode=True)
    assert "ceil_mode:" not in str(sash.translate(op, (2, 2, 13), to="onnx"))


def test_onnx_translations_pass_the_table_of_departures():
    for layer in [
        *drawn(60, seed=6),
        Layer.evaluated(jax.conv_transpose([2], [(3, 3)]), [values((1, 3, 2))] * 1 + [values((2, 2, 2))]),
    ]:
        assert not check(sash.translate(layer.op, *map(np.shape, layer.inputs), to="onnx").model), layer.op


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
        (torch.max_pool2d(2), [IMAGE], "caffe", "not a target"),
        ("max_pool2d(2)", [IMAGE], "torch", "takes an operation"),
        (torch.max_pool2d(2), [], "torch", "takes the input's shape"),
        (torch.conv2d(), [IMAGE], "torch", "the weight"),
        (torch.max_pool2d(2), [(1, 8, "H", 4)], "torch", "whole numbers"),
        (tensorflow.max_pool2d(3, 2, "SAME"), [(1, None, None, 4)], "onednn", "every size of axis 1"),
        (keras.Conv2D(2, 3), [(1, 8, 8, None)], "torch", "Give their number"),
        (keras.Conv2D(2, 3, activation="relu"), [IMAGE], "torch", "activation='relu' is not applied"),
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
        (torch.adaptive_avg_pool1d(10**4), [(1, 1, 10**8 + 7)], "onnx", "limit"),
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
