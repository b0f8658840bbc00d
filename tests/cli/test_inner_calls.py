"""What a pasted call does to its arrays first is honoured or refused."""

import json
import random

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional as F

from sash.cli import main
from tests.cli.test_commands import fail, folder, succeed  # noqa: F401
from tests.translating.frameworks import define

MOVING = [
    *("F.max_pool2d(x, 2)", "x[..., 1:]", "x[0]", "x.T", "x.flip(2)", "x.permute(0, 1, 3, 2)", "x @ w", "self.pad(x)"),
    *("F.relu(F.pad(x, (1, 1)))", "F.pad(x[..., 1:], (1, 1))", "F.pad(x, (-1, 1))", "x + y[..., ::2]", "helper(x)"),
    "F.pad(F.pad(x, (1, 1)), (1, 1))",
]
AROUND = [[0, 0], [1, 1], [1, 1], [0, 0]]
FORMS = ["F.max_pool2d({}, 1)", "nn.MaxPool2d(1)({})", "F.max_pool2d(input={}, kernel_size=1)"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("array", MOVING)
def test_what_moves_cells_is_refused(form, array):
    call, shape = form.format(array), "--shape=1,1,8,8"
    for command in ("explain", call), ("compare", "max_pool(1)", call), ("translate", call, "--to=torch"):
        assert "sash would not see" in fail(*command, shape)


@pytest.mark.parametrize("array", [*MOVING, "F.relu(x)", "-x", "F.pad(x, (1, 1))", "self.conv(x)"])
def test_run_applies_one_operation_alone(array):
    assert "applies one operation" in fail("run", f"max_pool({array}, 1)", "in.npy", "-o", "out.npy")
    assert "applies one operation" in fail("run", f"conv(x, {array})", "in.npy", "in.npy", "-o", "out.npy")


@pytest.mark.parametrize("array", ["F.relu(x)", "self.bn1(x).relu_() * 2 + y", "batch['x'].float()", "nn.GELU()(x)"])
def test_what_treats_each_cell_alone_is_passed_over(array):
    assert succeed("explain", f"max_pool({array}, 2)", "--shape=8,8") == succeed(
        "explain", "max_pool(2)", "--shape=8,8"
    )


def test_a_layer_of_the_model_is_named():
    result = CliRunner().invoke(main, ["explain", "F.max_pool2d(F.relu(self.conv1(x)), 2)", "--shape=1,1,8,8"])
    assert result.exit_code == 0 and "'self.conv1(x)' is not looked into" in result.stderr


def padded_call(rng, kind):
    sides = tuple(rng.choice([0, 0, 1, 1, 2]) for _ in range(4))
    filling = rng.choice(
        ["", "", ", value=float('-inf')" * (kind == "max"), ", value=1.5", ", 'reflect'", ", 'replicate'"]
    )
    x, own = rng.choice(["x", f"F.pad(x, {sides}{filling})", f"F.pad(x, (1, 1, 1, 1){filling})"]), rng.choice([0, 0, 1])
    counting = f", count_include_pad={rng.random() < 0.5}" * (kind == "avg")
    return f"F.conv2d({x}, w, None, 2, {own})" if kind == "conv" else f"F.{kind}_pool2d({x}, 3, 2, {own}{counting})"


def in_pytorch(call, size, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x, w = (torch.randn(shape, generator=generator) for shape in ((40, 2, *size), (3, 2, 3, 3)))
    return x, w, eval(call, {"F": F, "nn": nn, "x": x, "w": w})


def shapes_of(kind):
    return ["--shape=40,2,7,8", *["--shape=3,2,3,3"] * (kind == "conv")]


@pytest.mark.parametrize("kind", ["max", "avg", "conv"])
def test_compare_agrees_with_pytorch_on_random_pads(kind):
    rng, verdicts = random.Random(kind), set()
    for _ in range(120):
        calls = padded_call(rng, kind), padded_call(rng, kind)
        found = json.loads(succeed("compare", *calls, *shapes_of(kind), "--json"))
        one, other = (in_pytorch(call, (7, 8))[2] for call in calls)
        assert found["output_shapes"] == [[*one.shape], [*other.shape]], calls
        assert found["agree"] == (one.shape == other.shape and torch.allclose(one, other, atol=1e-5)), calls
        verdicts.add((found["agree"], calls[0] == calls[1]))
    assert {(True, False), (False, False)} <= verdicts


@pytest.mark.parametrize("kind", ["max", "avg", "conv"])
def test_explain_and_translate_agree_with_pytorch_on_random_pads(kind):
    rng = random.Random(kind)
    for _ in range(25):
        x, w, expected = in_pytorch(call := padded_call(rng, kind), (7, 8))
        arrays, explained = (
            [x, w][: 1 + (kind == "conv")],
            json.loads(succeed("explain", call, *shapes_of(kind), "--json")),
        )
        assert (explained["output_shape"], [axis["size"] for axis in explained["axes"]]) == ([*expected.shape], [7, 8])
        torch.testing.assert_close(
            define(succeed("translate", call, *shapes_of(kind), "--to=torch"))(*arrays), expected
        )
        succeed("translate", call, *shapes_of(kind), "--to=onnx", "-o", "layer.onnx")
        session = onnxruntime.InferenceSession("layer.onnx")
        feed = {value.name: array.numpy() for value, array in zip(session.get_inputs(), arrays, strict=True)}
        np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("first", "second", "shape"),
    [
        ('tf.nn.max_pool2d(x, 3, 2, "SAME")', "F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-inf), 3, 2)", "1,8,8,2"),
        ("nn.AvgPool2d(3, 1, 1)", "nn.AvgPool2d(3, 1)(nn.ZeroPad2d(1)(x))", "1,2,8,8"),
        ("nn.AvgPool2d(3, 1, 1)", f'tf.nn.avg_pool2d(tf.pad(x, {AROUND}), 3, 1, "VALID")', "1,2,8,8"),
        ("max_pool(3, padding=1)", "max_pool(np.pad(x, 1, 'edge'), 3)", "8,8"),
    ],
)
def test_each_frameworks_pad_is_read(first, second, shape):
    assert json.loads(succeed("compare", first, second, "--shape", shape, "--json"))["agree"]
