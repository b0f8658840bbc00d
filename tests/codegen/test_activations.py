"""Each activation's vector code, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from sash.copying.reorder import reorder_steps
from sash.epilogue import Epilogue
from sash.runtime.layout import Layout
from tests.guards import TARGETS, run_steps
from tests.problems import ACTIVATION_BOUND, ACTIVATIONS

SLOPE = 0.25

PYTORCH = {
    "clip": lambda x: x.clamp(-0.5, 1.25),
    "leaky_relu": lambda x: functional.leaky_relu(x, 0.1),
    "elu": lambda x: functional.elu(x, 0.75),
    "hard_sigmoid": functional.hardsigmoid,
    "relu": functional.relu,
    "prelu": lambda x: functional.prelu(x, x.new_tensor([SLOPE])),
    "sigmoid": functional.sigmoid,
    "tanh": functional.tanh,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "hard_swish": functional.hardswish,
}


def activated(activation, x, target):
    layout, epilogue = Layout.of(x), Epilogue(activation=activation)
    slopes = np.full(len(x), SLOPE, np.float32)
    inputs = {"source": (layout, x)} | {name: (Layout.of(slopes), slopes) for name in epilogue.operands}
    return run_steps(lambda operands: reorder_steps(operands, target, epilogue, 0), inputs, {"destination": layout})[0]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda activation: activation.name)
def test_an_activation_keeps_its_bound_and_treats_nan_and_infinity_as_pytorch_does(activation, target):
    every_scale = np.arange(0, 0x7F00_0000, 4001, np.uint32).view(np.float32)
    x = np.concatenate([every_scale, np.linspace(0, 20, 200_000), [np.inf, np.nan]]).astype(np.float32)
    x = np.stack([x, -x])
    actual, expected = activated(activation, x, target), PYTORCH[activation.name](torch.tensor(x).double()).numpy()
    finite = np.isfinite(x)
    np.testing.assert_array_equal(actual[~finite], expected[~finite].astype(np.float32))
    errors = abs(actual[finite] - expected[finite]) / np.maximum(abs(x[finite]), 1)
    assert errors.max() <= ACTIVATION_BOUND
