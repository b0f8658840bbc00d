"""Pickles of earlier versions open, and compute what a fresh object does. Never write their files again: add others."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import sash.torch
from sash import dialects
from sash.dialects import flax, jax, keras, mxnet, onednn, onnx, paddle, plain, tensorflow
from sash.dialects import torch as torch_dialect

X = np.random.default_rng(0).standard_normal((1, 2, 7, 7), np.float32)
WEIGHT, BIAS = np.arange(36, dtype=np.float32).reshape(2, 2, 3, 3) / 16 - 1, np.float32([1, -2])
OPERATIONS = {
    "torch": torch_dialect.max_pool2d(3, 2, ceil_mode=True),
    "onnx": onnx.AveragePool(kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    "tensorflow": tensorflow.max_pool2d(2, 2, "SAME"),
    "keras": keras.GlobalAveragePooling2D("channels_first"),
    "jax": jax.conv_general_dilated((2, 1), ((1, -1), (0, 2)), (1, 2)),
    "flax": flax.avg_pool((2, 3), padding="SAME"),
    "mxnet": mxnet.Pooling(kernel=(2, 2), stride=(2, 2), pooling_convention="full"),
    "paddle": paddle.avg_pool2d(3, padding=1, exclusive=False),
    "onednn": onednn.pooling("max", (3, 3), (2, 2), (0, 0), (0, 0), (1, 1)),
    "plain": plain.lp_pool(2, p=3, axes=(2, 3), padding=((0, 1), (1, 0)), dtype=np.float64),
}
CONVOLUTION = torch_dialect.conv2d(stride=2, padding=1)
BYTES = (WEIGHT * 90).astype(np.int8)
BYTE_LAYERS = {
    "onnx": onnx.QLinearConv(pads=[1] * 4).bind(0.1, 128, BYTES, [0.1, 0.2], 0, 3, np.int8(5), np.int32([9, -9])),
    "onednn": onednn.deconvolution((2, 2), (0, 0), (0, 0), (0, 0)).bind(BYTES, BIAS, dst_scale=99, dst_type="u8"),
}


def stored(name):
    return pickle.loads((Path(__file__).parent / "pickles" / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("dialect", dialects.NAMES)
def test_an_operation(dialect):
    op = stored(dialect)
    assert op == OPERATIONS[dialect]
    inputs = [X, WEIGHT] if dialect == "jax" else [X]
    np.testing.assert_array_equal(*(sash.reference.evaluate(own, *inputs) for own in (op, OPERATIONS[dialect])))


def test_a_models_layer_with_its_pad():
    padded = np.pad(X, [(0, 0), (0, 0), (0, 1), (2, 0)], "reflect")
    np.testing.assert_array_equal(stored("padded")(X), torch_dialect.max_pool2d(2)(padded))


def test_a_models_layer_with_its_crop():
    np.testing.assert_array_equal(stored("cropped")(X), torch_dialect.max_pool2d(2)(X)[..., 1:, :-1])


def test_filters_with_borders():
    np.testing.assert_array_equal(stored("border")(X), sash.max_pool(X, 4, padding="same_lower", border="symmetric"))
    expected = sash.correlate(X, WEIGHT[0, 0], axes=(3, 2), stride=2, padding="same", border=1.5)
    np.testing.assert_array_equal(stored("correlate")(X, WEIGHT[0, 0]), expected)


def test_a_bound_layer():
    np.testing.assert_allclose(stored("layer")(X), sash.reference.evaluate(CONVOLUTION, X, WEIGHT, BIAS), atol=1e-4)


def test_an_accelerated_model():
    """Conv2d, MaxPool2d, sash's AvgPool2d, Flatten and a TransformerEncoderLayer, frozen: each kind of `forward`."""
    model, x = stored("model"), torch.from_numpy(X)
    assert [type(module) for module in model[:3]] == [nn.Conv2d, nn.MaxPool2d, sash.torch.AvgPool2d]
    assert all("forward" in vars(module) for module in (model, model[0], model[1], model[4]))
    np.testing.assert_array_equal(model[0].weight.detach(), WEIGHT)
    with torch.no_grad():
        accelerated = model(x)
        sash.torch.restore(model)
        assert not any("forward" in vars(module) for module in model.modules())
        torch.testing.assert_close(accelerated, model(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dialect", BYTE_LAYERS)
def test_a_bound_layer_of_bytes(dialect):
    x = (X * 40 + 128).astype(np.uint8)
    np.testing.assert_array_equal(stored(f"{dialect}-bytes")(x), BYTE_LAYERS[dialect](x), strict=True)
