"""What models do between their window layers: pads, crops, transposes and activations."""

import pickle
import random

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional as F

import sash
from sash.cli import main

SHAPE = (1, 3, 12, 12)
WEIGHT = torch.randn((3, 3, 3, 3), generator=torch.Generator().manual_seed(0))


class Function(nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.steps = steps

    def forward(self, x):
        for step in self.steps:
            x = eval(step, {"F": F, "torch": torch, "x": x, "weight": WEIGHT})
        return x


BEFORE = [
    "x",
    "F.pad(x, (1, 1, 1, 1))",
    "F.pad(x, (0, 2, 0, 2))",
    "F.pad(x, (1, 1, 1, 1), 'reflect')",
    "F.pad(x.transpose(1, 3), (0, 0, 1, 1, 1, 1)).swapaxes(3, 1)",
    "F.pad(x, (-1, 1, -1, 1))",
    "F.pad(x, (1, -1, 1, -1))",
    "F.pad(F.pad(x, (1, 1, 0, 0), 'circular'), (0, 0, 1, 1))",
    "F.pad(F.pad(x, (1, 1, 0, 0), 'reflect'), (0, 0, 1, 1))",
]
LAYERS = [
    "F.conv2d(x, weight, None, 2, {})",
    "F.conv2d(x, weight, None, 1, {})",
    "F.conv_transpose2d(x, weight, None, 2, {})",
    "F.max_pool2d(x, 3, 2, {}, ceil_mode=True)",
    "F.avg_pool2d(x, 3, 2, {}, True)",
    "F.avg_pool2d(x, 3, 1, {}, False, False)",
]
CROPS = ["x", "x[..., 1:, 1:]", "x[:, :, :-1][..., :-1]", "x.narrow(3, 1, 2)", "F.pad(x, (-1, -1, -1, -1))"]


@pytest.mark.parametrize("seed", range(12))
def test_models_that_agree_compute_the_same(seed):
    rng, x = random.Random(seed), torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed))
    between, layer = ["x", "F.relu(x)", "x.sigmoid()"][seed % 3], LAYERS[seed // 2]
    models = [
        Function(rng.choice(BEFORE), between, layer.format(rng.randint(0, 1)), rng.choice(CROPS)) for _ in range(8)
    ]
    for first in models:
        for second in models:
            ours, theirs = first(x), second(x)
            is_equal = ours.shape == theirs.shape and torch.allclose(ours, theirs, atol=1e-5)
            agree = sash.compare(first, second, SHAPE).agree
            assert (is_equal or not agree) and (agree or first is not second), (first.steps, second.steps)


@pytest.mark.parametrize("crop", CROPS[1:])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_crop_is_part_of_the_layer_before_it(layer, crop):
    model, x = Function(layer.format(1), crop), torch.randn(SHAPE)
    (found,) = sash.layers(model, SHAPE)
    op = pickle.loads(pickle.dumps(found.op))
    np.testing.assert_allclose(op(*[x.numpy(), WEIGHT.numpy()][: len(found.shapes)]), model(x), atol=1e-5)
    (pair,) = sash.compare(model, Function(layer.format(0)), SHAPE).pairs
    exec(pair.fix or "x = " + layer.format(0), names := {"F": F, "torch": torch, "x": x, "weight": WEIGHT})
    torch.testing.assert_close(names["x"], model(x))


def test_a_crop_of_one_branch_is_no_part_of_the_layer():
    model = Function("F.conv2d(x, weight)", "F.max_pool2d(x[..., 1:, 1:], 2) + F.max_pool2d(x, 4, 2)")
    assert [layer.output_shape[2:] for layer in sash.layers(model, SHAPE)] == [(10, 10), (4, 4), (4, 4)]
    other = Function(model.steps[0], model.steps[1].replace("1:, 1:", ":-1, :-1"))
    (pair,) = (pair for pair in sash.compare(model, other, SHAPE).pairs if not pair.agree)
    assert [own.kind for own in pair.differences] == ["input"] and pair.fix is None


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ("F.max_pool2d(F.pad(F.relu(x), (1, 1, 1, 1)), 3, 2)", "F.max_pool2d(F.relu(x), 3, 2, 1)", True),
        ("F.max_pool2d(F.pad(F.relu6(x), (1, 1, 1, 1)), 3, 2)", "F.max_pool2d(F.relu6(x), 3, 2, 1)", True),
        ("F.max_pool2d(F.pad(F.elu(x), (1, 1, 1, 1)), 3, 2)", "F.max_pool2d(F.elu(x), 3, 2, 1)", False),
        ("F.max_pool2d(F.pad(F.relu(x) - 1, (1, 1, 1, 1)), 3, 2)", "F.max_pool2d(F.relu(x) - 1, 3, 2, 1)", False),
        ("F.conv2d(F.relu(F.pad(x, (1, 1, 1, 1))), weight)", "F.conv2d(F.relu(x), weight, padding=1)", True),
        ("F.conv2d(F.pad(x, (1, 1, 1, 1)) + 1, weight)", "F.conv2d(x + 1, weight, padding=1)", False),
        ("F.conv2d(x, weight).flatten(2).mean(-1)", "F.adaptive_avg_pool2d(F.conv2d(x, weight), 1)", True),
        ("F.conv2d(x, weight).mean(3).mean(2)", "F.avg_pool2d(F.conv2d(x, weight), 10)", True),
        ("F.conv2d(x, weight).flatten(2).max(dim=2)[0]", "F.adaptive_avg_pool2d(F.conv2d(x, weight), 1)", False),
        ("F.conv2d(x, weight).mean(3)", "F.adaptive_avg_pool2d(F.conv2d(x, weight), 1)", False),
        (
            "F.max_pool1d(x[:, :, 0], 3, 2)",
            "F.max_pool2d(x[:, :, :1].clone().unbind(2)[0][:, :, None], (1, 3), 2)",
            True,
        ),
    ],
)
def test_other_spellings(first, second, agree):
    assert sash.compare(Function(first), Function(second), SHAPE).agree == agree


def test_a_size_is_reported_after_a_difference_that_keeps_sizes():
    first = nn.Sequential(nn.Conv2d(3, 3, 3, 1, 1), nn.Upsample(scale_factor=2), nn.MaxPool2d(2))
    second = nn.Sequential(nn.Conv2d(3, 3, 3, 1, 1, padding_mode="reflect"), nn.Upsample(scale_factor=3), first[2])
    pairs = sash.compare(first, second, SHAPE).pairs
    assert [[own.kind for own in pair.differences] for pair in pairs] == [["padding"], ["input"]]


def test_a_model_of_tokens():
    (layer,) = sash.layers(nn.Sequential(nn.Embedding(10, 4), nn.Conv1d(5, 4, 3)), (1, 5))
    assert layer.output_shape == (1, 4, 2)


def parsed(body, imports=""):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18{imports}]> net (float[1, 3, 12, 12] x) => (float[n, c, h, w] y) {body}'
    )


def test_an_export_with_merged_pools_and_a_crop_that_it_computes():
    model = parsed("""<int64[4] ends = {1, 1, 99, 99}, int64[2] axes = {2, 3}, int64[2] zero = {0, 0}> {
        pooled = MaxPool <kernel_shape = [3, 3]> (x)
        first, last = Split <num_outputs = 2> (ends)
        starts = Add (first, zero)
        stops = Add (last, zero)
        cropped = Slice (pooled, starts, stops, axes)
        y = Add (cropped, cropped)
    }""")
    twice = "F.max_pool2d(x, 3, 1)[..., 1:, 1:] + F.max_pool2d(x, 3, 1)[..., 1:, 1:]"
    assert sash.compare(Function(twice), model).agree
    assert not sash.compare(Function(twice.replace("1:, 1:", ":-1, :-1")), model).agree


def test_models_do_not_agree_while_a_window_layer_is_unread(tmp_path):
    onnx.save(parsed("{ y = com.microsoft.NhwcConv (x, x) }", ', "com.microsoft": 1'), path := tmp_path / "model.onnx")
    with pytest.warns(UserWarning, match="whose windows sash does not read"):
        result = sash.compare(path, path)
    assert not result.agree and not result.differ and len(result.unread) == 2
    assert CliRunner().invoke(main, ["compare", str(path), str(path), "--check"]).exit_code == 2
