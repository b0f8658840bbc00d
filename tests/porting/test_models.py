"""The layers of PyTorch and ONNX models, and their comparison. Verdicts are checked against what the models compute."""

import json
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
import sash.torch
from sash.cli import main

SHAPE = (1, 3, 16, 16)


class Branches(nn.Module):
    def __init__(self, *branches):
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x):
        return sum(branch(x).mean(1, keepdim=True) for branch in self.branches).expand(-1, 4, -1, -1)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4))
        self.mirrored = nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect", bias=False)
        self.up = nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)

    def forward(self, x):
        x = self.mirrored(self.mirrored(self.stem(x)))
        x = F.avg_pool2d(F.max_pool2d(x, 3, 2, ceil_mode=True), 3, 1, 1, count_include_pad=False)
        return self.up(x).mean((2, 3))


def described(layers):
    return [(layer.shapes, layer.padding, layer.marks) for layer in layers]


def as_onnx(model, shape=SHAPE):
    return sash.torch.export_onnx(model.eval(), (torch.zeros(shape),), verbose=False).model_proto


def test_the_layers_of_a_module():
    model = Mixed()
    layers = sash.layers(model, SHAPE)
    names = ["stem.1", "mirrored", "mirrored (use 2)", "max_pool2d", "avg_pool2d", "up", "mean"]
    assert [layer.name for layer in layers] == names
    assert described(layers)[:5] == [
        ((SHAPE, (4, 3, 3, 3), (4,)), ((0, 1), (0, 1)), ("uneven padding",)),
        *[(((1, 4, 8, 8), (4, 4, 3, 3)), ((1, 1), (1, 1)), ("padded with reflected cells",))] * 2,
        (((1, 4, 8, 8),), ((0, 0), (0, 0)), ("overhang",)),
        (((1, 4, 4, 4),), ((1, 1), (1, 1)), ("divisor leaves out padding",)),
    ]
    assert model.training and not model.stem[2].num_batches_tracked and not model.up._forward_hooks
    x = torch.randn(layers[1].shapes[0])
    op = pickle.loads(pickle.dumps(layers[1].op))
    np.testing.assert_allclose(op(x.numpy(), model.mirrored.weight.detach()), model.mirrored(x).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "size", "marks"),
    [
        (nn.Conv2d(3, 3, 3, 2, 1), 16, ()),
        (nn.Conv2d(3, 3, 1, 2), 16, ()),
        (nn.MaxPool2d(2), 15, ("dropped window",)),
        (nn.MaxPool2d(2, 2, 1, ceil_mode=True), 5, ("dropped window",)),
        (nn.AvgPool2d(3, 1, 1), 8, ("divisor counts padding",)),
        (nn.AvgPool2d(2, divisor_override=3), 8, ("divisor of 3",)),
        (nn.AdaptiveAvgPool2d(4), 10, ("uneven windows",)),
        (nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(3, 1)), 8, ("padded with 0",)),
    ],
    ids=str,
)
def test_marks(layer, size, marks):
    assert [own.marks for own in sash.layers(layer, (1, 3, size, size))] == [marks]


def test_every_form_of_a_model_has_the_same_layers(tmp_path):
    model = Mixed().eval()
    program = torch.export.export(model, (torch.zeros(SHAPE),))
    torch.export.save(program, tmp_path / "model.pt2")
    expected = sash.layers(model, SHAPE)
    assert [layer.name for layer in sash.layers(tmp_path / "model.pt2")] == [layer.name for layer in expected]
    for form in (tmp_path / "model.pt2", sash.torch.accelerate(Mixed())):
        assert described(sash.layers(form, SHAPE)) == described(expected)
    decomposed = described(sash.layers(program.run_decompositions()))  # Its reflections have become gathers.
    assert decomposed[:1] + decomposed[3:] == described(expected[:1] + expected[3:])
    exported = as_onnx(model)
    for result in (sash.compare(model, exported, SHAPE), sash.compare(exported, model), sash.compare(model, exported)):
        assert result.agree and len(result.pairs) == len(expected)


def branch(rng):
    kernels = [rng.choice([1, 3, 5]) for _ in range(rng.randint(1, 3))]
    return [("pool" if rng.random() < 0.2 else "conv", kernel, False) for kernel in kernels]


def built(stages):
    def layer(kind, kernel, is_shifted):
        pad = nn.ZeroPad2d((kernel // 2 + is_shifted, kernel // 2 - is_shifted) * 2)
        return nn.Sequential(pad, nn.Conv2d(4, 4, kernel) if kind == "conv" else nn.AvgPool2d(kernel, 1))

    return nn.Sequential(*(Branches(*(nn.Sequential(*(layer(*own) for own in b)) for b in stage)) for stage in stages))


@pytest.mark.parametrize("seed", range(20))
def test_pairs_follow_the_graph_and_not_the_order_of_branches(seed):
    rng = random.Random(seed)
    stages = [[branch(rng) for _ in range(rng.randint(1, 4))] + [[("conv", 7, False)]] for _ in range(4)]
    other = [[[*own] for own in rng.sample(stage, len(stage))] for stage in stages]
    assert sash.compare(built(stages), built(other), (1, 4, 8, 8)).agree
    stage = rng.randrange(4)
    number = other[stage].index([("conv", 7, False)])
    other[stage][number] = [("conv", 7, True)]
    result = sash.compare(built(stages), built(other), (1, 4, 8, 8))
    assert [pair.second.name for pair in result.pairs if not pair.agree] == [f"{stage}.branches.{number}.0.1"]
    assert not result.only_in_first + result.only_in_second
    del other[stage][number]
    result = sash.compare(built(stages), built(other), (1, 4, 8, 8))
    assert [layer.name for layer in result.only_in_first] == [f"{stage}.branches.{len(stages[stage]) - 1}.0.1"]
    assert all(pair.agree for pair in result.pairs) and not result.agree and not result.only_in_second


def test_a_spoilt_size_is_reported_where_it_arises_and_the_fix_mends_it():
    first, second = (nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=own), nn.Conv2d(3, 3, 3)) for own in (True, False))
    result = sash.compare(first, second, SHAPE)
    assert [pair.agree for pair in result.pairs] == [False, True]
    x = torch.randn(SHAPE)
    exec(result.pairs[0].fix, names := {"F": F, "x": x})
    torch.testing.assert_close(names["x"], first[0](x))
    resized = nn.Sequential(first[0], nn.Upsample(scale_factor=2), first[1])
    assert [own.kind for own in sash.compare(first, resized, SHAPE).pairs[1].differences] == ["input"]


def test_a_dense_layer_stands_for_a_pointwise_convolution():
    class Dense(nn.Linear):
        def forward(self, x):
            return super().forward(x.movedim(1, -1)).movedim(-1, 1)

    convolution, dense = (nn.Sequential(own, nn.MaxPool2d(2)) for own in (nn.Conv2d(3, 5, 1), Dense(3, 5)))
    assert len(sash.layers(dense, SHAPE)) == 1 and sash.compare(convolution, dense, SHAPE).agree
    assert not sash.compare(convolution, nn.Sequential(Dense(3, 6), nn.MaxPool2d(2)), SHAPE).agree


MODEL = """
    <ir_version: 9, opset_import: ["": 18]>
    net (float[n, w, 2] x) => (float[n, 2, 1, m] y)
    <int64[6] sides = {0, 1, 0, 0, 2, 0}, int64[1] row = {2}, float[2, 2, 1, 3] w = {1,1,1,1,1,1,1,1,1,1,1,1}> {
        padded = Pad (x, sides)
        first = Transpose <perm = [0, 2, 1]> (padded)
        plane = Unsqueeze (first, row)
        y = Conv <strides = [1, 2]> (plane, w)
    }"""


def test_an_export_with_channels_last_and_a_row_for_one_dimension():
    model = onnx.parser.parse_model(MODEL)
    with pytest.raises(sash.SashError, match=r"has \(None, None, 2\) as its input's shape"):
        sash.layers(model)
    port = nn.Sequential(nn.ZeroPad1d((1, 2)), nn.Conv1d(2, 2, 3, 2))
    assert sash.compare(port, model, (1, 2, 9)).agree and sash.compare(model, port, (None, 9, 2)).agree
    (pair,) = sash.compare(nn.Conv1d(2, 2, 3, 2, 2), model, (1, 2, 9)).pairs
    assert pair.fix == "onnx.Conv(kernel_shape=(3,), pads=(2, 2), strides=(2,))"


def test_the_commands(tmp_path):
    paths = [str(tmp_path / f"{padding}.onnx") for padding in (0, 1)]
    for padding, path in enumerate(paths):
        onnx.save(sash.translate(sash.dialects.torch.max_pool2d(3, 2, padding), SHAPE, to="onnx").model, path)

    def run(*arguments):
        return CliRunner().invoke(main, [*arguments, "--shape=1,3,16,16"])

    assert "dropped window" in run("explain", paths[0]).stdout
    assert json.loads(run("explain", paths[1], "--json").stdout)["layers"][0]["padding"] == [[1, 1], [1, 1]]
    assert json.loads(run("compare", *paths, "--json").stdout)["pairs"][0]["differences"][0]["kind"] == "output_size"
    cases = [paths, paths[:1] * 2, [paths[0], "missing.onnx"], ["max_pool(2)", "avg_pool(2)"], ["max_pool(2)"] * 2]
    assert [run("compare", *case, "--check").exit_code for case in cases] == [1, 0, 2, 1, 0]
    assert run("compare", *paths).exit_code == 0


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (Mixed(), None, "does not say its input's shape"),
        (Mixed(), (1, 5, 16, 16), "does not run on zeros of shape .* 3 channels"),
        (Mixed(), "1,3,16,16", "whole numbers"),
        (torch.jit.script(nn.MaxPool2d(2)), SHAPE, "TorchScript"),
        ("weights.pth", None, "torch.export.save"),
        ("missing.pt2", None, "No such file"),
        ({}, None, "the model is a dict"),
    ],
)
def test_refusals(model, shape, message):
    with pytest.raises(sash.SashError, match=message):
        sash.layers(model, shape)
