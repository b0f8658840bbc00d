"""The dialects' integer convolutions, against their definitions in int64 and against their frameworks."""

import pickle
from random import Random

import dask.array as da
import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from onnx import helper, numpy_helper

import sash
from sash import SashError
from sash.cli import main
from sash.dialects import onednn, onnx
from sash.dialects import torch as torch_dialect

X, W = np.full((1, 4, 5, 5), 200, np.uint8), np.full((6, 4, 3, 3), -3, np.int8)
QLINEAR = {
    "x_scale": 0.5,
    "x_zero_point": 9,
    "w": W,
    "w_scale": 0.1,
    "w_zero_point": 0,
    "y_scale": 9,
    "y_zero_point": 200,
}


def any_bytes(random, shape, dtype):
    limits, numbers = np.iinfo(dtype), np.random.default_rng(random.getrandbits(32))
    is_extreme = random.random() < 0.3
    values = numbers.choice([limits.min, limits.max], shape) if is_extreme else numbers.integers(0, 256, shape)
    return np.asarray(values).astype(dtype)


def drawn(seed):
    """ONNX's attributes, an input and weights."""
    random = Random(seed)
    rank, group = random.choice([1, 2, 2, 3]), random.choice([1, 1, 2, 9])
    channels, filters = (random.choice([1, 3, 8, 21]) for _ in range(2))
    ranges = {"strides": (1, 3, rank), "dilations": (1, 2, rank), "pads": (0, 2, 2 * rank)}
    attributes = {name: [random.randint(a, b) for _ in range(count)] for name, (a, b, count) in ranges.items()}
    shape = random.randint(1, 2), group * channels, *(random.randint(5, 27 // rank) for _ in range(rank))
    x = any_bytes(random, shape, random.choice("Bb"))
    w = any_bytes(random, (group * filters, channels, *random.choices([1, 2, 3], k=rank)), random.choice("Bbb"))
    x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if seed % 2 else x
    return random, attributes | {"group": group}, x, w


def exact(op, x, w):
    """These sums are far too small for float64 to round."""
    return sash.reference.evaluate(op, x.astype(np.float64), w.astype(np.float64)).astype(np.int64)


@pytest.mark.parametrize("seed", range(24))
def test_onnxs_operators_follow_their_definitions(seed):
    random, attributes, x, w = drawn(seed)
    x_zero, y_zero = any_bytes(random, (), x.dtype), any_bytes(random, (), random.choice("Bb"))
    w_zero = any_bytes(random, random.choice([(), len(w)]), w.dtype) * w.dtype.type(seed % 3 > 0)
    column = (-1, *[1] * (x.ndim - 2))
    sums = exact(onnx.Conv(**attributes), x.astype(int) - x_zero, w.astype(int) - w_zero.reshape(*column, 1))
    op = onnx.ConvInteger(**attributes)
    np.testing.assert_array_equal(op(x, w, x_zero, w_zero), sums.astype(np.int32), strict=True)
    assert op.output_shape(x.shape, w.shape) == sums.shape

    bias, w_scale = np.arange(len(w), dtype=np.int32) * 77 - 99, np.linspace(0.01, 0.02, len(w), dtype=np.float32)
    x_scale, y_scale = np.float32(0.25), np.float32((1 + abs(sums).max()) / 30000)
    scaled = (sums + bias.reshape(column)).astype(np.float32) * (x_scale * w_scale / y_scale).reshape(column)
    limits = np.iinfo(y_zero.dtype)
    expected = np.clip(np.rint(scaled) + y_zero, limits.min, limits.max).astype(y_zero.dtype)
    op, rest = onnx.QLinearConv(**attributes), (x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
    for got in op(x, *rest), sash.reference.evaluate(op, x, *rest), pickle.loads(pickle.dumps(op.bind(*rest)))(x):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_qlinearconv_has_onnx_runtimes_bits():
    """With unsigned weights its sums never saturate. Half of these results are ties."""
    random = Random(0)
    x, w = any_bytes(random, (1, 8, 20, 20), "B"), any_bytes(random, (16, 8, 1, 1), "B") // 128
    rest = np.float32(0.5), np.uint8(128), w, np.float32(1), np.uint8(0), np.float32(1), np.uint8(127)
    names = [f"input{number}" for number in range(len(rest))]
    values = [helper.make_tensor_value_info(name, 2, None) for name in "xy"]
    constants = [*map(numpy_helper.from_array, map(np.asarray, rest), names)]
    graph = helper.make_graph(
        [helper.make_node("QLinearConv", ["x", *names], ["y"])], "g", values[:1], values[1:], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=9)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_array_equal(onnx.QLinearConv()(x, *rest), expected, strict=True)


def test_onednn_adds_the_zero_point_before_it_rounds_and_onnx_after():
    x, w = np.array([[[1, 3, 5]]], np.uint8), np.ones((1, 1, 1), np.int8)
    assert onnx.QLinearConv()(x, 1, 0, w, 1, 0, 2, 1).tolist() == [[[1, 3, 3]]]
    op = onednn.convolution([1], [0], [0], [0])
    assert op(x, w, dst_scale=2, dst_zero_point=1, dst_type="u8").tolist() == [[[2, 2, 4]]]


@pytest.mark.parametrize("seed", range(16))
def test_onednns_primitives_follow_their_definition(seed):
    random, attributes, x, w = drawn(seed)
    rank, groups = x.ndim - 2, attributes["group"]
    pads = [min(own, 1) for own in attributes["pads"]]
    window = attributes["strides"], [own - 1 for own in attributes["dilations"]], pads[:rank], pads[rank:]
    op = (onednn.deconvolution if seed % 4 < 2 else onednn.convolution)(*window)
    w, zero = w.view(np.int8).reshape(groups, -1, *w.shape[1:]), int(any_bytes(random, (), x.dtype))
    np.testing.assert_array_equal(op(x, w), exact(op, x, w).astype(np.int32), strict=True)
    sums, column = exact(op, x.astype(int) - zero, w), (-1, *[1] * rank)
    bias = np.arange(sums.shape[1], dtype=np.int32) + 2**26
    np.testing.assert_array_equal(op(x, w, bias, src_zero_point=zero), sums + bias.reshape(column))

    scales, bias = np.linspace(1, 2, len(bias), dtype=np.float32) / np.float32(1 + abs(sums).max()), bias % 7 / 3
    values = sums.astype(np.float32) * (np.float32(50) * scales).reshape(column) + np.float32(bias).reshape(column)
    values = values * (1 / np.float32(0.3)) + np.float32(5)
    settings = {"src_scale": 50, "weights_scale": scales, "dst_scale": 0.3, "src_zero_point": zero, "dst_zero_point": 5}
    for name, expected in {"f32": values, np.int8: np.clip(np.rint(values), -128, 127).astype(np.int8)}.items():
        layer = pickle.loads(pickle.dumps(op.bind(w, bias, **settings, dst_type=name)))
        np.testing.assert_array_equal(layer(x), expected, strict=True)


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"])
def test_int64_is_pytorchs(name):
    rank, numbers = int(name[-2]), np.random.default_rng(0)
    x, w, bias = (numbers.integers(-(2**40), 2**40, own) for own in ((2, 6, *[7] * rank), (6, 3, *[3] * rank), 6))
    op, settings = getattr(torch_dialect, name), {"stride": 2, "padding": 1, "groups": 2}
    expected = getattr(torch.nn.functional, name)(*map(torch.from_numpy, (x, w, bias)), **settings).numpy()
    for got in (
        op(**settings)(x, w, bias),
        op(**settings).bind(w, bias)(x),
        sash.reference.evaluate(op(**settings), x, w, bias),
    ):
        np.testing.assert_array_equal(got, expected, strict=True)
    with pytest.raises(SashError, match="no gradient"):
        op(**settings).backward(expected, x, w, bias)


@pytest.mark.parametrize(("weight", "zero_point", "most"), [(np.int8(-128), 0, 65793), (np.uint8(0), 255, 33025)])
def test_the_longest_window_is_exact_and_a_longer_one_is_refused(weight, zero_point, most):
    def run(channels):
        x, w = np.full((1, channels, 1), 255, np.uint8), np.full((16, channels, 1), weight)
        return onnx.ConvInteger()(x, w, None, zero_point)

    assert (run(most) == most * 255 * (int(weight) - zero_point)).all()
    with pytest.raises(SashError, match=f"{most + 1} products could overflow int32, which holds {most}"):
        run(most + 1)


def test_a_bias_near_the_end_of_int32_does_not_wrap_around():
    bias = np.full(6, -(2**31) + 5, np.int32)
    assert (onnx.QLinearConv()(X, **QLINEAR | {"y_scale": 2**31 / 1000}, B=bias) == 150).all()


def test_the_command_line(tmp_path, monkeypatch):
    def sash_command(*arguments):
        return CliRunner().invoke(main, arguments)

    monkeypatch.chdir(tmp_path)
    np.save("x", X), np.save("w", W)
    for number, call in enumerate(["onnx.ConvInteger()", "onednn.convolution([1, 1], [0, 0], [0, 0], [0, 0])"]):
        assert sash_command("run", call, "x.npy", "w.npy", "-o", f"y{number}.npy").exit_code == 0
        assert (np.load(f"y{number}.npy") == -36 * 600).all()
    call, shapes = "onnx.QLinearConv(strides=[2, 2])", ("--shape", "1,4,9,9", "--shape", "6,4,3,3")
    assert "(1, 6, 4, 4)" in sash_command("explain", call, *shapes).output
    for arguments in ("compare", "onnx.Conv()", call), ("translate", call, "--to", "torch"):
        assert "pass onnx.Conv with the same attributes" in sash_command(*arguments, *shapes).output


def test_int64_streams_through_dask():
    x, w = (np.random.default_rng(0).integers(-(2**40), 2**40, own) for own in ((1, 6, 30), (4, 6, 3)))
    op = torch_dialect.conv1d(padding=1)
    np.testing.assert_array_equal(op(da.from_array(x, (1, 2, 7)), w).compute(), op(x, w), strict=True)


def test_out_and_accumulate():
    total = np.ones((1, 6, 3, 3), np.int32)
    assert onnx.ConvInteger()(X, W, out=total, accumulate=True) is total
    assert (total == 1 - 36 * 600).all()
    with pytest.raises(SashError, match="wrap around in uint8"):
        onnx.QLinearConv()(X, **QLINEAR, out=np.zeros(total.shape, np.uint8), accumulate=True)
    assert onnx.QLinearConv().bind(**QLINEAR)(X[:0]).shape == (0, 6, 3, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"x_scale": value}, "x_scale has the value") for value in (0, -1.0, np.nan, np.inf, 1e-60, 1e60)),
        ({"w_scale": [1, 1, 0, 1, 1, 1]}, "w_scale has the value 0"),
        ({"w_scale": [1, 1]}, r"w_scale has the shape \(2,\).* each of the 6"),
        ({"y_scale": "1"}, "y_scale is <U1"),
        ({"x_scale": 1e30, "y_scale": 1e-30}, r"x_scale \* w_scale / y_scale has the value inf"),
        ({"x_zero_point": 256}, "x_zero_point has the value 256, outside the 0 to 255 of uint8"),
        ({"w_zero_point": 128}, "w_zero_point has the value 128, outside the -128 to 127 of int8"),
        ({"y_zero_point": -1}, "y_zero_point has the value -1"),
        ({"x_zero_point": 1.5}, "x_zero_point is float64"),
        ({"w": W.astype(np.float32)}, "w is float32, but .* in uint8 or int8"),
        ({"B": np.ones(6, np.float32)}, "B is .* float32"),
        ({"y_scale": None}, "y_scale is missing"),
        ({"bias": 1}, "bias is unknown"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, message):
    with pytest.raises(SashError, match=r"onnx\.QLinearConv\(\): " + message):
        onnx.QLinearConv()(X, **QLINEAR | change)
    if "y_zero_point" not in change:  # That one would suit a signed input.
        with pytest.raises(SashError, match=message):
            onnx.QLinearConv().bind(**QLINEAR | change)


def test_onednn_without_scales_is_exact_however_it_is_spelled():
    op, x, w = (
        onednn.convolution([1], [0], [0], [0]),
        np.full((1, 601, 1), 255, np.uint8),
        np.full((1, 601, 1), 127, np.int8),
    )
    for got in (
        op(x, w, [2]),
        op(x, w, dst_zero_point=2),
        op(x, weight=w, bias=[3], dst_zero_point=-1, dst_type=np.dtype("i4")),
    ):
        assert got.item() == 601 * 255 * 127 + 2
    assert op.bind(w, None, 0.5)(x).item() == op(x, w, None, 0.5).item()
    assert op(x / 255, weight=w / 127, bias=[2.0], src_scale=None).item() == 603


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        ((X, W), {"dst_scale": 0}, "dst_scale has the value 0"),
        ((X, W), {"src_zero_point": -1}, "src_zero_point has the value -1"),
        ((X, W), {"dst_type": "s8", "dst_zero_point": 128}, "dst_zero_point has the value 128"),
        ((X, W), {"dst_type": "f64"}, "dst_type='f64' is unknown"),
        ((X, W.view(np.uint8)), {}, "the weight is uint8, but .* in int8"),
        ((X.astype(np.float32), W), {}, "the input is float32, but .* in uint8 or int8"),
        ((X,), {"dst_scale": 1}, "weight is missing"),
        ((X, W.astype(np.float32)), {}, "the weight is float32"),
        ((X / 2, W / 2), {"src_scale": 1}, "src_scale goes with int8 weights"),
        ((X, W), {"dst_type": np.integer}, "is unknown"),
    ],
)
def test_onednns_bad_arguments_are_refused_by_name(inputs, settings, message):
    with pytest.raises(SashError, match=message):
        onednn.convolution([1, 1], [0, 0], [0, 0], [0, 0])(*inputs, **settings)
