"""Keras models, live and from files. What sash reads must be what Keras computes."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile

import numpy as np
import pytest
from torch import nn

import sash
from sash.cli.calls import parse_module
from tests.translating.layers import drawn
from tests.translating.trial import trial

os.environ |= {"KERAS_BACKEND": "torch", "KERAS_HOME": (HOME := tempfile.TemporaryDirectory()).name}
import keras
from keras import layers, ops


class Block(layers.Layer):
    def __init__(self, **others):
        super().__init__(**others)
        self.convolution = layers.Conv2D(3, 3, padding="same", name="inner")

    def call(self, x):
        return x + self.convolution(x)


def network(size):
    x = keras.Input((size, size, 3))
    shared = layers.Conv2D(3, 3, 2, "same", name="shared")
    inner = keras.Input((None, None, 3))
    nested = keras.Model(inner, layers.MaxPooling2D(2, 1, name="pool")(layers.ZeroPadding2D(1)(inner)), name="nested")
    y = nested(layers.BatchNormalization()(shared(nested(shared(x)))))
    y = keras.Sequential([layers.UpSampling2D(3), layers.SeparableConv2D(4, 3, 2, name="apart")], name="chain")(y)
    y = layers.Concatenate(axis=1)([y, layers.Cropping2D(((1, 0), (0, 0)))(y)])
    y = layers.Conv2DTranspose(2, 3, 2, "same", name="up")(y * 2)
    y = layers.AveragePooling2D(2, name="last")(ops.pad(y, ((0, 0), (1, 2), (0, 0), (0, 0)), "reflect"))
    return keras.Model(x, ops.mean(y, (1, 2)))


def described(found):
    return [(layer.name, layer.op, layer.shapes) for layer in found]


def test_a_model_and_its_file_at_fixed_and_open_sizes(tmp_path):
    model = network(21)
    found = sash.layers(model)
    names = ["shared", "nested/pool", "shared (use 2)", "nested/pool (use 2)", "chain/apart/depthwise"]
    assert [layer.name for layer in found][:-1] == [*names, "chain/apart/pointwise", "up", "last"]
    assert found[-2].output_shape[1:] == model.get_layer("last").output.shape[1:] == found[-1].shapes[0][1:]
    assert found[-2].padding == ((1, 2), (0, 0))
    network(None).save(tmp_path / "open.keras")
    assert described(sash.layers(tmp_path / "open.keras", (1, 21, 21, 3)))[:-1] == described(found)[:-1]
    assert sash.compare(model, tmp_path / "open.keras").agree
    with pytest.raises(sash.SashError, match="takes an input of shape"):
        sash.layers(model, (1, 3, 21, 21))


def test_a_file_needs_no_keras_and_runs_no_code(tmp_path):
    x = keras.Input((8, 8, 1))
    keras.Model(x, layers.MaxPooling2D()(layers.Lambda(lambda y: y + 1)(x))).save(path := tmp_path / "model.keras")
    code = (
        "import sys, sash; sys.modules['marshal'] = sys.modules['keras'] = None; print(len(sash.layers(sys.argv[1])))"
    )
    code = f"import sash.porting.models.of_keras, sash.explaining.strategy; {code}"
    assert subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True).stdout == "1\n"


def test_a_class_of_ones_own_is_traced_or_named(tmp_path):
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.block, self.pool = Block(name="block"), layers.MaxPooling2D(name="pool")

        def call(self, x):
            return self.pool(self.block(x))

    assert [layer.name for layer in sash.layers(Subclassed(), (1, 8, 8, 3))] == ["block/inner", "pool"]
    keras.Sequential([keras.Input((8, 8, 3)), Block(name="block")]).save(tmp_path / "model.keras")
    with pytest.warns(UserWarning, match="block is a Block, whose code sash does not look into"):
        assert not sash.layers(tmp_path / "model.keras")


class Inheriting(layers.Conv2D):
    pass


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: layers.SpectralNormalization(layers.Conv2D(3, 3, 2, "same"))(x),
        lambda x: Inheriting(3, 3, 2, "same")(x),
        lambda x: layers.Conv2D(3, 3, 2)(layers.Lambda(lambda y: ops.pad(y, ((0, 0), (0, 1), (0, 1), (0, 0))))(x)),
        lambda x: layers.Conv2D(3, 3, 2)(layers.Dropout(0.1)(layers.ReLU()(layers.ZeroPadding2D(((0, 1), (0, 1)))(x)))),
        lambda x: layers.Conv2D(3, 3, 2, activation="relu")(layers.ZeroPadding2D(((2, 1), (2, 1)))(x))[:, 1:, 1:],
        lambda x: layers.Cropping2D(((0, 1), (0, 1)))(
            layers.Conv2D(3, 3, 2)(layers.ZeroPadding2D(((0, 3), (0, 3)))(x))
        ),
    ],
)
def test_other_ways_to_write_a_layer(layer):
    model = keras.Model(x := keras.Input((8, 8, 3)), ops.max_pool(layer(x), 2, 2))
    port = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 3, 3, 2), nn.MaxPool2d(2))
    result = sash.compare(model, port)
    assert result.agree and len(result.pairs) == 2


@pytest.mark.parametrize(
    "move",
    [
        lambda x: ops.swapaxes(x, 1, 2),
        lambda x: ops.moveaxis(x, 1, 2),
        lambda x: ops.expand_dims(x[:, 0], 2),
        lambda x: ops.image.resize(x, (9, 5)),
        lambda x: ops.concatenate([x, x[:, 2::2]], 1),
    ],
)
def test_functions_that_move_open_sizes(move):
    model = keras.Model(x := keras.Input((None, None, 3)), layers.MaxPooling2D(1, 2)(move(x)))
    (layer,) = sash.layers(model, (1, 8, 11, 3))
    assert layer.output_shape == tuple(model(np.zeros((1, 8, 11, 3), np.float32)).shape)


def test_a_function_whose_sizes_are_assumed_is_named():
    model = keras.Model(x := keras.Input((None, None, 3)), layers.MaxPooling2D()(ops.repeat(x, 2, 1)))
    with pytest.warns(UserWarning, match="repeat.* is taken to keep the sizes"):
        sash.layers(model, (1, 8, 8, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers.SeparableConv2D(8, 3)", "two layers"),
        (repr(layers.SeparableConv1D(8, 3).get_config()), "two layers"),
        ("layers.ReLU()(layers.Conv2D(8, 3)(x))", "only the call inside it"),
        ("lax.conv(x, w, (1, 1))", "missing a required argument: 'padding'"),
    ],
    ids=range(4),
)
def test_lines_that_are_not_one_layer(text, message):
    with pytest.raises(sash.SashError, match=message):
        parse_module(text)


def test_a_port_to_pytorch_and_the_fix_in_keras():
    model = keras.Sequential(
        [layers.Conv2D(4, 3, 2, "same"), layers.DepthwiseConv2D(3), layers.GlobalAveragePooling2D()]
    )
    port = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(4, 4, 3, groups=4), nn.AdaptiveAvgPool2d(1))
    assert sash.compare(model, port, (1, 9, 9, 3)).agree
    result = sash.compare(port, model, (1, 3, 10, 10))
    assert [pair.agree for pair in result.pairs] == [False, True, True]
    fix = "x = layers.Conv2D(filters=4, kernel_size=3, strides=2)(layers.ZeroPadding2D(((1, 1), (1, 1)))(x))"
    assert result.pairs[0].fix == fix
    exec(fix, names := {"layers": layers, "x": (x := keras.Input((10, 10, 3)))})
    assert sash.compare(port[0], keras.Model(x, names["x"]), (1, 3, 10, 10)).agree
    assert sash.compare(sash.layers(port, (1, 3, 10, 10))[0].op, parse_module(fix).op, (1, 3, 10, 10)).agree


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (layers.Conv1D(4, 3, padding="causal", dilation_rate=2, kernel_regularizer="l2"), (2, 9, 3)),
        (layers.DepthwiseConv2D(2, 2, "same", 2), (1, 5, 6, 2)),
        (layers.Conv2DTranspose(2, 2, 3), (1, 3, 2, 2)),
        (layers.MaxPooling3D(), (1, 4, 5, 2, 1)),
        (layers.GlobalAveragePooling2D("channels_first"), (2, 3, 4, 5)),
        (layers.AdaptiveAveragePooling2D((4, 3)), (1, 10, 7, 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_configuration_means_its_layer(layer, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected, config = ops.convert_to_numpy(layer(x)), layer.get_config()
    texts = repr(config), json.dumps(config, indent=4), json.dumps(layers.serialize(layer))
    made = getattr(sash.dialects.keras, type(layer).__name__)(**config)
    for op in (made, *(parse_module(text).op for text in texts)):
        np.testing.assert_allclose(op(x, *layer.get_weights()), expected, atol=1e-5)


def test_translations_run():
    """On this back end, Keras gives an average with uneven "same" padding copies of the last cells."""
    chosen = [layer for layer in drawn(60, seed=7) if layer.inputs[1:] or "max" in str(layer.op).lower()]
    outcome = trial("keras", chosen, other_sizes=1)
    assert not outcome.wrong, "\n".join(outcome.wrong[:3])
    assert outcome.right >= 25


@pytest.mark.parametrize(
    "config", [None, "", "{}", "[" * 10**5, '{"class_name": "Sequential", "config": {"layers": [1]}}']
)
def test_a_damaged_file_is_refused(config, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w") as archive:
        archive.writestr("other" if config is None else "config.json", config or "")
    with pytest.raises(sash.SashError, match="cannot read"):
        sash.layers(path, (1, 8, 8, 3))
