"""Translations give the right answers in the real targets. `python -m tests.translating` runs every case."""

import itertools
import os
import platform
import random
import sys
from functools import cache

import numpy as np
import pytest

import sash
from sash.dialects import onednn

from . import frameworks
from .layers import Layer, drawn, recorded, values
from .trial import ONEDNN, can_run, elsewhere, fault_of, trial

# The `test` extra installs oneDNN on x86-64 Linux. There, and in any CI, a missing library is a failure.
needs_onednn = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") and "CI" not in os.environ and not os.path.exists(ONEDNN),
    reason="oneDNN has no wheel for this platform",
)
RUNNERS = ["torch", "onnxruntime", pytest.param("onednn", marks=needs_onednn)]


@cache
def recorded_share():
    return random.Random(0).sample([layer for layer in recorded() if can_run("torch", layer)], 300)


def assert_right(runner, outcome, least):
    assert not outcome.wrong, "\n".join(outcome.wrong[:5])
    assert outcome.right >= least
    if runner != "onednn":
        assert not outcome.refused["pooling"] + outcome.refused["convolution"]


@pytest.mark.parametrize("runner", RUNNERS)
def test_recorded_cases(runner):
    assert_right(runner, trial(runner, recorded_share()), least=210)


@pytest.mark.parametrize("runner", RUNNERS)
def test_random_layers_at_the_sizes_that_they_claim(runner):
    outcome = trial(runner, drawn(180, seed=0), other_sizes=1)
    assert_right(runner, outcome, least=120)
    assert outcome.resized >= 80


@pytest.mark.parametrize("runner", ["torch", "onnxruntime"])
def test_open_sizes(runner):
    outcome = trial(runner, drawn(80, seed=4), other_sizes=2, is_open=True)
    assert not outcome.wrong, "\n".join(outcome.wrong[:5])
    assert outcome.right >= 50 and outcome.resized >= 80


@pytest.mark.parametrize("runner", ["openvino", "reference"])
def test_other_onnx_runtimes_agree(runner):
    assert_right(runner, trial(runner, [layer for layer in drawn(45, seed=2) if can_run(runner, layer)]), least=35)


@needs_onednn
def test_the_onednn_dialect_convolves_and_refuses_as_the_library_does():
    jobs, expected = [], []
    for primitive, size, kernel, stride, gap, left, right in itertools.product(
        ["convolution", "deconvolution"], [1, 4], [1, 3], [1, 2, 3], [0, 1], [0, 3], range(-3, 3)
    ):
        arguments = {"strides": [stride], "dilations": [gap], "padding_l": [left], "padding_r": [right]}
        inputs = [values((1, 4, size)), values((2, 3, 2, kernel)), values((6,))]
        span = (kernel - 1) * (gap + 1) + 1
        forward = int((size + left + right - span) / stride) + 1
        cells = forward if primitive == "convolution" else (size - 1) * stride + span - left - right
        if cells > 0:
            jobs.append(
                ({"primitive": primitive, "arguments": arguments, "scale": None, "shape": (1, 6, cells)}, inputs)
            )
            try:
                expected.append(Layer.evaluated(getattr(onednn, primitive)(**arguments), inputs).outputs)
            except sash.SashError:
                expected.append(None)
    assert any(outputs is None for outputs in expected)
    for (code, inputs), answer, outputs in zip(jobs, elsewhere(sys.executable, "onednn", jobs), expected, strict=True):
        if outputs is None:
            assert "status 2" in answer, (code, inputs[0].shape, inputs[1].shape)  # invalid arguments
        else:
            assert not fault_of(answer, outputs), (code, inputs[0].shape, inputs[1].shape)


@pytest.mark.parametrize("target", ["tensorflow", "keras", "jax", "paddle", "mxnet"])
def test_every_layer_translates_to_the_other_targets(target):
    for layer in (layer for layer in drawn(90, seed=3) if can_run(target, layer)):
        source = sash.translate(layer.op, *map(np.shape, layer.inputs), to=target).source
        compile(source, target, "exec")
        assert "sash" not in source
        assert len(source.splitlines()) < 40


def test_a_wrong_answer_is_noticed():
    layer = next(drawn(1, seed=0))
    translation = sash.translate(layer.op, layer.inputs[0].shape, to="torch")
    answer = frameworks.torch(translation.source, [layer.arranged(layer.inputs[0], "torch") * 1.001])
    assert fault_of(answer, [layer.arranged(layer.outputs[0], "torch")])
