"""Calls and shapes as people paste them. SASH_TEST_FUZZ sets how many damaged ones are tried."""

import os
import random
import re
import resource
import subprocess
import sys
from math import inf

import pytest

from sash import SashError
from sash.cli.calls import parse_call, parse_layer, parse_module
from sash.cli.shapes import read_shape
from sash.dialects import flax, jax, keras, mxnet, onnx, paddle, plain, tensorflow, torch
from sash.porting.compare import compare_calls

FUZZ = int(os.environ.get("SASH_TEST_FUZZ", 2000))

CALLS = {
    "nn.MaxPool2d(3, 2)": torch.max_pool2d(3, 2),
    "nn.MaxPool2d(3, 2, 1, 1, False, True)": torch.max_pool2d(3, 2, 1, ceil_mode=True),
    "torch.nn.AvgPool2d(2, count_include_pad=False)": torch.avg_pool2d(2, count_include_pad=False),
    "  (maxpool): MaxPool2d(kernel_size=3, stride=2, padding=1, dilation=1, ceil_mode=False)": torch.max_pool2d(
        3, 2, 1
    ),
    "(0-3): 4 x AdaptiveAvgPool2d(output_size=(None, 7))": torch.adaptive_avg_pool2d((None, 7)),
    "Conv2d(3, 8, kernel_size=(3, 3), stride=(1, 1), padding=same)": torch.conv2d((1, 1), "same"),
    "nn.ConvTranspose2d(3, 6, 3, 2, 1, 1, device=device)": torch.conv_transpose2d(2, 1, 1),
    "nn.ConvTranspose2d(64 * 8, 64 * 4, 4, 1 + 1, (4 - 1) // 2)": torch.conv_transpose2d(2, 1),
    "max_pool(2, axes=(1 - 3, -1))": plain.max_pool(2, axes=(-2, -1)),
    "nn.MaxPool2d(2)(x)": torch.max_pool2d(2),
    "self.pool = nn.MaxPool2d(2)  # halves": torch.max_pool2d(2),
    "nn.MaxPool2d(\r\n    2,\r\n),\r\n": torch.max_pool2d(2),
    "F.avg_pool2d(x, 2)": torch.avg_pool2d(2),
    ">>> y = F.max_pool2d(out,\n...     2)": torch.max_pool2d(2),
    "return F.max_pool2d(F.relu(self.conv1(x)), (2, 2))": torch.max_pool2d((2, 2)),
    "y, i = torch.nn.functional.max_pool2d(input=x, kernel_size=2, return_indices=True)": torch.max_pool2d(
        2, return_indices=True
    ),
    "F.lp_pool2d(x, float('inf'), 2)": torch.lp_pool2d(inf, 2),
    "F.conv2d(x, self.weight, None, 2, 1)": torch.conv2d(2, 1),
    "F.max_unpool2d(y, indices, 2)": torch.max_unpool2d(2),
    "tf.nn.max_pool2d(x,\u00a03, 2, \u201cSAME\u201d)": tensorflow.max_pool2d(3, 2, "SAME"),
    "tf.nn.conv2d(x, filters=w, strides=2, padding=\u2018SAME\u2019)": tensorflow.conv2d(2, "SAME"),
    "tf.nn.max_pool_with_argmax(x, 2, 2, 'SAME', output_dtype=tf.int32)": tensorflow.max_pool_with_argmax(
        2, 2, "SAME", output_dtype="int32"
    ),
    "mx.nd.Pooling(data=x, kernel=(2, 2), pool_type='avg')": mxnet.Pooling((2, 2), "avg"),
    "mx.sym.contrib.AdaptiveAvgPooling2D(x, output_size=3)": mxnet.AdaptiveAvgPooling2D(3),
    "paddle.nn.functional.avg_pool2d(x, 2, exclusive=False)": paddle.avg_pool2d(2, exclusive=False),
    "op.MaxPool(X, kernel_shape=[2, 2])": onnx.MaxPool([2, 2]),
    "`sash.max_pool(x, 3, axes=(\u22122, \u22121))`": plain.max_pool(3, axes=(-2, -1)),
    "x = layers.Conv2D(32, 3, strides=2, padding='same', activation=tf.nn.relu, name=prefix + 'conv')(x)": keras.Conv2D(
        32, 3, 2, "same"
    ),
    "model.add(Conv2D(8, (3, 3), input_shape=(28, 28, 1), kernel_initializer=HeNormal(seed=s)))": keras.Conv2D(
        8, (3, 3)
    ),
    "tf.keras.layers.MaxPool2D(3, 2),": keras.MaxPooling2D(3, 2),
    "GlobalAveragePooling2D()": keras.GlobalAveragePooling2D(),
    "{'name': 'c', 'dtype': {'class_name': 'DTypePolicy', 'config': {'name': 'float32'}}, 'filters': 4, "
    "'kernel_size': (3,), 'padding': 'causal', 'activation': 'linear', "
    "'bias_initializer': {'config': {}}}": keras.Conv1D(4, (3,), padding="causal"),
    '{"class_name": "AveragePooling1D", "config": {"name": "p", "pool_size": [2], "strides": null}}': (
        keras.AveragePooling1D((2,))
    ),
    "{'name': 'max_pooling2d_1', 'pool_size': (3, 3)}": keras.MaxPooling2D((3, 3)),
    "layers.MaxPooling1D.from_config({'name': 'p', 'pool_size': (3,)})": keras.MaxPooling1D((3,)),
    "x = nn.avg_pool(x, window_shape=(3, 3), padding='SAME')": flax.avg_pool((3, 3), padding="SAME"),
    "x = nn.Conv(features=8, kernel_size=(3, 3), dtype=self.dtype, kernel_init=init())(x)": flax.Conv(8, (3, 3)),
    "self.up = nnx.ConvTranspose(4, 8, kernel_size=(2, 2), strides=2, rngs=rngs)": flax.ConvTranspose(8, (2, 2), 2),
    "lax.conv_general_dilated(x, w, (2, 2), 'SAME', precision=lax.Precision.HIGHEST)": jax.conv_general_dilated(
        (2, 2), "SAME"
    ),
    "jax.lax.conv_transpose(lhs=x, rhs=w, strides=(2,), padding=[(1, -1)]) + b": jax.conv_transpose((2,), [(1, -1)]),
    "tf.nn.bias_add(tf.nn.conv2d(x, w, 1, 'SAME', name=scope.name), b1)": tensorflow.conv2d(1, "SAME"),
    "nn.MaxPool2D(3, 2, 1, False, True)": paddle.max_pool2d(3, 2, 1, ceil_mode=True),
    "paddle.nn.Conv3DTranspose(4, 6, 3, 2, 1, 0, 1, 2, bias_attr=False)": paddle.conv3d_transpose(2, 1, groups=2),
    "(conv1): Conv2D(3, 8, kernel_size=[7, 7], stride=[2, 2], padding=3, data_format=NHWC)": paddle.conv2d(
        [2, 2], 3, data_format="NHWC"
    ),
}
SHAPES = [
    "1x3x224x224",
    "1 \u00d7 3 \u00d7 224 \u00d7 224",
    "1,3,224,224",
    " (1, 3,\n 224, 224,), ",
    "[1 3 224 224]",
    "torch.Size([1, 3, 224, 224])",
    "TensorShape([None, 3, 224, 224])",
    "shape=(-1, 3, 224, 224)",
    "float32['batch_size', 3, 224, 224]",
    "Nx3x224x224",
    "shape: torch.Size([1, 3, 224, 224])",
]


@pytest.mark.parametrize("text", CALLS)
def test_calls(text):
    assert parse_module(text).op == CALLS[text]


@pytest.mark.parametrize("text", SHAPES)
def test_shapes(text):
    assert read_shape(text)[0] == (1, 3, 224, 224)


@pytest.mark.parametrize(
    ("call", "parameters"),
    [
        ("mx.sym.Convolution(data=data, num_filter=6, kernel=(3, 5), num_group=2)", ((6, 2, 3, 5), (6,))),
        ("mx.sym.Convolution(x, num_filter='6', kernel='(3, 3)', no_bias='True')", ((6, 4, 3, 3),)),
        ("mx.sym.Deconvolution(data=x, kernel=(4, 4), num_filter=6, num_group=2)", ((4, 3, 4, 4),)),
    ],
)
def test_an_mxnet_symbol_implies_its_parameters(call, parameters):
    op, shapes, *_ = parse_layer(call, ["1,4,8,8"])
    assert op.checked_shapes(shapes)[1:] == parameters and op.output_shape(*op.checked_shapes(shapes))[1] == 6


@pytest.mark.parametrize("call", ["flax.linen.avg_pool2d(x, (2, 2))", "lax.avg_pool(x, 2)", "layers.avg_pool(x, 2)"])
def test_a_hint_stays_within_the_framework(call):
    with pytest.raises(SashError, match="Try") as refusal:
        parse_module(call)
    assert not re.search(r"tensorflow|torch|paddle|plain", str(refusal.value))


def test_an_activation_is_named_if_left_out_and_kept_for_a_run():
    call = "Conv1D(2, 1, activation=keras.activations.relu)"
    assert parse_module(call).notes == ("activation='keras.activations.relu' moves no window, and is left out.",)
    assert parse_call(call) == keras.Conv1D(2, 1, activation="keras.activations.relu")


def test_modules_mean_what_they_do_in_pytorch():
    framework = pytest.importorskip("torch")
    for name, args in [
        ("Conv1d", (4, 6, 3, 2, 1, 2, 2, False)),
        ("Conv3d", (4, 6, (1, 2, 3), 1, "valid")),
        ("Conv2d", (4, 6, (2, 3), 1, "same", 1, 1, True, "reflect")),
        ("ConvTranspose2d", (4, 6, (3, 2), 3, 1, 2, 2, True, 2)),
        ("MaxPool3d", (3, 2, 1, 2, False, True)),
        ("AvgPool2d", (3, 2, 1)),
        ("LPPool1d", (2, 3, 2, True)),
        ("AdaptiveMaxPool2d", ((None, 3),)),
    ]:
        module, shape = getattr(framework.nn, name)(*args), (2, 4, *(8, 10, 12)[: int(name[-2])])
        expected = module(framework.zeros(shape)).shape
        for text in (f"nn.{name}{args}", str(framework.nn.Sequential(module)).splitlines()[1]):
            op, shapes, *_ = parse_layer(text, [str(framework.Size(shape))])
            assert shapes[1:] == tuple(parameter.shape for parameter in module.parameters())
            assert op.output_shape(*shapes) == expected


@pytest.mark.parametrize(
    ("call", "shapes", "message"),
    [
        ("nn.MaxPool2d(k, 2)", ["1,1,4,4"], "'k' is not a literal"),
        ("nn.MaxPool2d(3 // 0)", ["1,1,4,4"], "'3 // 0' is not a literal"),
        ("nn.MaxPool2d(4294967296 * 4294967296)", ["1,1,4,4"], "does not fit in 64 bits"),
        ("F.max_pool2d(x, k)", ["1,1,4,4"], "'k' is not a literal"),
        ("F.conv2d(x, w, 2)", ["1,1,4,4"], "'2' stands where the bias belongs"),
        ("F.conv2d(x, w)", ["1,1,4,4"], "again for its weight"),
        ("F.conv2d(x, w)", ["1,1,4,4", "N,1,2,2"], "a weight or a bias has no batch"),
        ("nn.Conv2d(1, 2, 3)", ["1,1,4,4", "2,1,2,2"], "own parameters have shape (2, 1, 3, 3)"),
        ("nn.Conv2d(3, 4, 3, groups=2)", ["1,3,4,4"], "does not divide"),
        ("MaxPool2D(2)", ["1,4,4,1"], "Write keras.MaxPool2D or paddle.MaxPool2D"),
        ("Conv2D(3, 64, 3)", ["1,3,8,8"], "read it differently"),
        ("gluon.nn.Conv2D(64, 3)", ["1,3,8,8"], "no dialect 'gluon.nn'"),
        ("{'name': 'pool1', 'pool_size': (2, 2)}", ["1,4,4,1"], "Put its class around it"),
        ("{'filters': open('x')}", ["1,4,4,1"], "is not data"),
        ("layers.Conv2D(8, 3, kernel_sise=3)", ["1,4,4,1"], "unexpected keyword argument 'kernel_sise'"),
        ("F.conv2d(x, w) + b", ["1,1,4,4", "1,1,2,2"], "not a call of one operation"),
        ("tf.nn.conv2d(x, w, 1, 'SAME') + shortcut", ["1,4,4,1", "2,2,1,1"], "not a call of one operation"),
        ("max_pool2d(x, 2)", ["1,1,4,4"], "Try torch.max_pool2d, tensorflow.max_pool2d"),
        ("max_pool(2)", ["N,4"], "no batch here"),
        ("max_pool(2)", ["N,3,H,W"], "'H' needs a number"),
        ("max_pool(2)", ["1,024"], "'024' is not a size"),
        ("max_pool(2)", ["4,4", "4,4"], "too many"),
        ("a = max_pool(2)\nb = max_pool(3)", ["4,4"], "not a call of one operation"),
    ],
)
def test_refusals(call, shapes, message):
    with pytest.raises(SashError, match=re.escape(message)):
        parse_layer(call, shapes)


PIECES = [
    *"()[]{},=-*.:'\"\\\n\t\0#x@ 0129",
    *["None", "True", "...", "1e999", "-1", "1j", "b''", "9" * 30, "0x" + "f" * 900, "2147483648", "40000", "\ud800"],
    *["lambda:", "f'{x}'", "[[]]", "()", "inf", "stride=", "padding=", "groups=", "self=", "-" * 900, "x." * 900],
]


def damaged(rng, text):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(0, 2)):
        numbers = [at for at, token in enumerate(tokens) if token.isdigit()]
        at = rng.choice(numbers) if numbers and rng.random() < 0.6 else rng.randrange(len(tokens) + 1)
        tokens[at : at + rng.randint(0, 1)] = [rng.choice(rng.choice([PIECES, tokens or PIECES]))]
    return "".join(tokens)


def test_damaged_text_is_read_or_refused():
    rng, explained = random.Random(0), []
    for number in range(FUZZ):
        call, shape = damaged(rng, rng.choice(list(CALLS))), damaged(rng, rng.choice(SHAPES))
        try:
            parse_call(call)
            op, shapes, *_ = parse_layer(call, [shape])
            explanation = op.explain(*shapes)
            assert str(explanation) and explanation.to_svg() and explanation.to_json()
            explained.append(call)
            if number % 8 == 0:
                other, parameters, *_ = parse_module(rng.choice(explained))
                assert str(compare_calls(op, other, shapes, parameters))
        except SashError as error:
            assert len(str(error)) < 1000, (call, shape)
    assert len(explained) > FUZZ // 20


def test_monsters_are_refused_under_a_cap_on_memory_and_time():
    calls = [
        "max_pool(" + "[" * 990 + "]" * 990 + ")",
        "max_pool(" + "-" * 1900 + "1)",
        "max_pool(" + "x+" * 900 + "x)",
        "a." * 900 + "max_pool(2)",
        "max_pool(" + "1+" * 900 + "1)",
        "max_pool(9**9**9**9)",
        "max_pool([2] * 10**12)",
        "max_pool(0x" + "f" * 1900 + ")",
        f"max_pool({2**63})",
        "adaptive_avg_pool(10000000)",
        "max_pool(" + "(" * 50_000,
    ]
    cases = [(call, "8,8") for call in calls]
    cases += [("max_pool(2)", shape) for shape in ("(" * 50_000, "1," * 200, "9" * 400, ",".join(["9" * 18] * 9))]
    script = (
        "import ast, sys; from click.testing import CliRunner; from sash.cli import main\n"
        "for call, shape in ast.literal_eval(sys.stdin.read()):\n"
        "    result = CliRunner().invoke(main, ['explain', call, '--shape', shape], catch_exceptions=False)\n"
        "    print(result.exit_code, result.stderr, end='')"
    )

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    options = {"env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}, "preexec_fn": cap, "capture_output": True}
    lines = subprocess.run([sys.executable, "-c", script], input=repr(cases), text=True, **options).stdout.splitlines()
    assert len(lines) == len(cases)
    for line in lines:
        assert line.startswith("1 sash: ") and len(line) < 400 and "memory" not in line
